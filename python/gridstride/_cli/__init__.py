"""The command line."""

import argparse
from collections.abc import Sequence

import gridstride as gs

from . import audit, bench, check


def describe(_: argparse.Namespace) -> int:
    found = gs.info()
    print(f"gridstride {found['version']}")
    print(f"CPU: {found['cpu_instruction_set']}, {found['num_threads']} threads")
    built = ", ".join(found["cuda_architectures"])
    print(f"CUDA architectures: {built or 'none; this build is CPU-only, made without nvcc'}")
    for index, gpu in enumerate(found["gpus"]):
        print(
            f"cuda:{index}: {gpu['name']}, sm_{gpu['compute_capability']}, "
            f"{gpu['multiprocessors']} multiprocessors, {gpu['memory_bytes'] / 2**30:.0f} GiB"
        )
    if built and not found["gpus"]:
        print("GPUs: none found")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "gridstride", description="With no command, describe this build and its devices."
    )
    parser.set_defaults(command=describe)
    commands = parser.add_subparsers()
    checker = commands.add_parser("check", help="compare each GPU with the CPU, bit for bit")
    checker.set_defaults(command=check.main)
    timer = commands.add_parser("bench", help="time the operators beside the installed frameworks")
    timer.set_defaults(command=bench.main)
    bench.add_options(timer)
    auditor = commands.add_parser(
        "audit", help="say what does not repeat in a PyTorch script", epilog=audit.STATUSES
    )
    auditor.set_defaults(command=audit.main)
    audit.add_options(auditor)
    options = parser.parse_args(arguments)
    status: int = options.command(options)
    return status
