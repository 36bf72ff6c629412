"""The two reference pages are up to date, and explain everything that is public."""

import ast
import dataclasses
import inspect
import re
import runpy
from pathlib import Path

import pytest

import gridstride as gs
from gridstride.torch._audit.report import Finding, Report, Source

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts/reference.py"))
HEADERS = sorted(path.name for path in (ROOT / "include/gridstride").glob("*.hpp"))
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gs, gs.torch, gs.distributed)
    for name in module.__all__
}


def sections(page, marks):
    """The text under each heading of that level, by the name in the heading."""
    text = (ROOT / "docs" / page).read_text()
    return dict(re.findall(rf"^{marks} `(\S+)`\n(.*?)(?=^{marks}? |\Z)", text, re.S | re.M))


PYTHON, CPP = sections("python-reference.md", "###"), sections("cpp-reference.md", "##")


@pytest.mark.parametrize("page", SCRIPT["PAGES"])
def test_the_page_is_up_to_date(page):
    assert (ROOT / "docs" / page).read_text() == SCRIPT["PAGES"][page](), "run `make docs`"


def test_it_has_every_public_python_name():
    source = (ROOT / "python/gridstride/mindspore.py").read_text()
    cells = ast.literal_eval(re.search(r"__all__ = (\[.*?\])", source, re.S)[1])
    public = {*FUNCTIONS, *(f"gridstride.mindspore.{name}" for name in cells)}
    assert {name for name in PYTHON if "." in name} == public


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_argument_is_explained(name):
    """A docstring may leave the arguments to another function that it names."""
    module, text = name.rpartition(".")[0], FUNCTIONS[name].__doc__
    other = re.search(r"(?:Like|are\s+those\s+of) `(\w+)`", text)
    text += FUNCTIONS[f"{module}.{other[1]}"].__doc__ if other else ""
    assert [p for p in inspect.signature(FUNCTIONS[name]).parameters if f"`{p}`" not in text] == []


@pytest.mark.parametrize("result", [Report, Finding, Source])
def test_each_attribute_of_a_report_is_explained(result):
    names = {field.name for field in dataclasses.fields(result)} | set(vars(result))
    assert [n for n in names if n[0] != "_" and f"`{n}`" not in PYTHON[result.__name__]] == []


@pytest.mark.parametrize("header", [name for name in HEADERS if name != "gridstride.hpp"])
def test_it_has_every_public_cpp_name(header):
    source = (ROOT / "include/gridstride" / header).read_text()
    source = re.sub(r"namespace detail \{.*?// namespace detail", "", source, flags=re.S)
    types = re.findall(r"^(?:class|struct|enum class|using|concept) (\w+) ", source, re.M)
    functions = re.findall(r"^\w[^=\n]*? (\w+)\(", source, re.M)
    assert types or functions
    assert {*types, *functions} <= set(re.findall(r"^### `(?:mpi::)?(\w+)`", CPP[header], re.M))


@pytest.mark.parametrize("header", CPP)
def test_it_has_every_public_member_function(header):
    source = (ROOT / "include/gridstride" / header).read_text()
    interface = r"^(?: public:|struct [^\n]*\{)$(.*?)^(?: private:|\};)"
    for public in re.findall(interface, source, re.S | re.M):
        members = re.findall(r"^  \w[^=\n(]*?\b(\w+|operator\W+)\(", public, re.M)
        assert [name for name in members if f"{name}(" not in CPP[header]] == []


def test_each_cpp_declaration_is_explained():
    for header, text in CPP.items():
        assert not re.search(r"\n\n\n|^(###.*|```)\n\n```cpp", text, re.M), header
