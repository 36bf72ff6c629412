"""What one process of `models.py` does to a model: train it, time it, audit it and profile it."""

import gc
import hashlib
import traceback
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

import gridstride.torch
from gridstride._bench.clock import Timing, wall_time
from gridstride._bench.report import OURS
from networks import NETWORKS
from pytorch_tables import DETERMINISTIC
from sampling_networks import SAMPLING_NETWORKS

ALL_NETWORKS = NETWORKS | SAMPLING_NETWORKS
SEED = 0
# The second step is the first to use the optimiser's state, and the third to see what that did.
DIGESTED_STEPS = 3
PROFILED_STEPS = 3


class Job(NamedTuple):
    name: str
    mode: str  # "eager" or "compiled"
    device: str
    tiny: bool

    @property
    def label(self) -> str:
        return f"{self.name}, {ALL_NETWORKS[self.name].setting}, {self.mode}"


def _digest(tensors: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).cpu().numpy())
    return digest.hexdigest()[:16]


class Trainer:
    """Holds one model at a time, in a process that has the switches of one variant."""

    def __init__(self, variant: str) -> None:
        self.variant = variant

    def load(self, job: Job) -> None:
        self.unload()
        if self.variant == OURS:
            gridstride.torch.make_deterministic(SEED, devices=job.device)
        else:
            torch.use_deterministic_algorithms(self.variant == DETERMINISTIC)
            torch.manual_seed(SEED)
        self.job, self.network = job, ALL_NETWORKS[job.name]
        shape = self.network.tiny_shape if job.tiny else self.network.shape
        with torch.device(job.device):
            self.model = self.network.build(shape)
            self.inputs, self.targets = self.network.batch(shape)
        if "channels-last" in self.network.setting:
            layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
            self.model.to(memory_format=layout)
            self.inputs = self.inputs.to(memory_format=layout)
        self.optimizer = self.network.optimizer(self.model.parameters(), lr=1e-4)
        if job.mode == "compiled":
            self._compile()

    def unload(self) -> None:
        self.model = self.inputs = self.targets = self.optimizer = None
        gc.collect()
        torch.cuda.empty_cache()  # The other processes need the room.

    def _compile(self) -> None:
        """Inductor tunes its kernels by timing them. Forget what it found on a crowded GPU."""
        from torch._inductor import config, utils

        config.autotune_local_cache = False
        torch.compiler.reset()
        utils.clear_caches()  # Those on disk stay, so a second compilation is quick.
        self.model.compile()

    def _step(self) -> None:
        self.optimizer.zero_grad()
        is_mixed = self.network.setting != "float32"
        with torch.autocast(self.job.device, torch.bfloat16, enabled=is_mixed):
            loss = self.network.loss(self.model, self.inputs, self.targets)
        loss.backward()
        self.optimizer.step()

    def _wait(self, _: Any = None) -> None:
        if self.job.device == "cuda":
            torch.cuda.synchronize()

    def train(self) -> str:
        """Return a digest of the weights, the buffers and the last gradients after a few steps.

        A gradient's last bit seldom reaches a weight in so few steps, which is why they count too.
        """
        weights = list(self.model.parameters())
        first = [weight.detach().clone() for weight in weights]
        for _ in range(DIGESTED_STEPS):
            self._step()
        if not torch.cat([weight.detach().flatten() for weight in weights]).isfinite().all():
            raise ValueError("the weights are not finite")
        if all(map(torch.equal, first, weights)):
            raise ValueError("training left the weights as they were")
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        return _digest([*weights, *self.model.buffers(), *gradients])

    def refusal(self) -> str | None:
        """Try a step. Return the operator that deterministic mode refuses to run, if any."""
        try:
            self._step()
        except RuntimeError as error:
            name, found, _ = str(error).partition(" does not have a deterministic implementation")
            if not found:
                raise
            return name.split()[0]
        return None

    def time(self, steps: int) -> tuple[Timing, int | None]:
        """Return a step's time and peak bytes. A user waits for the host and the GPU alike."""
        if self.job.device == "cpu":
            return wall_time(self._step, self._wait, steps), None
        self._wait()
        torch.cuda.reset_peak_memory_stats()
        return wall_time(self._step, self._wait, steps), torch.cuda.max_memory_allocated()

    def audit(self) -> dict[str, Any]:
        """Return the operators in each of the audit's findings, or the error that stopped it."""
        try:
            with gridstride.torch.audit() as report:
                self._step()
            self._wait()
        except Exception:  # The model's timings are still worth having.
            return {"error": traceback.format_exc()}
        kinds = "replaced", "fell_back", "would_raise", "differs", "unseen"
        return {"text": str(report)} | {kind: sorted(getattr(report, kind)) for kind in kinds}

    def profile(self) -> dict[str, tuple[float, float]]:
        """Return each kernel's microseconds and calls in a step. On the CPU, each operator's."""
        is_gpu, activities = self.job.device == "cuda", torch.profiler.ProfilerActivity
        self.time(2)
        with torch.profiler.profile(
            activities=[activities.CUDA if is_gpu else activities.CPU]
        ) as p:
            self.time(PROFILED_STEPS)
        times = defaultdict(list)
        for event in p.events():
            if event.device_type.name.lower() == self.job.device and not event.is_user_annotation:
                own = event.time_range.elapsed_us() if is_gpu else event.self_cpu_time_total
                times[event.name].append(own)
        if not times:
            raise RuntimeError("PyTorch's profiler recorded no kernel")
        return {
            name: (sum(t) / PROFILED_STEPS, len(t) / PROFILED_STEPS) for name, t in times.items()
        }
