"""Settings that the Python tests and the examples in docstrings and docs share."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import hypothesis
import numpy as np
import pytest

import gridstride

# `make test-mindspore` runs their examples, in an environment that has MindSpore.
collect_ignore = ["docs/mindspore.md", "python/gridstride/mindspore.py"]
# Its examples run where they come from, in the docstrings.
collect_ignore += ["docs/python-reference.md"]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # three frameworks share the GPU
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # for `shard_map`

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace: dict[str, Any]) -> None:
    doctest_namespace.update(gs=gridstride, np=np)


@pytest.fixture(autouse=True)
def _default_switches() -> Iterator[None]:
    """`make_deterministic` holds for the whole process, so a test that calls it is undone."""
    if backends := sys.modules.get("torch.backends"):
        # Importing PyTorch's test helpers forbids any later change to cuDNN's switches.
        backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
    yield
    torch = sys.modules.get("torch")
    if torch and torch.backends.cudnn.deterministic:
        sys.modules["gridstride.torch"].disable()
        torch.use_deterministic_algorithms(False)
        torch.utils.deterministic.fill_uninitialized_memory = True
        torch.backends.cudnn.deterministic = False
