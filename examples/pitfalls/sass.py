"""Compiles a CUDA source, runs none of it, and finds the loops in its kernels' machine code."""

import itertools
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str

    @property
    def opcode(self) -> str:
        """With its suffixes, without a predicate."""
        return next(word for word in self.text.split() if not word.startswith("@"))

    @property
    def is_global_load(self) -> bool:
        return self.opcode.split(".")[0] in ("LD", "LDG")

    @property
    def target(self) -> int | None:
        """Where it branches to."""
        return int(self.text.split()[-1], 16) if self.opcode.startswith("BRA") else None

    @property
    def falls_through(self) -> bool:
        return re.fullmatch(r"EXIT|BRA \w+|RET.*", self.text) is None


class Kernel:
    """`instructions` are reached from its entry. `code` also has its functions and its padding."""

    def __init__(self, listing: str) -> None:
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", listing)
        self.code = code = [Instruction(int(address, 16), text) for address, text in lines]
        at = {one.address: one for one in code}
        self._next: dict[Instruction, list[Instruction]] = {one: [] for one in code}
        for one, following in itertools.pairwise(code):
            if one.falls_through:
                self._next[one].append(following)
        for one in code:
            if one.target is not None:
                self._next[one].append(at[one.target])
        self._loops = [
            span
            for one in code
            if one.target is not None
            and one in self._after(one, span := range(one.target, one.address + 1))
        ]
        reached = self._after(code[0]) | {code[0]}
        self.instructions = [one for one in code if one in reached]

    def _after(self, start: Instruction, within: range = range(2**32)) -> set[Instruction]:
        """What can run after `start`, without leaving the addresses `within`."""
        seen: set[Instruction] = set()
        pending = [start]
        while pending:
            new = {one for one in self._next[pending.pop()] if one.address in within} - seen
            seen |= new
            pending += new
        return seen

    def repeats(self, instruction: Instruction) -> bool:
        return instruction in self._after(instruction)

    def loads(self, *, in_loop: bool) -> list[Instruction]:
        found = (one for one in self.instructions if one.is_global_load)
        return [one for one in found if self.repeats(one) == in_loop]

    def loop_around(self, instruction: Instruction) -> list[Instruction]:
        """The innermost loop that holds `instruction`, or nothing."""
        return self._shortest(span for span in self._loops if instruction.address in span)

    def shortest_loop(self) -> list[Instruction]:
        reached = {one.address for one in self.instructions}
        return self._shortest(span for span in self._loops if span.start in reached)

    def _shortest(self, loops: Iterable[range]) -> list[Instruction]:
        span = min(loops, key=len, default=range(0))
        return [one for one in self.code if one.address in span]


def find_nvcc() -> str | None:
    """Looks where the CMake build does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which("nvcc") or shutil.which("nvcc", path=f"{home}/bin")


def disassemble(source: Path, architecture: str, *options: str) -> dict[str, Kernel]:
    """The source's kernels, by their mangled names. `options` are for nvcc."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise FileNotFoundError("nvcc is not on the PATH, nor under CUDA_HOME")
    # Not every toolkit has cuobjdump and the nvdisasm that it calls, but NVIDIA's wheels do.
    wheels = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin")
    folders = [*os.get_exec_path(), Path(nvcc).resolve().parent, *wheels]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    flags = ["-std=c++20", f"-arch={architecture}", f"-I{HERE.parents[1] / 'include'}"]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        subprocess.run([nvcc, *flags, *options, "-cubin", source, "-o", cubin.name], check=True)
        listing = subprocess.check_output(
            ["cuobjdump", "-sass", cubin.name], env=environment, text=True
        )
    return {part.split()[0]: Kernel(part) for part in listing.split("Function : ")[1:]}
