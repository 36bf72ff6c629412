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
    """The line of your code that made a call, in a `Finding`.

    - `file`, `line`: the innermost place on the stack outside PyTorch and gridstride.
    - `is_backward`: whether the call ran in the backward pass. The line is then that of the forward
      call.
    """

    file: str
    line: int
    is_backward: bool = False

    def __str__(self) -> str:
        file = self.file.rpartition(f"site-packages{os.sep}")[2].removeprefix(os.getcwd() + os.sep)
        place = f"{file}:{self.line}" if file else "no line of yours"
        return f"{place} (backward)" if self.is_backward else place


@dataclass
class Finding:
    """The calls of one operator that have the same problem, in a `Report`.

    - `reason`: what was wrong with the first of the calls.
    - `cure`: what to do about it, or None if no remedy is known.
    - `calls`: the number of calls.
    - `sources`: a `Source` for each line of your code that made them.
    """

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
    """What `audit` found. Printing it gives a readable summary.

    Each dictionary is keyed by an operator's name, such as "index_add_" or "mylib::sum". A key of
    `unseen` may instead name a kind of work, such as "torch.compile".

    - `differs`: a `Finding` for each operator that gave other bits when it was run again.
    - `would_raise`: a `Finding` for each operator that raises in PyTorch's deterministic mode.
    - `fell_back`: a `Finding` for each operator with calls that gridstride handed back to a PyTorch
      kernel which may not repeat.
    - `unseen`: a `Finding` for each kind of work that ran, but that the audit could not check.
    - `has_findings`: whether `differs`, `would_raise` or `fell_back` holds anything.
    - `clean`: whether those three and `unseen` are all empty.
    - `replaced`: for each PyTorch operator, how many calls ran on gridstride's kernels.
    - `launched`: how often each of gridstride's own operators ran, which includes converted modules
      and direct calls.
    - `compared`: how many calls were run again and compared.
    - `has_backward`: whether the block ran a backward pass.
    """

    replaced: dict[str, int] = field(default_factory=dict)
    launched: dict[str, int] = field(default_factory=dict)
    fell_back: dict[str, Finding] = field(default_factory=dict)
    would_raise: dict[str, Finding] = field(default_factory=dict)
    differs: dict[str, Finding] = field(default_factory=dict)
    unseen: dict[str, Finding] = field(default_factory=dict)
    compared: int = 0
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
