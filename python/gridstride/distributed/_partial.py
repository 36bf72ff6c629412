"""One rank's share of a sum, and the partial sums that stand for it."""

from typing import Any

from .. import _native
from .._arguments import DTYPES, FLOAT_DTYPES, dtype_name
from .._frameworks import Array, Framework, admit
from .._frameworks.numpy import NUMPY
from .._reduce import result_dtype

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
    if framework.is_capturing_graph():
        raise RuntimeError(f"{where}: a tracer cannot record it; call it outside the traced code")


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
        for values in zip(*lists, strict=True):
            framework, arrays = admit(where, dict(zip(arguments, values, strict=True)))
            self._append(framework, arrays)
        refuse_tracers(where, self.framework)

    def _append(self, framework: Framework, arrays: list[Array]) -> None:
        where, a, b = self.where, arrays[0], arrays[-1]
        if not self.factors:
            self.framework, self.first = framework, a
            self._dtypes = {a.dtype: result_dtype(where, self.name, a, None)}
        elif framework is not self.framework:
            raise TypeError(f"{where}: expected {self.name} to hold arrays of one kind")
        elif a.dtype not in self._dtypes:
            self._dtypes[a.dtype] = result_dtype(where, self.name, a, None)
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
        if framework is not NUMPY and not a.device == b.device == self.first.device:
            raise ValueError(f"{where}: expected all arrays on one device, {self.first.device}")
        self.factors += a, b if len(arrays) > 1 or where == "norm" else None

    def result_dtype(self, dtype: Any) -> str:
        if dtype is None and len(set(self._dtypes.values())) > 1:
            raise TypeError(f"{self.where}: expected a dtype, since the arrays' types differ")
        return result_dtype(self.where, self.name, self.first, dtype, self.statistic == "sum")

    def need_gradient(self) -> bool:
        return self.framework.differentiates(self.factors)

    def partial(self, *, bounds_for: str | None = None, only_if: Array = None) -> Array:
        """It is exact, or bounds for a result of that type. See `refine_sum` for `only_if`."""
        framework, count, words = self.framework, len(self.factors) // 2, _native.partial_sum_words
        code = None if bounds_for is None else DTYPES.index(bounds_for)
        rows = framework.empty(self.first, (count, words) if count > 1 else (words,), "int64")
        (rows,) = framework.run(_native.partial_sums, (only_if, *self.factors), (rows,), code)
        if count == 1:
            return rows
        total = framework.empty(self.first, (words,), "int64")
        return framework.run(_native.sum, (rows,), (total,), (0,))[0]


def round_partial(framework: Framework, partial: Array, dtype: str, statistic: str) -> Array:
    out = framework.empty(partial, (), dtype)
    return framework.run(_native.round_sum, (partial,), (out,), STATISTICS.index(statistic))[0]
