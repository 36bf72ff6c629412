"""Prints the machine code of three wait loops, and the instruction counts of the divisions."""

import argparse
import itertools
import re

import sass


def excerpt(kernel: sass.Kernel) -> list[str]:
    """Any load outside the loop, as far as the branch on it, and then the loop, marked by |."""
    shown = []
    for load in kernel.loads(in_loop=False):
        rest = kernel.instructions[kernel.instructions.index(load) :]
        branch = next(index for index, one in enumerate(rest) if one.target is not None)
        shown += [(" ", one) for one in rest[: branch + 1]]
    shown += [("|", one) for one in kernel.shortest_loop()]
    return [f"{mark} {one.address:03x} {without_clutter(one.text)}" for mark, one in shown]


def without_clutter(text: str) -> str:
    return re.sub(r"desc\[\w+\]|\.reuse|, !?PT\b", "", text)


def print_wait_loops(architecture: str) -> None:
    kernels = sass.disassemble(sass.HERE / "wait_loops.cu", architecture)
    print(f"Wait loops for {architecture}, compiled and not run; | marks the loop")
    columns = [
        [name, *excerpt(kernels[name])] for name in ("empty_loop", "printing_loop", "grid_sync")
    ]
    widths = [max(map(len, column)) + 2 for column in columns]
    for row in itertools.zip_longest(*columns, fillvalue=""):
        print("".join(map(str.ljust, row, widths)).rstrip())


def print_division_counts(architecture: str) -> None:
    counts = {
        way[1]: len(kernel.instructions)
        for name, kernel in sass.disassemble(sass.HERE / "division.cu", architecture).items()
        if (way := re.search(r"split_onceI\d+(\w+?)Ev", name))
    }
    overhead = counts.pop("NoSplit")
    print(f"Instructions for one split of n = j * d + i, for {architecture}")
    for name, count in sorted(counts.items()):
        print(f"{name:16}{count - overhead:3}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", nargs="?", default="sm_90")
    architecture = parser.parse_args().architecture
    print_division_counts(architecture)
    print()
    print_wait_loops(architecture)


if __name__ == "__main__":
    main()
