"""Fills the tables of the manual and the README, and draws its chart, from benchmarks/results.

A table stands between the comments <!-- begin NAME, DEVICE --> and <!-- end -->. One for which
there are no rows is left as it is.
"""

import re
from pathlib import Path

import summaries
import tables
from chart import draw_models
from gridstride._bench.report import Row, label, read_rows
from markdown_table import having

ROOT = Path(__file__).parents[1]
SECTION = re.compile(r"<!-- begin (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def fill(page: str, texts: dict[str, str]) -> str:
    def filled(section: re.Match[str]) -> str:
        name = section[1]
        return (
            f"<!-- begin {name} -->\n\n{texts[name]}\n\n<!-- end -->"
            if name in texts
            else section[0]
        )

    return SECTION.sub(filled, page)


def _rows_in(folder: Path) -> list[Row]:
    rows = [row for path in sorted(folder.glob("*.json")) for row in read_rows(path.read_text())]
    if len(set(map(label, rows))) < len(rows):
        raise ValueError(f"two files in {folder} hold the same row; remove the older one")
    return rows


def texts_of(root: Path) -> dict[str, str]:
    rows = _rows_in(root / "benchmarks/results")
    texts = tables.sections(rows) | summaries.sections(rows)
    if forced := _rows_in(root / "benchmarks/results/float32-pass"):
        texts["float32 pass, cuda"] = summaries.float32_pass(rows, forced)
    return texts


def generated(root: Path = ROOT) -> dict[Path, str]:
    """Return what each file should hold."""
    texts, pages = texts_of(root), [*root.glob("README.md"), *root.glob("docs/*.md")]
    files = {page: fill(page.read_text(), texts) for page in pages}
    charted = {"suite": "models", "mode": "eager", "device": "cuda"}
    if models := having(_rows_in(root / "benchmarks/results"), charted):
        files[root / "docs/models.svg"] = draw_models(models)
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
