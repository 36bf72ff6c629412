"""Finds what does not repeat in one training step.

A dispatch mode (`watcher`) sees each operator on its way to a kernel. It runs the call as the step
asked, then again on the same inputs, and compares the bits. `operators` says which calls and
results that makes sense for, `copies` keeps the reruns away from the step's tensors, and `routes`
keeps the mode from changing what the step computes.
"""

import contextlib
import threading
from collections.abc import Iterator

from ..._frameworks.torch.counts import count_calls
from . import routes, sources, unseen
from .report import Report
from .watcher import Watcher

_running = threading.Lock()


@contextlib.contextmanager
def audit() -> Iterator[Report]:
    """A context manager that finds what does not repeat in a block, such as one training step.

    It yields a `Report`, which is complete when the block ends; `print` it to read the findings.
    The block computes what it would have computed anyway, but more slowly, since each operator runs
    several times. A clean audit is evidence that the step repeats, not proof. Only one audit can
    run in a process at a time.

    >>> import torch, gridstride.torch
    >>> x = torch.ones(1, 4, requires_grad=True)
    >>> with gridstride.torch.enabled(devices=("cpu",)), gridstride.torch.audit() as report:
    ...     torch.nn.AvgPool1d(2)(x).sum().backward()
    >>> report.replaced
    {'avg_pool2d': 1, 'avg_pool2d_backward': 1}
    >>> report.clean
    True
    """
    if not _running.acquire(blocking=False):
        raise RuntimeError("audit: another audit is running in this process; end it first")
    with contextlib.ExitStack() as undo:
        undo.callback(_running.release)
        report = Report()
        watcher = Watcher(report)
        counts = undo.enter_context(count_calls())
        counts.on_unrepeatable = watcher.note_hand_back
        undo.callback(lambda: report.replaced.update(counts.served))
        undo.callback(lambda: report.launched.update(counts.launched))
        undo.enter_context(sources.recording_forward_calls())
        routes.keep(watcher, undo)
        unseen.watch(watcher, undo)
        undo.enter_context(watcher)
        yield report
