"""One rank's share of a sum, and the partial sums that stand for it."""

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._core.arguments import DTYPES, FLOAT_DTYPES, dtype_name, unsupported_dtype
from .._core.framework import Framework
from .._core.primitive import PRIMITIVES, Array, Parameter, Spec
from .._dispatch import admit
from .._ops.reduce import SUM, result_dtype

# In the order of the C++ enumeration.
STATISTICS = ("sum", "mean", "norm")


def _as_list(where: str, name: str, value: Any) -> list[Any]:
    """A list of numbers is one array, as it is for every other operator."""
    if not isinstance(value, list | tuple):
        return [value]
    if not value:
        raise ValueError(
            f"{where}: expected {name} to hold an array, which sets the result's type and device; "
            "pass an empty array"
        )
    return list(value) if hasattr(value[0], "shape") else [value]


def refuse_tracers(where: str, framework: Framework) -> None:
    if framework.takes_only_primitives():
        raise RuntimeError(
            f"{where}: a tracer cannot record it, nor a transform; call it outside the traced code"
        )


class Shards:
    """`factors` holds two entries for each array: the second is None where there is no product."""

    def __init__(self, where: str, arguments: dict[str, Any]) -> None:
        self.where, self.name = where, next(iter(arguments))
        self.statistic = where if where in STATISTICS else "sum"
        lists = [_as_list(where, name, value) for name, value in arguments.items()]
        if len(lists[0]) != len(lists[-1]):
            raise ValueError(
                f"{where}: expected as many arrays in b as in a, {len(lists[0])}, "
                f"got {len(lists[-1])}"
            )
        self.factors: list[Array] = []
        parameters = [Parameter(name) for name in arguments]
        for values in zip(*lists, strict=True):
            framework, arrays = admit(where, parameters, values)
            self._append(framework, arrays)
        refuse_tracers(where, self.framework)

    def _append(self, framework: Framework, arrays: Sequence[Array]) -> None:
        where, a, b = self.where, arrays[0], arrays[-1]
        if not self.factors:
            self.framework, self.first = framework, a
            self._dtypes = {a.dtype: self._own_result(a)}
        elif framework is not self.framework:
            raise TypeError(f"{where}: expected {self.name} to hold arrays of one kind")
        elif a.dtype not in self._dtypes:
            self._dtypes[a.dtype] = self._own_result(a)
            if len({name in FLOAT_DTYPES for name in self._dtypes.values()}) > 1:
                raise TypeError(
                    f"{where}: expected {self.name} to hold floats or integers, not both"
                )
        if a.dtype != b.dtype:
            raise TypeError(
                f"{where}: expected b to be {dtype_name(a.dtype)} like a, got {dtype_name(b.dtype)}"
            )
        if a.shape != b.shape:
            raise ValueError(
                f"{where}: expected b to have a's shape, {tuple(a.shape)}, got {tuple(b.shape)}"
            )
        devices = [x.device for x in (a, b, self.first) if hasattr(x, "device")]  # or it is traced
        if any(device != devices[0] for device in devices):
            raise ValueError(f"{where}: expected all arrays on one device, {devices[-1]}")
        self.factors += a, b if len(arrays) > 1 or where == "norm" else None

    def _own_result(self, array: Array) -> str:
        if dtype_name(array.dtype) not in DTYPES:
            raise unsupported_dtype(self.where, self.name, array.dtype)
        return result_dtype(array, None)

    def result_dtype(self, dtype: Any) -> str:
        if dtype is None and len(set(self._dtypes.values())) > 1:
            raise TypeError(f"{self.where}: expected a dtype, since the arrays' types differ")
        if self.statistic != "sum" and dtype_name(self.first.dtype) not in FLOAT_DTYPES:
            raise TypeError(  # a partial sum of integers wraps
                f"{self.where}: expected {self.name} to have a float type, "
                f"got {dtype_name(self.first.dtype)}; convert it"
            )
        # The local operator's checks refuse a type now, before this rank has sent anything.
        chosen, local = result_dtype(self.first, dtype), PRIMITIVES[self.where]
        examples = {_native.Kind.axes: (), _native.Kind.flag: False, _native.Kind.dtype: chosen}
        attributes = tuple(examples[parameter.kind] for parameter in local.operator.attributes)
        local.infer([Spec((1,), self.first.dtype)] * len(local.inputs), attributes)
        return chosen

    def need_gradient(self) -> bool:
        return self.framework.differentiates(self.factors)

    def partial(self, *, bounds_for: str | None = None, only_if: Array = None) -> Array:
        """It is exact, or bounds for a result of that type. See `refine_sum` for `only_if`."""
        framework, count, words = self.framework, len(self.factors) // 2, _native.partial_sum_words
        rows = framework.empty(self.first, (count, words) if count > 1 else (words,), "int64")
        operator = _native.operators["partial_sums"]
        (rows,) = framework.run(operator, (only_if, *self.factors), (rows,), (bounds_for,))
        return rows if count == 1 else framework.evaluate(SUM, (rows,), ((0,), False, "int64"))


def round_partial(framework: Framework, partial: Array, dtype: str, statistic: str) -> Array:
    operator, attributes = _native.operators["round_sum"], (STATISTICS.index(statistic), dtype)
    operator.infer(dtype_name, (partial,), attributes)  # so that a bad type is never allocated
    return framework.run(operator, (partial,), (framework.empty(partial, (), dtype),), attributes)[
        0
    ]
