"""Clips sharded gradients by their global norm, and gets the same bits for every world size.

Each rank holds a slice of every gradient, as under ZeRO or FSDP. This starts four local ranks, and
lets the first one, two, three and four of them share the work.
"""

import hashlib
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing

import gridstride.distributed

RANKS, LIMIT = 4, 1.0
SHAPES = [(1000, 300), (300,), (300, 300), (2, 300), (2,)]  # some ranks get empty slices


def clip(gradients: list[torch.Tensor], group: dist.ProcessGroup) -> torch.Tensor:
    """Scales this rank's gradients in place, and returns the norm that all ranks' had."""
    norm = gridstride.distributed.norm(gradients, group=group)
    for gradient in gradients:
        gradient.mul_((LIMIT / norm).clamp(max=1))
    return norm


def digest(gradients: list[torch.Tensor], group: dist.ProcessGroup) -> str:
    """Of the whole gradients, put together again."""
    everyone = [gradients] * group.size()
    dist.all_gather_object(everyone, gradients, group=group)
    whole = [torch.cat(slices) for slices in zip(*everyone, strict=True)]
    return hashlib.sha256(b"".join(part.numpy().tobytes() for part in whole)).hexdigest()[:16]


def work(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    answers = set()
    for size in range(1, RANKS + 1):
        group = dist.new_group(list(range(size)))
        if rank >= size:
            continue
        torch.manual_seed(0)
        gradients = [torch.randn(shape).tensor_split(size)[rank].clone() for shape in SHAPES]
        norm = clip(gradients, group)
        answer = f"norm {norm:.9g}, clipped gradients {digest(gradients, group)}"
        answers.add(answer)
        if rank == 0:
            print(f"world size {size}: {answer}", flush=True)
    dist.destroy_process_group()
    sys.exit(0 if len(answers) == 1 else 1)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (folder,), RANKS, start_method="fork")
