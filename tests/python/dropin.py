"""What the tests of `gridstride.torch` share."""

import contextlib
import os
import subprocess
import sys

import torch

import gridstride.torch
from gridstride._frameworks.torch.counts import count_calls
from kinds import need


@contextlib.contextmanager
def replaced(device):
    """Turns the replacement on, and yields the counts of its calls."""
    need(device)
    with gridstride.torch.enabled(devices=(device,)), count_calls() as counts:
        yield counts


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def start_python(*arguments, launcher=()):
    """Runs a fresh interpreter to its end, whatever that is."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*launcher, sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=False, timeout=600
    )


def run_python(*arguments, launcher=()):
    """What a fresh interpreter prints. It must succeed."""
    run = start_python(*arguments, launcher=launcher)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def draw(device, *shape, dtype=torch.float64, seed=0):
    need(device)
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(device, dtype)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def to_cpu(value):
    return value.cpu() if isinstance(value, torch.Tensor) else value


def moving_strides(tensor):
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def step(function, x):
    """The results, and the gradient of the first one's sum of squares."""
    x = x.detach().requires_grad_()
    results = as_tuple(function(x))
    return *results, *torch.autograd.grad(results[0].square().sum(), x)
