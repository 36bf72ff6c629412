"""Writes docs/python-reference.md and docs/cpp-reference.md. `make docs` runs it.

It reads the sources and imports nothing from them, so it needs no build and no framework.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python/gridstride"
HEADERS = ROOT / "include/gridstride"
NOTICE = "<!-- Written by `make docs` from {}. Edit those, and not this page. -->"

PYTHON_INTRODUCTION = """\
The examples assume `import gridstride as gs` and `import numpy as np`, and those for MindSpore
`import mindspore as ms`. An *array* is a NumPy, PyTorch, CuPy or JAX array, and a result is of the
same kind, on the same device. In shapes, N is the batch size, C the number of channels, and D, H
and W the depth, height and width.

[Python](python.md) says what holds for all functions, [Operators](operators.md) defines each result
exactly, and the [support table](guarantees.md#what-each-function-supports) lists the element types.
"""
CPP_INTRODUCTION = """\
Everything is in the namespace `gridstride`. `<gridstride/gridstride.hpp>` includes every header
below except `transform.hpp` and `mpi.hpp`, and needs no CUDA header. *Bad data* is a wrong value
inside a tensor, which [a GPU reports later](guarantees.md#bad-data).

[C++](cpp.md) has examples and the exception types, [Operators](operators.md) defines each result
exactly, and [the kit](kit.md) for writing kernels has its own page.
"""


def _ranks(*stems: str) -> str:
    """The 2-D function comes first, since the others refer to it."""
    return " ".join(f"{stem}{rank}d" for stem in stems for rank in (2, 1, 3))


# Each topic's module, and its names in the order of the page.
PYTHON_TOPICS = {
    "PyTorch models": (
        "torch",
        "make_deterministic enable disable enabled is_enabled convert revert "
        "audit Report Finding Source",
    ),
    "Sums": ("", "sum mean norm dot vecdot"),
    "Scatters and gathers": ("", "index_add scatter_add index_select gather"),
    "Pooling": ("", _ranks("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")),
    "Fractional pooling and unpooling": (
        "",
        f"fractional_max_pool2d fractional_max_pool3d {_ranks('max_unpool')}",
    ),
    "Resizing and padding": ("", "interpolate pad"),
    "Sampling and sparse products": ("", "grid_sample roi_align sparse_matmul"),
    "Elementwise": ("", "fill copy add subtract multiply axpy"),
    "Index arithmetic": ("", "divmod unravel_index"),
    "Runtime": ("", "synchronize set_num_threads get_include info Info GpuInfo"),
    "Sums across processes": ("distributed", "sum mean norm dot partial_sum round_sum"),
    "MindSpore": ("mindspore", "FractionalMaxPool3DWithFixedKsize FractionalMaxPoolWithFixedKsize"),
}
# Users get objects of these classes as results, but do not import the classes.
RESULT_CLASSES = {
    **dict.fromkeys(["Report", "Finding", "Source"], "torch/_audit/report"),
    **dict.fromkeys(["Info", "GpuInfo"], "_runtime"),
}
CPP_HEADERS = (
    "view tensor device dims dtype scalar runtime elementwise reduce scatter gather index pool "
    "resample sample partial_sum mpi transform"
)


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def _page(title: str, source: str, introduction: str, index: list[str], body: list[str]) -> str:
    parts = [f"# {title}", NOTICE.format(source), introduction.strip(), "\n".join(index), *body]
    return "\n\n".join(parts) + "\n"


def _source_of(module: Path) -> Path:
    return module / "__init__.py" if module.is_dir() else module.with_suffix(".py")


def _definition(module: Path, name: str) -> ast.FunctionDef | ast.ClassDef:
    """Follows relative imports to the place where the name is defined."""
    source = _source_of(module)
    for node in ast.parse(source.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and node.module and node.level:
            origin = source.parents[node.level - 1].joinpath(*node.module.split("."))
            if any(alias.name == name for alias in node.names):
                return _definition(origin, name)
    raise LookupError(f"{source} neither defines nor imports {name}")


def _signature(name: str, node: ast.FunctionDef | ast.ClassDef) -> str:
    """The call without its type annotations. The docstring names synonyms, such as `dim`."""
    if isinstance(node, ast.ClassDef):
        (node,) = [n for n in node.body if isinstance(n, ast.FunctionDef) and n.name == "__init__"]
        del node.args.args[0]
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    call = f"{name}({ast.unparse(node.args)})".replace("'", '"')
    # Not marked as Python, because `ruff format` would lay it out differently.
    return f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```"


def _docstring(node: ast.FunctionDef | ast.ClassDef | ast.Module) -> str:
    """A docstring is Markdown, and may end with an example."""
    text, prompt, example = (ast.get_docstring(node) or "").partition(">>>")
    return f"{text}```pycon\n{prompt}{example}\n```" if prompt else text


def python_page() -> str:
    index, body = ["| Topic | Names |", "|---|---|"], []
    for topic, (module, names) in PYTHON_TOPICS.items():
        body.append(f"## {topic}")
        if module:
            body.append(_docstring(ast.parse(_source_of(PACKAGE / module).read_text())))
        links = []
        for name in names.split():
            node = _definition(PACKAGE / RESULT_CLASSES.get(name, module), name)
            if name in RESULT_CLASSES:
                heading = name
                body += f"### `{heading}`", _docstring(node)
            else:
                heading = ".".join(filter(None, ["gridstride", module, name]))
                body += f"### `{heading}`", _signature(name, node), _docstring(node)
            links.append(_link(f"`{name}`", heading))
        index.append(f"| {_link(topic, topic)} | {', '.join(links)} |")
    return _page("Python reference", "the docstrings", PYTHON_INTRODUCTION, index, body)


# These patterns rely on the layout that clang-format gives the headers. They apply in this order.
_NOT_INTERFACE = {
    r"^namespace detail \{$.*?^\}  // namespace detail$": "",
    r"^ private:$.*?^(?=\};)": "",
    r"^(class [^\n]*\{\n)(?! public:).*?^(?= public:)": r"\1",  # private by default
    r"^(#|// |//$|inline namespace |namespace gridstride |struct CUstream_st;)[^\n]*\n": "",
    r"^\}  // namespace( gridstride)?$": "",
    r"  // NOLINT[^\n]*": "",
    r"(?<=dtype_of) = [^;]*": "",
}
# A function's initialisers and body, from the parenthesis that ends its parameters.
_BODY = re.compile(r"\)( const)?(\s+: [^;]*?[)}])? \{(?=[\s}])")


def _without_bodies(code: str) -> str:
    while match := _BODY.search(code):
        end, depth = match.end(), 1
        while depth:
            depth += {"{": 1, "}": -1}.get(code[end], 0)
            end += 1
        code = f"{code[: match.start()]}){match[1] or ''};{code[end:]}"
    return code


def _declarations(header: str) -> Iterator[tuple[str, str]]:
    """Each group of public declarations, and the `///` comment above it."""
    for pattern, replacement in _NOT_INTERFACE.items():
        header = re.sub(pattern, replacement, header, flags=re.DOTALL | re.MULTILINE)
    header = re.sub(r"^(namespace \w+ \{|\}  // namespace \w+)$", "", header, flags=re.MULTILINE)
    code = re.sub(r"\n+\};", "\n};", _without_bodies(header)).strip()
    for group in re.split(r"\n\n+(?=\S)|(?<=;)\n(?=///)", code):
        comment = "".join(re.findall(r"^///.*\n", group, re.MULTILINE))
        yield group.replace(comment, ""), re.sub(r"(?m)^/// ?", "", comment).strip()


def _declared_name(code: str) -> str:
    code = re.sub(r"^template <.*>\n", "", code).replace("decltype(auto)", "auto")
    return next(re.finditer(r"(\w+)(?:\(| [{=:]|;)", code))[1]


def cpp_page() -> str:
    index = ["| Header | Declares |", "|---|---|"]
    body: list[str] = []
    for stem in CPP_HEADERS.split():
        name = f"{stem}.hpp"
        header = (HEADERS / name).read_text()
        summary = re.sub(r"(?m)^// ?", "", header.partition("#pragma once")[0]).strip()
        body += f"## `{name}`", summary
        names = []
        for code, comment in _declarations(header):
            names.append(f"`{'mpi::' * (stem == 'mpi')}{_declared_name(code)}`")
            if names[-1] not in names[:-1]:
                body.append(f"### {names[-1]}")
            body += comment, f"```cpp\n{code}\n```"
        index.append(f"| {_link(f'`{name}`', name)} | {', '.join(dict.fromkeys(names))} |")
    return _page("C++ reference", "the headers' comments", CPP_INTRODUCTION, index, body)


PAGES = {"python-reference.md": python_page, "cpp-reference.md": cpp_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (ROOT / "docs" / page).write_text(write())
