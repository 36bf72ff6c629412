"""Trains with DistributedDataParallel twice, and compares the weights bit for bit.

Each run starts two new processes on the CPU, which communicate through Gloo.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import gridstride.torch

RANKS = 2


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.Dropout(), nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(64, 1)
    )


def train(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    images = torch.randn(32, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(images, images.mean((2, 3)))

    gridstride.torch.make_deterministic(seed=rank, devices="cpu")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    model = DistributedDataParallel(network())  # copies rank 0's weights to every rank
    sampler: DistributedSampler[int] = DistributedSampler(data, seed=0)

    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for inputs, targets in DataLoader(data, batch_size=4, sampler=sampler):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    weights = b"".join(value.numpy().tobytes() for value in model.state_dict().values())
    Path(folder, f"rank{rank}").write_text(hashlib.sha256(weights).hexdigest()[:16])
    dist.destroy_process_group()


def run() -> list[str]:
    """Returns a digest of each rank's weights."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder,), RANKS, start_method="fork")
        return [Path(folder, f"rank{rank}").read_text() for rank in range(RANKS)]


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    first, second = run(), run()
    print("first run: ", *first)
    print("second run:", *second)
    sys.exit(0 if first == second else 1)
