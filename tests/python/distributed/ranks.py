"""What each rank runs for test_distributed.py: `ranks.py mpi|gloo|nccl FOLDER KIND...`.

Only the kinds of array that are asked for are imported, since four ranks share few cores.
"""

import datetime
import os
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from gridstride import distributed
from rationals import exact, root, rounded, spread

DTYPES = np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int32, np.int64
# Where the ranks' shards of 60 elements begin and end, for each world size.
CUTS = {1: (0, 60), 2: (0, 0, 60), 3: (0, 1, 41, 60), 4: (0, 17, 17, 30, 60)}


def converters(kind):
    if kind == "numpy":
        return np.array, np.asarray
    import kinds

    return lambda values: kinds.make(kind, values), kinds.read


def check_bits(kind, group, rank, size):
    make, read = converters(kind)
    own = slice(*CUTS[size][rank : rank + 2])

    def expect(result, wanted):
        assert type(result) is type(make(wanted))
        assert (read(result).dtype, read(result).tobytes()) == (wanted.dtype, wanted.tobytes())

    for dtype in DTYPES:
        is_float = np.dtype(dtype).kind != "i"
        a, b = spread(60, dtype, 1), spread(60, dtype, 2)
        cases = [(a, b)]
        if is_float:  # bounds cannot decide these, so they take the second round
            large = np.full(29, ml_dtypes.finfo(dtype).max / 64, dtype) * abs(a[:29])
            least = np.full(2, ml_dtypes.finfo(dtype).smallest_subnormal, dtype)
            cases.append((np.concatenate([large, least, -large]), np.ones(60, dtype)))
        for a, b in cases:
            x, y, total = make(a[own]), make(b[own]), exact(a).sum()
            result = dtype if is_float else np.int64
            pieces = [make(a[own][:3]), make(a[own][3:, None])]
            expect(distributed.sum(pieces, group=group), rounded(total, result))
            expect(distributed.dot(x, y, group=group), rounded(exact(a) @ exact(b), result))
            if is_float:
                wide = distributed.mean(x, dtype="float64", group=group)
                expect(wide, rounded(total / Fraction(60), np.float64))
                squares = exact(a) @ exact(a)
                expect(distributed.norm(pieces, group=group), rounded(squares, dtype, root))

    # Only the last rank has a term that is not finite.
    last = make(np.float32([np.inf] if rank == size - 1 else [1]))
    expect(distributed.sum(last, group=group), np.array(np.inf, np.float32))
    assert np.isnan(read(distributed.mean(make(np.float32([])), group=group)))
    mixed = [make(np.float16([3])), make(np.float64([0.5]))]
    expect(distributed.sum(mixed, dtype="float32", group=group), np.array(3.5 * size, np.float32))
    if size > 1:
        with pytest.raises(ValueError, match="sum: expected every rank to ask for a float"):
            distributed.sum(mixed[rank == 0], group=group)
        function, factors = (distributed.dot, [last] * 2) if rank else (distributed.sum, [last])
        with pytest.raises(ValueError, match=f"ask for a float32 {function.__name__}"):
            function(*factors, group=group)
        # One rank's argument is bad, in its check or once the call runs.
        nine_axes = np.ones((1,) * 9, np.float32)
        for bad, error in ([], ValueError), (np.ones(1, bool), TypeError), (nine_axes, ValueError):
            with pytest.raises(
                ValueError if rank else error, match="another rank" if rank else "expected"
            ):
                distributed.sum(last if rank else bad, group=group)


def check_gradients(kind, group, rank, size):
    import torch

    import gridstride as gs

    make, own = converters(kind)[0], slice(*CUTS[size][rank : rank + 2])
    whole = [make(spread(60, np.float32, seed)).requires_grad_() for seed in (1, 2)]
    for name, inputs in (
        ("dot", whole),
        ("sum", whole[:1]),
        ("mean", whole[:1]),
        ("norm", whole[:1]),
    ):
        wanted = torch.autograd.grad(getattr(gs, name)(*inputs) * 0.3, inputs)
        shards = [x[own] for x in inputs]
        lists = [[x[:3], x[3:]] for x in shards]
        result = getattr(distributed, name)(*lists, group=group)
        for ours, theirs in zip(torch.autograd.grad(result * 0.3, shards), wanted, strict=True):
            assert torch.equal(ours, theirs[own]), name
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(distributed.norm(shards, group=group), shards, create_graph=True)


def check(kinds, group, rank, size):
    for kind in kinds:
        check_bits(kind, group, rank, size)
        if kind.startswith("torch"):
            check_gradients(kind, group, rank, size)
    if rank == 0:
        print(f"checked {size} ranks", flush=True)


def under_mpi(kinds):
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    for size in CUTS:
        group = MPI.COMM_WORLD.Split(0 if rank < size else MPI.UNDEFINED)
        if rank < size:
            check(kinds, group, rank, size)
        else:
            with pytest.raises(TypeError, match="that this process is in"):
                distributed.sum(np.ones(1), group=group)
    words = distributed.partial_sum(np.array([1e100, 1.0, -1e100, 0.5][rank]))
    assert distributed.round_sum(MPI.COMM_WORLD.allreduce(words), float) == 1.5


def join_world(backend, folder, rank, size):
    import torch

    options = {"rank": rank, "world_size": size, "timeout": datetime.timedelta(seconds=120)}
    torch.set_num_threads(1)
    torch.distributed.init_process_group(backend, f"file://{folder}/store", **options)
    return torch.distributed


def under_gloo(rank, folder, kinds):
    dist = join_world("gloo", folder, rank, 4)
    for size in CUTS:
        group = dist.new_group(list(range(size))) if size < 4 else None
        if rank < size:
            check(kinds, group, rank, size)
    dist.destroy_process_group()


def under_nccl(folder, kinds):
    import torch

    dist = join_world("nccl", folder, 0, 1)
    check(kinds, None, 0, 1)
    with pytest.raises(ValueError, match="sum: expected PyTorch tensors on the devices of group"):
        distributed.sum(torch.ones(1))

    # Bounds decide the first, and not the second. Neither may wait for the GPU.
    x = torch.tensor([1e30, 1e-30, -1e30], device="cuda").repeat(2**20)
    side = torch.cuda.Stream()
    for _ in range(2):  # the first round loads the kernels, which waits
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(400_000_000)
            results = distributed.sum(x[1::3]), distributed.sum([x[:99], x[99:]])
            still_running = not side.query()
            assert [result.item() for result in results] == [x[1].item() * 2**20] * 2
    assert still_running
    dist.destroy_process_group()


def main(library, folder, *kinds):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if library == "mpi":
        under_mpi(kinds)
    elif library == "nccl":
        under_nccl(folder, kinds)
    else:
        import torch

        torch.multiprocessing.start_processes(under_gloo, (folder, kinds), 4, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
