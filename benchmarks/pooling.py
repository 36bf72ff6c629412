"""Times pooling beside its peers, checks the results, and prints Markdown tables.

table      every case, type, layout and pass, beside eager PyTorch
training   forward and backward together, beside PyTorch, torch.compile, XLA and cuDNN
textbook   fractional 3-D pooling beside the textbook's kernels; needs a GPU and CuPy
"""

import argparse
import ctypes
import sys
import time

from pool import table, textbook, training
from pool.cases import cases
from runner import Runner, option_parser

SECTIONS = {"table": table.run, "training": training.run, "textbook": textbook.run}


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help="default: all on a GPU, and table on the CPU")
    add("--odd", action="store_true", help="use odd sizes near the usual ones")
    add("--megabytes", type=float, help="cut float32 inputs to this (default on the CPU: 75)")
    add(
        "--keep-pages",
        action="store_true",
        help="make malloc keep freed memory, so that CPU times leave out page faults",
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"expected sections among {', '.join(SECTIONS)}, got {', '.join(unknown)}")
    return options


def keep_pages() -> None:
    trim_threshold, mmap_max = -1, -4  # glibc's names for them begin with M_
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> int:
    options = parse_options()
    on_cpu = options.device == "cpu"
    if options.keep_pages:
        keep_pages()
    runner = Runner(options)
    chosen = cases(options.odd, options.megabytes or (75 if on_cpu else None))
    for name in options.sections or (["table"] if on_cpu else SECTIONS):
        start = time.perf_counter()
        print(f"\n## {name}\n")
        SECTIONS[name](runner, chosen)
        runner.print_notes()
        print(f"\n({time.perf_counter() - start:.0f} s)", flush=True)
    return 0 if runner.all_right else 1


if __name__ == "__main__":
    sys.exit(main())
