"""Brings `torch.compile` to the replaced kernels, where its own code is unrepeatable or slower.

A compilation has four stages, and each needs something else:

1. Dynamo keeps graphs in memory, and they must not outlast a switch: `caches.follow_switch`.
2. AOTAutograd takes a resizing apart before it finds the gradient: `resizing`.
3. The graph of both passes is rewritten, and then cut in two: `products`.
4. Inductor writes its own code for the rest: `inductor` and `scans`. It keeps that on disk:
   `caches.set_apart`.

Dynamo and Inductor load slowly, so each step waits until something else has imported them.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..._frameworks.torch import private
from .._imports import when_imported
from .._table import INSTALLERS, Installer
from . import caches, inductor, products, resizing, scans


class Step(NamedTuple):
    install: Installer
    loss: str  # what the user loses without it
    is_needed_by_rest: bool = False


_MAY_NOT_REPEAT = "Inductor keeps its own code, which may not repeat"
# For each module that a compilation loads.
_STEPS = {
    private.DYNAMO: (
        Step(caches.follow_switch, caches.WITHOUT_GUARD),
        Step(resizing.install, "compiled resizing keeps PyTorch's code"),
        Step(inductor.silence_shape_rules, "compiled unpooling raises in deterministic mode"),
    ),
    private.INDUCTOR: (
        Step(caches.set_apart, _MAY_NOT_REPEAT, is_needed_by_rest=True),
        Step(inductor.install, _MAY_NOT_REPEAT),
        Step(products.install, "a compiled graph network stores its messages"),
        Step(scans.install, "a long compiled scan, such as cumsum, may not repeat"),
    ),
}


def _run_steps(module: str, devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    """A step takes effect whole, or not at all."""
    for step in _STEPS[module]:
        try:
            with contextlib.ExitStack() as undo_step:
                step.install(devices, undo_step)
                undo.push(undo_step.pop_all())
        except private.MissingName as error:
            error.warn(step.loss)
            if step.is_needed_by_rest:
                return


def _install(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    later = undo.enter_context(contextlib.ExitStack())
    for module in _STEPS:
        when_imported(module, partial(_run_steps, module, tuple(devices), later), undo)


INSTALLERS.append(_install)
