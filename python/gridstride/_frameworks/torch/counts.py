"""Counts the calls that the drop-in serves or hands back, and the native operators that run."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ... import _native


@dataclass(eq=False)
class CallCounts:
    # Calls of PyTorch's operators, by names such as "index_add_" or "scatter_add.out".
    served: Counter[str] = field(default_factory=Counter)
    handed_back: Counter[str] = field(default_factory=Counter)
    # Those of the calls handed back that went to a kernel which may not repeat.
    unrepeatable: Counter[str] = field(default_factory=Counter)
    # Why the first unrepeatable call of each was handed back, or else the first call.
    reasons: dict[str, str] = field(default_factory=dict)
    # Native operators, whether the drop-in, a converted module or the user called them.
    launched: Counter[str] = field(default_factory=Counter)
    # Told the name and the reason of each unrepeatable call, on the thread that makes it.
    on_unrepeatable: Callable[[str, str], None] | None = None


# Nothing is counted while this is empty, so an ordinary call pays only for the test.
ACTIVE: list[CallCounts] = []
_lock = threading.Lock()


class _Thread(threading.local):
    is_paused = False


_thread = _Thread()


def _listening() -> list[CallCounts]:
    return [] if _thread.is_paused else ACTIVE


def count_launched(name: str) -> None:
    with _lock:
        for counts in _listening():
            counts.launched[name] += 1


def count_served(name: str) -> None:
    with _lock:
        for counts in _listening():
            counts.served[name] += 1


def count_handed_back(name: str, reason: str, repeats: bool) -> None:
    with _lock:
        for counts in _listening():
            counts.handed_back[name] += 1
            counts.reasons.setdefault(name, reason)
            if not repeats:
                if name not in counts.unrepeatable:
                    counts.reasons[name] = reason
                counts.unrepeatable[name] += 1
                if counts.on_unrepeatable:
                    counts.on_unrepeatable(name, reason)


@contextlib.contextmanager
def count_calls() -> Iterator[CallCounts]:
    """Counts the calls of every thread, since autograd runs a GPU's backward pass on its own."""
    counts = CallCounts()
    with _lock:
        ACTIVE.append(counts)
        _native.pause_replays(True)  # which Python would not see
    try:
        yield counts
    finally:
        with _lock:
            ACTIVE.remove(counts)
            _native.pause_replays(bool(ACTIVE))


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leaves out this thread's calls, such as those that an audit repeats."""
    was_paused, _thread.is_paused = _thread.is_paused, True
    try:
        yield
    finally:
        _thread.is_paused = was_paused
