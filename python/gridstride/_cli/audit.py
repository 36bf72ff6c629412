"""Audits an unchanged PyTorch script, up to the end of its first optimiser step."""

import argparse
import contextlib
import importlib.util
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

CLEAN, FINDINGS, NO_STEP, INCOMPLETE = range(4)
STATUSES = (
    f"The exit status is {CLEAN} if the step is clean, {FINDINGS} if there are findings, {NO_STEP} "
    f"if the script fails or never steps, and {INCOMPLETE} if there are no findings but a part of "
    "the step could not be checked."
)


class _Stepped(BaseException):
    """Ends the script. Like `SystemExit`, it passes through `except Exception`."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--deterministic",
        action="store_true",
        help="call gridstride.torch.make_deterministic() before the script",
    )
    # One list, since argparse would take a `--` that follows the script for its own.
    parser.add_argument(
        "script", nargs=argparse.PARSER, help="a Python file, and then its own arguments"
    )


@contextlib.contextmanager
def _as_main(command: Sequence[str]) -> Iterator[None]:
    """The arguments and the import path that `python script.py` would have.

    Afterwards the report goes to our own streams, wherever the script has sent its output.
    """
    before = sys.argv, sys.path[:], sys.stdout, sys.stderr
    sys.argv = list(command)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[:1] = [os.path.dirname(os.path.realpath(command[0]))]
    try:
        yield
    finally:
        sys.argv, sys.path[:], sys.stdout, sys.stderr = before


def _run_to_first_step(command: Sequence[str], report: Any) -> str | None:
    """Why there was no step, if there was none."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    has_stepped = False
    audited = os.getpid(), threading.get_ident()

    def stop(*_: Any) -> None:
        nonlocal has_stepped
        # Schedulers and checkpoints take steps that train nothing.
        if report.has_backward and (os.getpid(), threading.get_ident()) == audited:
            has_stepped = True
            raise _Stepped

    failure = "ended without an optimiser step that follows a backward pass on its main thread"
    with register_optimizer_step_post_hook(stop), _as_main(command):
        try:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
        except _Stepped:
            pass
        except SystemExit as exit:
            if exit.code:
                failure = f"exited with {exit.code!r} before an optimiser step"
        except Exception:
            traceback.print_exc()
            failure = "failed before an optimiser step"
    return None if has_stepped else f"{command[0]} {failure}"


def _complain(message: str) -> int:
    print(f"gridstride audit: {message}", file=sys.stderr)
    return NO_STEP


def main(options: argparse.Namespace) -> int:
    if not os.path.isfile(options.script[0]):
        return _complain(f"there is no file {options.script[0]}")
    if not importlib.util.find_spec("torch"):
        return _complain("it needs PyTorch, which is not installed")
    from .. import torch as drop_in

    if options.deterministic:
        try:
            drop_in.make_deterministic()
        except RuntimeError as error:
            return _complain(str(error))
    with drop_in.audit() as report:
        failure = _run_to_first_step(options.script, report)
    if not failure or not report.clean:  # "clean" would mislead, of a step that never came
        print(report)
    if failure:
        return _complain(failure)
    if report.has_findings:
        return FINDINGS
    return CLEAN if report.clean else INCOMPLETE
