"""What an audit found, and how that is printed."""

import os
import textwrap
from dataclasses import dataclass, field

_WIDTH = 100
# A finding's first lines are enough to find it. The rest are in `Finding.sources`.
_SOURCES_SHOWN = 3
_CAVEAT = (
    "A clean audit is evidence, not proof: it covers this step's operators, shapes and data, and a "
    "race can give the same bits several times running."
)


@dataclass(frozen=True)
class Source:
    """A line of the user's. In the backward pass, it is that of the forward call."""

    file: str
    line: int
    is_backward: bool = False

    def __str__(self) -> str:
        file = self.file.rpartition(f"site-packages{os.sep}")[2].removeprefix(os.getcwd() + os.sep)
        place = f"{file}:{self.line}" if file else "no line of yours"
        return f"{place} (backward)" if self.is_backward else place


@dataclass
class Finding:
    """The calls of one operator that share a fault. `reason` and `cure` are those of the first."""

    reason: str
    cure: str | None
    calls: int = 0
    sources: list[Source] = field(default_factory=list)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _wrap(text: str, label: str = "") -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def _table(title: str, findings: dict[str, Finding]) -> list[str]:
    lines = ["", title]
    width = max(map(len, findings))
    for name, finding in findings.items():
        places = [str(source) for source in finding.sources[:_SOURCES_SHOWN]]
        if more := finding.sources[_SOURCES_SHOWN:]:
            places.append(f"and {_count(len(more), 'more line')}")
        start = f"  {name:{width}}  {_count(finding.calls, 'call'):>9}  "
        lines += [start + places[0], *(" " * len(start) + place for place in places[1:])]
        lines += _wrap(finding.reason, "    why:  ")
        lines += _wrap(finding.cure or "", "    cure: ")
    return lines


@dataclass(repr=False)
class Report:
    """Each dictionary is keyed by an operator's name, such as "index_add_" or "mylib::sum"."""

    # How many calls gridstride served.
    replaced: dict[str, int] = field(default_factory=dict)
    # How often each of gridstride's own operators ran, for converted modules and direct calls too.
    launched: dict[str, int] = field(default_factory=dict)
    # Calls that gridstride handed back to a kernel which may not repeat.
    fell_back: dict[str, Finding] = field(default_factory=dict)
    would_raise: dict[str, Finding] = field(default_factory=dict)
    differs: dict[str, Finding] = field(default_factory=dict)
    # Work that ran, but that the audit could not check.
    unseen: dict[str, Finding] = field(default_factory=dict)
    # How many calls were run again and compared.
    compared: int = 0
    # Whether the block ran a backward pass.
    has_backward: bool = False

    @property
    def has_findings(self) -> bool:
        return bool(self.fell_back or self.would_raise or self.differs)

    @property
    def clean(self) -> bool:
        """Whether it found nothing, and knows of nothing that it could not check."""
        return not (self.has_findings or self.unseen)

    def __repr__(self) -> str:
        if self.has_findings:
            names = {*self.differs, *self.would_raise, *self.fell_back}
            verdict = f"findings in {_count(len(names), 'operator')}"
        else:
            verdict = "no findings, but incomplete" if self.unseen else "clean"
        lines = [f"gridstride audit: {verdict}. Compared {_count(self.compared, 'call')}."]
        for title, findings in (
            ("Gives other bits when run again", self.differs),
            ("Would raise in deterministic mode", self.would_raise),
            ("Went back to a kernel of PyTorch's that may not repeat", self.fell_back),
            ("Not checked", self.unseen),
        ):
            if findings:
                lines += _table(title, findings)
        counted = sorted((self.replaced or self.launched).items())
        served = ", ".join(f"{name}({calls})" for name, calls in counted)
        lines += ["", "Served by gridstride", *_wrap(served or "nothing", "  ")]
        return "\n".join([*lines, "", *_wrap(_CAVEAT)])
