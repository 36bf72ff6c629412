"""Every example in the manual is tested, and every link between its pages leads somewhere.

A block of Python is a doctest or a quotation, and a block of C++ or CUDA is a quotation. The line
above a quotation names the source that it comes from, as in <!-- examples/first.cpp -->.
"""

import re
import textwrap
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# These are made from the docstrings and the headers.
GENERATED = {"docs/cpp-reference.md", "docs/python-reference.md"}

# Any other label is refused, so that an example cannot escape the rule by its spelling.
CODE = {"cpp", "cuda", "python"}
NOT_CODE = {"cmake", "console", "json", "mermaid", "sh", "text"}
SOURCE_SUFFIXES = {".cpp", ".cu", ".cuh", ".hpp", ".py"}

BLOCK = re.compile(
    r"^(?: *<!-- (?P<source>\S+\.\w+) -->\n)? *```(?P<language>[^\n]*)\n(?P<body>.*?)^ *```$",
    re.DOTALL | re.MULTILINE,
)
# An inline link or image, the definition of a reference, or an attribute in HTML.
LINK = re.compile(r'(?:\]\(|^\[[^\]^]+\]: +|\b(?:href|src|srcset)=")([^\s)"]+)', re.MULTILINE)


def quotes(snippet, source):
    """Whether the snippet is consecutive lines of the source, at any indentation."""
    lines, count = source.splitlines(keepends=True), snippet.count("\n")
    spans = ("".join(lines[first : first + count]) for first in range(len(lines)))
    return count > 0 and snippet in map(textwrap.dedent, spans)


def fault_of(source, language, body):
    """Why a fenced block breaks the rule, or None."""
    if language in NOT_CODE:
        return None
    if language not in CODE:
        return f"its label is not one of {sorted(CODE | NOT_CODE)}"
    if source:
        path = ROOT / source
        if path.suffix not in SOURCE_SUFFIXES or not path.is_file():
            return f"{source} is not a source file"
        return None if quotes(body, path.read_text()) else f"{source} does not hold it"
    if language != "python" or not body.startswith(">>> "):
        return "it is not a doctest, and names no source"
    return "doctest skips it" if "+SKIP" in body else None


def untested_examples(text):
    for block in BLOCK.finditer(text):
        body = textwrap.dedent(block["body"])
        if fault := fault_of(block["source"], block["language"], body):
            yield f"{fault}:\n{body}"


def anchors(text):
    """Those that GitHub makes from the headings, and those written in HTML."""
    prose, seen = BLOCK.sub("", text), Counter()
    for heading in re.findall(r"^#+ +(.+)", prose, re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        slug = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1
    yield from re.findall(r'<a (?:id|name)="([^"]+)"', prose)


def broken_links(page):
    prose = re.sub(r"`[^`\n]+`", "", BLOCK.sub("", page.read_text()))
    for link in LINK.findall(prose):
        if re.match(r"\w+:", link):  # a URL
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            yield link


@pytest.mark.parametrize("page", [page for page in PAGES if page not in GENERATED])
def test_each_example_is_a_doctest_or_a_quotation(page):
    faults = list(untested_examples((ROOT / page).read_text()))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("page", PAGES)
def test_each_relative_link_and_anchor_exists(page):
    assert list(broken_links(ROOT / page)) == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```python\nx = 1\n```", "not a doctest"),
        ("- An item:\n\n  ```cpp\n  int x;\n  ```", "names no source"),
        ("```python\n>>> 1  # doctest: +SKIP\n```", "skips it"),
        ("```\nint x;\n```", "its label"),
        ("```c++\nint x;\n```", "its label"),
        ("<!-- examples/first.cpp -->\n```cpp\nint not_there;\n```", "does not hold it"),
        ("<!-- README.md -->\n```cpp\nint x;\n```", "not a source file"),
    ],
)
def test_an_untested_example_is_found(text, fault):
    (found,) = untested_examples(f"```sh\nmake\n```\n\n{text}\n")
    assert fault in found


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# 1. `a.b`, twice\n# 1. `a.b`, twice\n```sh\n# code\n```\n")
    sound = "#own", "other.md", "other.md#1-ab-twice", "other.md#1-ab-twice-1", "https://a.invalid"
    broken = ["#other", "missing.md", "other.md#code", "other.md#own"]
    links = " ".join(f"[`text`]({link})" for link in (*sound, *broken))
    page = tmp_path / "page.md"
    page.write_text(f'# Own\n{links} `f[0](x)` <img src="missing.svg">\n\n[name]: absent.md\n')
    assert list(broken_links(page)) == [*broken, "missing.svg", "absent.md"]
