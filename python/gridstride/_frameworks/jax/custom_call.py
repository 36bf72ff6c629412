"""One JAX primitive for every operator, which XLA runs through the handler in adapters/xla.cpp."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import mlir

from ... import _native
from ..._core.primitive import Array, Spec
from ..numpy import numpy_dtype
from . import meshes

_TARGET = "gridstride"
_DEFAULT_STREAM = 1  # as DLPack names it

jax.ffi.register_ffi_target(_TARGET, _native.xla_cpu_handler, platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _native.xla_cuda_handler, platform="CUDA")

# Each of the handler's codes, as it stands in an error's text, and the class that it stands for.
_ERRORS = {
    "OUT_OF_RANGE": IndexError,
    "INVALID_ARGUMENT": ValueError,
    "RESOURCE_EXHAUSTED": MemoryError,
}

# It stands in a call's inputs for each array, since those are the JAX primitive's operands.
ARRAY = ...


class Call:
    """All of a call but its arrays. JAX reuses a compiled program for an equal one."""

    def __init__(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Spec],
        attributes: tuple[Any, ...],
    ) -> None:
        self.operator, self.outputs, self.attributes = operator, outputs, attributes
        self.inputs = [ARRAY if hasattr(value, "shape") else value for value in inputs]
        # Text, since 0.0 == -0.0 and 1 == 1.0, but no NaN equals another.
        self._key = repr((operator.name, self.inputs, attributes, outputs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.operator.name}{self.attributes}"

    def spread(self, operands: Sequence[Any], others: Sequence[Any] | None = None) -> list[Any]:
        """One value for each input: the next operand, or else that of `others` or of this call."""
        rest = iter(operands)
        pairs = zip(self.inputs, others or self.inputs, strict=True)
        return [next(rest) if own is ARRAY else other for own, other in pairs]


CALL = JaxPrimitive("gridstride")
CALL.multiple_results = True


def bind(call: Call, *operands: Array) -> Sequence[Array]:
    results: Sequence[Array] = CALL.bind(*meshes.placed_alike(operands), call=call)
    return results


@CALL.def_abstract_eval  # type: ignore[untyped-decorator]
def _types(*operands: Any, call: Call) -> list[Any]:
    return [meshes.type_beside(operands, own.shape, numpy_dtype(own.dtype)) for own in call.outputs]


def _encoded(value: Any) -> Any:
    """An attribute in the types that the handler reads."""
    if isinstance(value, str):
        return value
    if hasattr(value, "_asdict"):
        return {name: _encoded(own) for name, own in value._asdict().items() if own is not None}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return np.int64(value)
    return np.float64(value) if isinstance(value, int | float) else np.array(value, np.int64)


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    operator = call.operator
    kinds = "".join("t" if x is ARRAY else "-" if x is None else "s" for x in call.inputs)
    attributes: dict[str, Any] = {"operator": operator.name, "inputs": kinds}
    for tensor, value in zip(operator.inputs, call.inputs, strict=False):
        if value is not None and value is not ARRAY:
            attributes[tensor.name] = _encoded(value)
    for parameter, value in zip(operator.attributes, call.attributes, strict=False):
        if value is not None:
            is_real = parameter.kind is _native.Kind.reals
            attributes[parameter.name] = np.array(value, float) if is_real else _encoded(value)
    # A scatter changes few elements, so it works in place. XLA copies an input that lives on.
    aliases = {0: 0} if operator.outputs[0].aliases == ("input",) else {}
    lowering = jax.ffi.ffi_lowering(_TARGET, operand_output_aliases=aliases)
    return lowering(context, *operands, **attributes)


for _platform in "cpu", "cuda":
    mlir.register_lowering(CALL, _lower, platform=_platform)

_compiled = jax.jit(bind, static_argnums=0)


@contextlib.contextmanager
def _own_error_classes() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:  # which one depends on the path through JAX
        if found := re.search(f"({'|'.join(_ERRORS)}): (.*)", str(error), re.DOTALL):
            raise _ERRORS[found[1]](found[2]) from None
        if "Out of memory" in str(error):
            raise MemoryError(*error.args) from None
        raise


@CALL.def_impl  # type: ignore[untyped-decorator]
def _run_eagerly(*operands: Array, call: Call) -> Sequence[Array]:
    """Results go to the operands' device, whatever mesh or default device is set."""
    devices = {d for x in operands if isinstance(x, jax.Array) for d in x.devices()}
    with contextlib.ExitStack() as scope:
        enter = scope.enter_context
        enter(_own_error_classes()), enter(jax.enable_x64(True)), enter(jax.disable_jit(False))
        enter(jax.debug_nans(False)), enter(jax.debug_infs(False))  # or JAX would come back here
        if len(devices) == 1:
            enter(jax.default_device(*devices))
            if not jax.sharding.get_abstract_mesh().empty:
                enter(jax.set_mesh(meshes.NO_MESH))
        results: Sequence[Array] = _compiled(call, *operands)
        # XLA runs the handler on another thread, and leaves its error in the results. To raise that
        # now, wait until the CPU has finished, or until a GPU's kernels have been queued.
        if next(iter(results[0].devices())).platform == "cpu":
            jax.block_until_ready(results)
        else:
            results[0].addressable_data(0).__dlpack__(stream=_DEFAULT_STREAM)
    checks = (
        (jax.config.jax_debug_nans, np.isnan, "nan"),
        (jax.config.jax_debug_infs, np.isinf, "inf"),
    )
    for is_on, finds, kind in checks:
        if is_on and finds(np.asarray(results[0])).any():
            raise FloatingPointError(
                f"invalid value ({kind}) encountered in gridstride's {call.operator.name}"
            )
    return results
