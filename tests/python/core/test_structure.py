"""The rules of the code's layout: which module may import which, and where private names stand."""

import ast
import graphlib
import importlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

import gridstride as gs
from dropin import run_python
from gridstride import _frameworks

ROOT = Path(__file__).parents[3]
PACKAGE = Path(gs.__file__).parent
PRIVATE = {f"gridstride._frameworks.torch.{name}" for name in ("private", "private_audit")}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


PATHS = {module_name(path): path for path in PACKAGE.rglob("*.py")}
TREES = {name: ast.parse(path.read_text()) for name, path in PATHS.items()}


def imports_of(name):
    """Every module that this one imports, inside its functions too."""
    package = name if PATHS[name].name == "__init__.py" else name.rpartition(".")[0]
    found = set()
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                member = f"{base}.{alias.name}"
                found.add(member if member in (*PATHS, "gridstride._native") else base)
    if name == _frameworks.__name__:  # it imports these by their names
        found |= {name + module for _, module in _frameworks._LIBRARIES.values()}
    return found


IMPORTS = {name: imports_of(name) for name in PATHS}


def test_there_is_no_import_circle():
    assert "gridstride._frameworks.torch.dynamo" in IMPORTS["gridstride._dispatch"]
    graphlib.TopologicalSorter(IMPORTS).prepare()


@pytest.mark.parametrize(
    ("layer", "allowed"),
    [("_core", ("_core", "_native")), ("_ops", ("_core", "_native", "_dispatch", "_ops"))],
)
def test_the_core_and_the_operators_import_no_framework(layer, allowed):
    imported = {
        other for name in PATHS if name.startswith(f"gridstride.{layer}") for other in IMPORTS[name]
    }
    assert {other.split(".")[1] for other in imported if "gridstride" in other} == set(allowed)
    assert not {other.split(".")[0] for other in imported} & {"torch", "jax", "cupy", "mindspore"}


def test_numpy_calls_load_no_other_framework():
    script = """if True:
        import sys, gridstride as gs
        gs.gather([1.0], 0, [0]), gs.max_pool1d([[1.0]], 1), gs.sum([1])
        assert not {"torch", "jax", "cupy"} & set(sys.modules)
    """
    run_python("-c", script)


def private_torch_names(name):
    dotted = {ast.unparse(n) for n in ast.walk(TREES[name]) if isinstance(n, ast.Attribute)}
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.ImportFrom) and not node.level:
            dotted |= {f"{node.module}.{alias.name}" for alias in node.names}
    pattern = r"torch(\.\w+)*\._[A-Za-z]\w*(\.\w+)*"
    return {text for text in dotted | IMPORTS[name] if re.fullmatch(pattern, text)}


def test_private_names_of_pytorch_stand_in_their_own_files():
    assert {name for name in PATHS if private_torch_names(name)} == PRIVATE


def test_pytorch_has_each_of_those_names():
    torch = importlib.import_module("torch")
    importlib.import_module("torch._decomp.decompositions")
    importlib.import_module("torchvision")
    missing = []
    for name in set().union(*map(private_torch_names, PRIVATE)):
        owner = torch
        for part in name.split(".")[1:]:
            owner = getattr(owner, part, None)
        if owner is None and (torch.backends.cuda.is_built() or "cuda" not in name):
            missing.append(name)
    assert not missing


# A C++ layer may include itself and the layers of a lower number.
CPP_LAYERS = {"core": 0, "runtime": 0, "exact": 1, "traverse": 1, "ops": 2}


def test_cpp_includes_point_down_and_no_family_includes_another():
    includes = [
        (path.relative_to(ROOT / "src").parts, tuple(target.split("/")))
        for path in (ROOT / "src").rglob("*.[ch]*")
        for target in re.findall(r'#include "((?!gridstride/)[^"]+)"', path.read_text())
    ]
    assert len(includes) > 100
    for source, target in includes:
        assert CPP_LAYERS[target[0]] <= CPP_LAYERS[source[0]], (source, target)
        assert target[0] != "ops" or target[1] == source[1], (source, target)


def test_no_two_cpp_files_define_one_name():
    """The linker would keep one of them, in silence."""
    definition = re.compile(
        r"(?:struct|class|enum class|enum) (?:alignas\(.*?\) )?(\w+)(?: :[^;]*)? \{"
        r"|inline constexpr [\w:<>]+ (\w+) ?[={]"
    )
    files = defaultdict(set)
    for path in [*(ROOT / "src").rglob("*.[ch]*"), *(ROOT / "include").rglob("*.[ch]*")]:
        spaces = []
        for line in path.read_text().splitlines():
            if opened := re.match(r"namespace ?([\w:]*) \{", line):
                spaces.append(opened[1] or str(path))
            elif line.startswith("}  // namespace"):
                del spaces[-1:]
            elif found := definition.match(line):
                files["::".join([*spaces, found[1] or found[2]])].add(path.relative_to(ROOT))
    assert len(files) > 300
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
