"""Checks and times suites of cases beside their baselines, and prints Markdown tables.

calls        a small call, and a few large ones
sums         sums along axes, of random terms and of terms that cancel
fixed        the catalogue's fixed shapes, other than those of the next three
pooling      each pass on its own, in both layouts, at aligned and at odd sizes
resampling   resizing and padding likewise, at usual sizes and at others
sampling     steps of grid_sample, roi_align and sparse_matmul, also through enable()
scatters     scattered sums, beside PyTorch's atomic and deterministic versions
sweep        every family at odd sizes, from 10^3 elements up; it marks the cliffs
distributed  a dot over one rank, beside the local one

These run only if they are named:

integer_sums sums and means of bool and of integers
jax          calls and training steps under jax.jit, beside their kernels alone
pooling_steps
             both passes of pooling together, without indices, in both layouts and at odd sizes
training     a training step of pooling, beside torch.compile, XLA and cuDNN; it takes minutes
resampling_steps
             the same for resizing and padding, beside torch.compile and XLA
textbook     fractional 3-D pooling beside a textbook's kernels; it needs a GPU and CuPy

It exits with 1 if a call of gridstride's fails, or gives a wrong result.
"""

import argparse
import ctypes
import sys
import time
from pathlib import Path

import torch

import gridstride as gs
from gridstride._bench.clock import copy_bandwidth
from gridstride._bench.measure import measure
from gridstride._bench.report import HEADER, Report, read_rows
from gridstride._catalogue.case import matches
from gridstride._catalogue.libraries import library
from suites import SUITES, USUAL, Scale
from tables import DROP_IN, JITTED, sections

DEFAULT_SCALES = {
    "cuda": Scale("cuda", size=28, powers=(3, 6, 7, 8, 9), megabytes=None),
    "cpu": Scale("cpu", size=24, powers=(3, 4, 5, 6, 7), megabytes=75),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*")
    add("--filter", default="", metavar="WORDS", help="words that a row must all hold")
    add("--json", type=Path, metavar="FILE", help="write each row to this file when it is measured")
    add("--device", choices=["cuda", "cpu"], default="cuda" if gs.info()["gpus"] else "cpu")
    add("--threads", type=int, help="CPU threads, for gridstride and PyTorch alike")
    add("--size", type=int, metavar="N", help="give sums 2^N elements (GPU: 28, CPU: 24)")
    add("--powers", type=int, nargs="+", metavar="N", help="sweep these sizes of 10^N elements")
    add("--megabytes", type=float, help="cut batches of float32 images to this (CPU: 75)")
    add("--keep-pages", action="store_true", help="leave page faults out of CPU times")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"expected suites among {', '.join(SUITES)}, got {', '.join(unknown)}")
    return options


def keep_pages() -> None:
    """Make glibc's malloc keep the memory that is freed."""
    trim_threshold, mmap_max = -1, -4  # glibc's names for them begin with M_.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> int:
    start, options = time.perf_counter(), parse_options()
    given = {name: value for name in Scale._fields if (value := getattr(options, name))}
    scale = DEFAULT_SCALES[options.device]._replace(**given)
    chosen = {
        name: [case for case in SUITES[name].cases(scale) if matches(case.label, [options.filter])]
        for name in options.suites or USUAL
    }
    if not any(chosen.values()):
        print(f"No row on {scale.device} holds all of: {options.filter}", file=sys.stderr)
        return 2
    if options.keep_pages:
        keep_pages()
    threads = options.threads or gs.info()["num_threads"]
    gs.set_num_threads(threads)
    torch.set_num_threads(threads)

    report = Report(options.json, pytorch=torch.__version__)
    count = 2**28 if scale.device == "cuda" else 2**25
    report.copy_bandwidth[scale.device] = copy_bandwidth(library("PyTorch", scale.device), count)
    print(HEADER)
    for name, cases in chosen.items():
        if cases:
            with SUITES[name].baselines(cases) as baselines:
                for case in cases:
                    row = measure(case, baselines)
                    for own in (row["times"].get(who, {}) for who in (DROP_IN, JITTED)):
                        if "error" in own or not own.get("agrees", True):  # These are ours too.
                            row["agrees"] = False
                    report.add({"suite": name} | row)
                    print(report.line(report.rows[-1]), flush=True)

    rows = read_rows(report.json())
    print("", *sections(rows).values(), sep="\n\n")
    bad = [row for row in rows if not row["agrees"]]
    print("", *map(report.line, bad[:20]), sep="\n")
    print(
        f"{rows[0]['machine']}, copy bandwidth {rows[0]['copy_bandwidth']:.0f} GB/s: "
        f"{len(rows)} rows in {time.perf_counter() - start:.0f} s, of which {len(bad)} are bad."
    )
    return report.status


if __name__ == "__main__":
    sys.exit(main())
