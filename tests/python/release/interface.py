"""The names, signatures, operator schemas, flags and exception types that users rely on."""

import ast
import contextlib
import inspect
import io
import re
from pathlib import Path

import numpy as np
import torch

import gridstride as gs
import gridstride.distributed
import gridstride.torch
from gridstride._cli import main


def _parameters(function):
    """Each as `kind name`, or `kind name=default`."""
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    found = {
        f"{module.__name__}.{name}": _parameters(getattr(module, name))
        for module in (gs, gridstride.torch, gridstride.distributed)
        for name in module.__all__
    }
    # MindSpore is not installed beside PyTorch, so its cells are read from their source.
    for node in ast.parse(Path(gs.__file__).with_name("mindspore.py").read_text()).body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            (constructor,) = [n for n in node.body if getattr(n, "name", "") == "__init__"]
            names = [f"POSITIONAL_OR_KEYWORD {argument.arg}" for argument in constructor.args.args]
            for back, default in enumerate(reversed(constructor.args.defaults), 1):
                names[-back] += f"={ast.unparse(default)}"
            found[f"gridstride.mindspore.{node.name}"] = names
    return found


def schemas():
    names = sorted(n for n in torch._C._dispatch_get_all_op_names() if n.startswith("gridstride::"))
    return {n: str(getattr(torch.ops.gridstride, n.split("::")[1]).default._schema) for n in names}


def flags():
    found = {}
    for command in "check", "bench":
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([command, "--help"])
        found[command] = sorted(set(re.findall(r"--[a-z-]+", text.getvalue())))
    return found


def _replaced(call):
    def run():
        with gridstride.torch.enabled("cpu"):
            call()

    return run


_X, _IMAGE, _T = np.ones(4), np.ones((1, 1, 4, 4)), torch.ones(4)
_FAR = torch.tensor([9])

MISTAKES = {
    "mixed types": lambda: gs.add(_X, _X.astype(np.float32)),
    "mixed frameworks": lambda: gs.add(_X, _T),
    "an unsupported type": lambda: gs.copy(_X.astype(np.complex64)),
    "an unsupported tensor type": lambda: gs.copy(_T.to(torch.complex64)),
    "a float beside integers": lambda: gs.add(np.ones(2, np.int32), 0.5),
    "a sparse tensor": lambda: gs.sum(_T.to_sparse()),
    "shapes that do not broadcast": lambda: gs.add(_X, _X[:3]),
    "nine axes": lambda: gs.copy(np.ones((1,) * 9)),
    "an overlap": lambda: gs.add(_X[1:], 1, out=_X[:-1]),
    "a read-only out": lambda: gs.fill(np.broadcast_to(_X, (4,)), 1),
    "a negated out": lambda: gs.fill(torch._neg_view(_T), 1),
    "swapped bytes": lambda: gs.sum(_X.astype(">f8")),
    "out with a gradient": lambda: gs.add(_T.clone().requires_grad_(), 1, out=_T.clone()),
    "no memory": lambda: gs.copy(np.broadcast_to(_X, (2**50, 4))),
    "no memory for a tensor": lambda: gs.copy(_T.expand(2**50, 4)),
    "an axis out of range": lambda: gs.sum(_X, 1),
    "a repeated axis": lambda: gs.sum(_IMAGE, (0, 0)),
    "vectors of two lengths": lambda: gs.dot(_X, _X[:3]),
    "a divisor of 0": lambda: gs.divmod([1], 0),
    "a position outside the shape": lambda: gs.unravel_index([6], (2, 3)),
    "an index past its axis": lambda: gs.index_add(_X, 0, [4], [1.0]),
    "a negative index": lambda: gs.scatter_add(_X, 0, [-1], [1.0]),
    "an index into nothing": lambda: gs.index_add(_X[:0], 0, [0], [1.0]),
    "a float index": lambda: gs.index_add(_X, 0, [0.5], [1.0]),
    "a kernel that does not fit": lambda: gs.max_pool2d(_IMAGE, 5),
    "a mean of integers": lambda: gs.avg_pool2d(_IMAGE.astype(np.int32), 2),
    "a bad sample": lambda: gs.fractional_max_pool2d(_IMAGE, 2, 2, random_samples=[[[2.0, 0]]]),
    "an index outside the plane": lambda: gs.max_unpool1d([[1.0]], [[2]], 2),
    "a size and a scale factor": lambda: gs.interpolate(_IMAGE, 2, 2),
    "a reflection that is too wide": lambda: gs.pad(_IMAGE, (4, 0), "reflect"),
    "an open partial sum": lambda: gridstride.distributed.round_sum(np.arange(280), float),
    "no group": lambda: gridstride.distributed.sum(_X),
    "no threads": lambda: gs.set_num_threads(0),
    "an unknown device": lambda: gridstride.torch.enable("tpu"),
    "converting a function": lambda: gridstride.torch.convert(gs.add),
    "enable: index_add": _replaced(lambda: _T.index_add(0, _FAR, _T[:1])),
    "enable: scatter_add": _replaced(lambda: _T.scatter_add(0, _FAR, _T[:1])),
    "enable: index_put": _replaced(lambda: _T.index_put((_FAR,), _T[:1], accumulate=True)),
    "enable: a bad shape": _replaced(lambda: _T.index_add(0, _FAR, _T)),
}


def caught_by(mistake):
    """The public classes that catch what the call raises."""
    try:
        MISTAKES[mistake]()
    except Exception as error:
        classes = [c for c in type(error).__mro__ if issubclass(c, Exception)]
        public = [c for c in classes if "._" not in f"{c.__module__}.{c.__name__}"]
        return sorted(f"{c.__module__}.{c.__name__}" for c in public if c is not Exception)
    return []
