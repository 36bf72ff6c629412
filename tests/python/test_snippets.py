"""These pages quote tested sources. A comment above each snippet names its file."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"(?:<!-- (\S+) -->\n)?```(?:cuda|cpp|python)\n(.*?)```", re.DOTALL)


def quotes(snippet, source):
    """Whether the snippet is consecutive lines of the source, at any indentation."""
    lines, count = source.splitlines(keepends=True), snippet.count("\n")
    spans = ("".join(lines[first : first + count]) for first in range(len(lines)))
    return snippet in map(textwrap.dedent, spans)


@pytest.mark.parametrize("page", ["architecture.md", "cpp.md", "guide.md", "kit.md", "pitfalls.md"])
def test_each_snippet_is_in_its_source(page):
    snippets = SNIPPET.findall((ROOT / "docs" / page).read_text())
    assert snippets
    for name, snippet in snippets:
        assert name, f"no source is named for:\n{snippet}"
        assert quotes(snippet, (ROOT / name).read_text()), f"{name} does not hold:\n{snippet}"
