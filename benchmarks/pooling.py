"""Times pooling beside its peers, checks the results, and prints Markdown tables.

table      every case, type, layout and pass, beside eager PyTorch
training   forward and backward together, beside PyTorch, torch.compile, XLA and cuDNN
textbook   fractional 3-D pooling beside the textbook's kernels; needs a GPU and CuPy
"""

import argparse
import ctypes
import sys
import time

import torch

import gridstride as gs
from pool import table, textbook, training
from pool.cases import cases
from pool.runner import Runner

SECTIONS = {"table": table.run, "training": training.run, "textbook": textbook.run}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", help="default: all on a GPU, and table on the CPU")
    add("--device", choices=["cuda", "cpu"], default="cuda" if gs.info()["gpus"] else "cpu")
    add("--threads", type=int, help="CPU threads, for gridstride and PyTorch alike")
    add("--odd", action="store_true", help="use odd sizes near the usual ones")
    add("--megabytes", type=float, help="cut float32 inputs to this (default on the CPU: 75)")
    add(
        "--filter",
        action="append",
        default=[],
        metavar="WORDS",
        help="words that a cell must all hold, such as 'max 3-D bf16 last'; repeat it to add more",
    )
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
    threads = options.threads or gs.info()["num_threads"]
    gs.set_num_threads(threads)
    torch.set_num_threads(threads)
    torch.manual_seed(0)

    chosen = cases(options.odd, options.megabytes or (75 if on_cpu else None))
    runner = Runner(options.device, chosen, options.filter)
    machine = f"CPU, {threads} threads" if on_cpu else torch.cuda.get_device_name()
    print(f"{machine}, PyTorch {torch.__version__}, copy rate {runner.copy_rate / 1e9:.0f} GB/s.")
    for name in options.sections or (["table"] if on_cpu else SECTIONS):
        start = time.perf_counter()
        print(f"\n## {name}\n")
        SECTIONS[name](runner)
        runner.print_notes()
        print(f"\n({time.perf_counter() - start:.0f} s)", flush=True)
    return 0 if runner.all_right else 1


if __name__ == "__main__":
    sys.exit(main())
