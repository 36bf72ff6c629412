"""Times sums along axes, scattered sums and a distributed dot, and prints Markdown tables.

Exits with 1 if a result is not the float64 one, rounded.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import gridstride as gs
import gridstride.distributed
from runner import DTYPES, Runner, Timing, option_parser, print_header, print_row, wall_seconds

Tensors = tuple[torch.Tensor, ...]
Draw = Callable[..., torch.Tensor]


class Case(NamedTuple):
    name: str
    inputs: Callable[[Draw], Tensors]
    ours: Callable[..., Any]
    pytorch: Callable[..., Any]
    numpy: Callable[..., Any]
    scatters: bool = False
    cancels: bool = False


def _sum_case(name: str, shape: tuple[int, ...], axis: Any, cancels: bool = False) -> Case:
    def inputs(draw: Draw) -> Tensors:
        x = draw(*shape)
        if cancels:  # over so wide a range that no bounds settle a sum
            half = x.chunk(2, axis)[0]
            half = half * torch.randint_like(half, -40, 40).exp2()
            x = torch.cat([half, -half.flip(axis)], axis)
        return (x,)

    functions = partial(gs.sum, axis=axis), partial(torch.sum, dim=axis), partial(np.sum, axis=axis)
    return Case(name, inputs, *functions, cancels=cancels)


def _add_at(x: Any, index: Any, source: Any) -> Any:
    x = x.copy()
    np.add.at(x, index, source)
    return x


def _scatter_case(name: str, count: int, bins: int, *row: int, power: int = 1) -> Case:
    def inputs(draw: Draw) -> Tensors:
        x = draw(bins, *row)
        index = torch.rand(count, dtype=torch.float64, device=x.device) ** power * bins
        return x, index.long(), draw(count, *row)

    def add(library: Any, x: Any, index: Any, source: Any) -> Any:
        if name.startswith("scatter_add"):
            return library.scatter_add(x, 0, index[:, None].expand_as(source), source)
        return library.index_add(x, 0, index, source)

    return Case(name, inputs, partial(add, gs), partial(add, torch), _add_at, scatters=True)


def cases(size: int) -> Iterator[Case]:
    """The largest input has 2^size elements."""
    side = 2 ** min(7, size // 4)
    images = 2**size // (256 * side**2), 256, side, side
    rows, square = (2**size // 1024, 1024), (2 ** (size // 2), 2 ** (size - size // 2))
    yield _sum_case(f"sum over N, H, W of {images}", images, (0, 2, 3))
    yield Case(
        "vecdot, rows of 1024",
        lambda draw: (draw(*rows), draw(*rows)),
        gs.vecdot,
        torch.linalg.vecdot,
        np.vecdot,
    )
    for name, shape, axis in ("row sums", rows, 1), ("column sums", square, 0):
        yield _sum_case(f"{name} of {shape}", shape, axis)
        yield _sum_case(f"{name}, all undecided", shape, axis, cancels=True)
    for bins in size - 8, 8:
        name = f"index_add, 2^{size - 3} values into 2^{bins} bins"
        yield _scatter_case(name, 2 ** (size - 3), 2**bins)
    for operator in "index_add", "scatter_add, expanded index":
        for skew, power in ("even", 1), ("skewed", 6):
            name = f"{operator}, 2^{size - 7} rows of 128 into 2^{size - 11}, {skew}"
            yield _scatter_case(name, 2 ** (size - 7), 2 ** (size - 11), 128, power=power)


def is_right(case: Case, inputs: Tensors, result: torch.Tensor) -> bool:
    if case.cancels:
        return not result.any()
    wanted = case.pytorch(*(x.double() if x.is_floating_point() else x for x in inputs))
    half_step = torch.finfo(result.dtype).eps / 2
    # The absolute part allows for the reference's own roundings.
    return bool(torch.allclose(result.double(), wanted, rtol=half_step, atol=1e-8))


def deterministic_seconds(runner: Runner, work: Callable[[], Any]) -> float:
    torch.use_deterministic_algorithms(True)
    try:
        return runner.seconds(work)
    finally:
        torch.use_deterministic_algorithms(False)


def print_case(runner: Runner, case: Case, dtype: str) -> None:
    inputs = case.inputs(partial(torch.randn, dtype=DTYPES[dtype], device=runner.device))
    result = case.ours(*inputs)
    ours = Timing(runner.seconds(partial(case.ours, *inputs)), is_right(case, inputs, result))
    runner.require(ours)
    limit = sum(x.nbytes for x in (*inputs, result)) / runner.copy_rate
    peers: list[float | None] = [runner.seconds(partial(case.pytorch, *inputs)), None]
    if runner.device == "cuda" and case.scatters:
        peers[1] = deterministic_seconds(runner, partial(case.pytorch, *inputs))
    elif runner.device == "cpu" and dtype == "f32":
        peers[1] = runner.seconds(partial(case.numpy, *(x.numpy() for x in inputs)))
    cells = [f"{Timing(peer)} ({peer / ours.seconds:.2f})" if peer else "" for peer in peers]
    print_row(case.name, dtype, str(ours), f"{limit / ours.seconds:.0%}", *cells)


def print_distributed(runner: Runner, size: int) -> None:
    dtypes = [dtype for dtype in DTYPES if runner.wants("distributed dot", dtype)]
    if not dtypes:
        return
    backend = "nccl" if runner.device == "cuda" else "gloo"
    os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    print(f"\nA dot of 2^{size} elements over one rank of {backend.upper()}, in µs.\n")
    print_header("Type", "Distributed", "Local", "Ratio", "Until the call returns")
    for dtype in dtypes:
        a, b = torch.randn(2, 2**size, dtype=DTYPES[dtype], device=runner.device)
        work = partial(gridstride.distributed.dot, a, b)
        ours = Timing(runner.seconds(work), torch.equal(work(), gs.dot(a, b)))
        runner.require(ours)
        local = Timing(runner.seconds(partial(gs.dot, a, b)))
        host = Timing(statistics.median(wall_seconds(work) for _ in range(11)))
        print_row(dtype, str(ours), str(local), f"{ours.seconds / local.seconds:.2f}", str(host))
    torch.distributed.destroy_process_group()


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument(
        "--size",
        type=int,
        choices=range(16, 31),
        metavar="N",
        help="use 2^N elements (default: 28 on a GPU, 24 on the CPU)",
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    on_cpu = options.device == "cpu"
    size = options.size or (24 if on_cpu else 28)
    runner = Runner(options)
    print("Times are in µs. After a peer's comes (its time over gridstride's).\n")
    second_peer = "NumPy" if on_cpu else "PyTorch, deterministic"
    print_header("Case", "Type", "gridstride", "Share of the limit", "PyTorch", second_peer)
    for case in cases(size):
        for dtype in DTYPES:
            if runner.wants(case.name, dtype):
                print_case(runner, case, dtype)
    print_distributed(runner, size)
    return 0 if runner.all_right else 1


if __name__ == "__main__":
    sys.exit(main())
