"""The dispatch mode that examines each operator, and writes what it finds into the report."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ..._core.primitive import Array
from ..._frameworks.torch import private, private_audit
from ..._frameworks.torch.framework import handles_operators
from . import bits, cures, unseen
from .operators import Facts, facts_of, has_private_dropout, leaves, tensors_in
from .report import Finding, Report
from .sources import current_source
from .trials import Trial, alert_in, deterministic_mode, is_raising_mode, unnoticed

# Atomics may add in the same order twice. More reruns catch more of them, and cost time but no
# memory. So an operator's first calls from each line, at each shape, get many, and the rest one.
_THOROUGH_CALLS = 2
_THOROUGH_RERUNS = 4


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _has_other_ranks() -> bool:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return bool(is_running and distributed.get_world_size() > 1)


def _can_differ(facts: Facts, tensors: Sequence[Array]) -> bool:
    if any(tensor.is_meta for tensor in tensors) or private_audit.has_fake_mode():
        return False
    if facts.is_pointwise:  # a sum of sparse tensors scatters
        return any(tensor.layout is not torch.strided for tensor in tensors)
    return bool(tensors) or facts.is_custom


class Watcher(private_audit.DispatchMode):
    """Autograd hands it on to its own threads, so they share one."""

    supports_higher_order_operators = True

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
        self._process = os.getpid()
        self._calls: Counter[Any] = Counter()
        # Deterministic mode and the generators belong to the process, and a trial changes them.
        self._trial_lock = threading.RLock()
        self._report_lock = threading.Lock()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or `torch.compile` would run the model eagerly, to other bits."""
        return True

    def note(self, table: dict[str, Finding], name: str, reason: str, cure: str | None) -> None:
        source = current_source()
        with self._report_lock:
            finding = table.setdefault(name, Finding(reason, cure))
            finding.calls += 1
            if source not in finding.sources:
                finding.sources.append(source)

    def note_hand_back(self, name: str, reason: str) -> None:
        self.note(self.report.fell_back, name, reason, cures.FOR_A_HAND_BACK)

    def note_unseen(self, name: str, gap: unseen.Gap) -> None:
        self.note(self.report.unseen, name, *gap)

    def __torch_dispatch__(
        self,
        operator: Any,
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        self.report.has_backward |= private_audit.current_node() is not None
        if not private_audit.is_overload(operator):
            self.note_unseen(operator.name(), unseen.HIGHER_ORDER)
            return operator(*arguments, **options)
        if private_audit.has_fake_mode() or private.has_proxy_mode():
            return operator(*arguments, **options)
        if any(map(handles_operators, types)):
            return NotImplemented  # the subclass goes first, and we see the operators that it calls
        with private_audit.as_without_a_mode(operator):
            return self.examine(operator, arguments, options)

    def examine(self, operator: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """Runs the call, and returns its results."""
        facts = facts_of(operator)
        values = [*arguments, *options.values()]
        tensors = tensors_in(values)
        is_ours = os.getpid() == self._process  # a data loader's workers inherit the mode
        if not (is_ours and facts.is_worth_rerunning and _can_differ(facts, tensors)):
            return operator(*arguments, **options)
        if gap := self._obstacle(facts, values):
            self.note_unseen("CUDA graph" if gap is unseen.CUDA_GRAPH else facts.name, gap)
            return operator(*arguments, **options)
        if "convolution" in facts.name and unseen.is_cudnn_benchmarking(tensors):
            self.note_unseen("cuDNN's benchmark mode", unseen.CUDNN_BENCHMARK)

        with self._trial_lock:
            try:
                trial = Trial(operator, facts, arguments, options)
            except (RuntimeError, ValueError) as error:
                self.note_unseen(facts.name, unseen.failed_rerun(error))
                return operator(*arguments, **options)
            returned, alert = trial.run()
            if alert:
                self._note_alert(facts.name, alert, tensors)
            try:
                with unnoticed():
                    self._repeat(trial, returned, tensors, has_raised=bool(alert))
            except Exception as error:  # the step's own call worked, so the step must go on
                self.note_unseen(facts.name, unseen.failed_rerun(error))
            return returned

    def _obstacle(self, facts: Facts, values: Sequence[Any]) -> unseen.Gap | None:
        if _is_capturing():
            return unseen.CUDA_GRAPH
        if any(isinstance(value, torch.ScriptObject) for value in leaves(values)):
            return unseen.OPAQUE_ARGUMENT
        return unseen.MAY_COMMUNICATE if facts.is_custom and _has_other_ranks() else None

    def _note_alert(self, name: str, alert: str, tensors: Sequence[Array]) -> None:
        self.note(self.report.would_raise, name, alert, cures.cure_for(name, tensors))

    def _repeat(
        self, trial: Trial, returned: Any, tensors: Sequence[Array], has_raised: bool
    ) -> None:
        facts = trial.facts
        # 1. Leave random operators alone. A custom one may do more than draw, so it draws again.
        if facts.is_custom:
            if facts.is_tagged_random and not trial.random_start.has_moved():
                return
        elif trial.random_start.has_moved() or has_private_dropout(trial.named):
            return

        # 2. Try it in deterministic mode, unless the step's own call has.
        refusal = None if is_raising_mode() else _error_in_mode(trial)

        # 3. Run it again as the step's own call ran, and compare.
        outcome = facts.outcome(trial.named, returned)
        with contextlib.ExitStack() as settings:
            if has_raised:
                settings.enter_context(deterministic_mode(warn_only=True, fills=False))
            difference = self._difference(trial, outcome, self._rerun_count(facts, tensors))
        self.report.compared += 1
        if refusal:  # only now, since a call that fails in either mode is no finding
            self._note_alert(facts.name, refusal, tensors)
        if difference:
            would_raise = has_raised or refusal
            is_first = facts.name not in self.report.differs
            repeats_in_mode = is_first and not would_raise and _repeats_in_mode(trial)
            cure = cures.cure_for(facts.name, tensors, repeats_in_mode)
            self.note(self.report.differs, facts.name, difference, cure)

    def _rerun_count(self, facts: Facts, tensors: Sequence[Array]) -> int:
        source = current_source()
        key = facts.name, source, *(None if x.is_nested else x.shape for x in tensors)
        self._calls[key] += 1
        return _THOROUGH_RERUNS if self._calls[key] <= _THOROUGH_CALLS else 1

    def _difference(self, trial: Trial, outcome: list[Any], reruns: int) -> str:
        filled: list[Any] = []
        for _ in range(reruns):
            again = trial.rerun()
            difference = bits.difference(outcome, again, filled)
            if difference and not filled:  # it may lie in memory that the kernel never writes
                with (
                    contextlib.suppress(RuntimeError),
                    deterministic_mode(warn_only=True, fills=True),
                ):
                    filled = trial.rerun()
                difference = bits.difference(outcome, again, filled)
            if difference:
                return difference
            del again
        return ""


def _error_in_mode(trial: Trial) -> str | None:
    try:
        with deterministic_mode(warn_only=False, fills=False):
            trial.rerun()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        return alert_in(error) or str(error).partition("\n")[0] or type(error).__name__
    return None


def _repeats_in_mode(trial: Trial) -> bool:
    if is_raising_mode():
        return False
    with deterministic_mode(warn_only=False, fills=True):
        first = trial.rerun()
        return not any(bits.difference(first, trial.rerun()) for _ in range(_THOROUGH_RERUNS))
