"""The rows of a run, as lines of text and as JSON.

A row is a dictionary. Its `IDENTITY` keys say what was measured, "bytes" is the memory traffic that
the call needs, and "agrees" says whether its result was right. "times" holds a `Timing` for
gridstride and for each baseline. A row or a timing that failed has an "error" instead of figures.
"""

import json
from pathlib import Path
from typing import Any, TypeAlias

import gridstride as gs

Row: TypeAlias = dict[str, Any]

OURS = "gridstride"
IDENTITY = ("suite", "case", "size", "layout", "pass", "dtype", "mode", "device", "library")
HEADER = (
    f"{'us':>10} {'host us':>9} {'GB/s':>7} {'of copy':>7} {'baseline us':>11} {'host us':>9} "
    f"{'speedup':>7}  case"
)


def label(row: Row) -> str:
    return ", ".join(row[key] for key in IDENTITY if key in row)


def microseconds(row: Row, who: str = OURS, clock: str = "device") -> float:
    """Return a time from the row, or NaN if it was not measured."""
    return float(row["times"].get(who, {}).get(clock, "nan"))


def speedup(row: Row, baseline: str = "") -> float:
    """Return a baseline's time over gridstride's. The default is the library of the arrays."""
    return microseconds(row, baseline or row["library"]) / microseconds(row)


def gigabytes_per_second(row: Row, who: str = OURS) -> float:
    return float(row.get("bytes", "nan")) / microseconds(row, who) / 1e3


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


class Report:
    """Collects rows. If it has a path, the file is complete after each of them."""

    def __init__(self, path: Path | None, **setting: Any) -> None:
        self.path = path
        self.rows: list[Row] = []
        self.copy_bandwidth: dict[str, float] = {}  # It is in GB/s, for each device.
        self._setting = {"info": gs.info(), **setting}

    def add(self, row: Row) -> None:
        self.rows.append(_rounded(row))
        if self.path:
            self.path.write_text(self.json())

    def json(self) -> str:
        """Each row takes one line."""
        head = json.dumps(self._setting | {"copy_bandwidth": _rounded(self.copy_bandwidth)})
        rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in self.rows)
        return f'{head[:-1]}, "rows": [\n{rows}\n]}}\n'

    def line(self, row: Row) -> str:
        """Return the row as text, to go under `HEADER`."""
        rate, baseline = gigabytes_per_second(row), row["library"]
        text = (
            f"{microseconds(row):10.1f} {microseconds(row, OURS, 'host'):9.1f} {rate:7.1f} "
            f"{rate / self.copy_bandwidth[row['device']]:7.0%} {microseconds(row, baseline):11.1f} "
            f"{microseconds(row, baseline, 'host'):9.1f} {speedup(row):7.2f}  {label(row)}"
        )
        for who, timing in row["times"].items():
            if "error" in timing:
                text += f"  ({who} failed with {timing['error']})"
            elif who not in (OURS, baseline):
                text += f"  ({who}: {timing['device']:.1f} us)"
        if row["device"] == "cuda" and row["times"].get(OURS, {}).get("wall"):
            text += "  (by the wall clock)"
        if "error" in row:
            return f"{text}  failed with {row['error']}"
        return text if row["agrees"] else f"{text}  WRONG RESULT"

    @property
    def status(self) -> int:
        """The exit status of the run."""
        return 0 if all(row["agrees"] for row in self.rows) else 1


def read_rows(text: str) -> list[Row]:
    """Return the rows of a report's JSON. Each gets the machine and copy bandwidth of its run."""
    report = json.loads(text)
    info = report["info"]
    machines = {"cpu": f"CPU, {info['num_threads']} threads"}
    if info["gpus"]:
        machines["cuda"] = info["gpus"][0]["name"]
    return [
        row
        | {
            "pytorch": row.get("pytorch", report.get("pytorch")),
            "machine": machines[row["device"]],
            "copy_bandwidth": report["copy_bandwidth"].get(row["device"]),
        }
        for row in report["rows"]
    ]
