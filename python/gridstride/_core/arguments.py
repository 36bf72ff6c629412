"""The arguments that are not arrays: numbers, axes and element types."""

import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

DTYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
FLOAT_DTYPES = DTYPES[:4]
# Sums and means also read these.
UNSIGNED_DTYPES = ("uint8", "uint16", "uint32", "uint64")
SUMMED_DTYPES = (*DTYPES, "bool", "int8", "int16", *UNSIGNED_DTYPES)

MAX_RANK = 8


def synonyms(**names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Lets a function take each keyword in the place of the parameter that it names."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        parameters = signature.parameters
        positional = [p.name for p in parameters.values() if p.kind is not p.KEYWORD_ONLY]

        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            for synonym in names.keys() & options.keys() if options else ():
                name, value = names[synonym], options.pop(synonym)
                if name in options or name in positional[: len(arguments)]:
                    raise TypeError(
                        f"{function.__name__}: expected {name} or {synonym}, which mean the same, "
                        "got both"
                    )
                options[name] = value
            return function(*arguments, **options)

        added = [
            parameters[name].replace(name=synonym, kind=inspect.Parameter.KEYWORD_ONLY, default=...)
            for synonym, name in names.items()
        ]
        vars(wrapper)["__signature__"] = signature.replace(
            parameters=[*parameters.values(), *added]
        )
        return wrapper

    return decorate


def is_symbolic(value: object) -> bool:
    """Whether PyTorch's tracer has put it in the place of a number that varies between calls."""
    return type(value).__name__ in ("SymInt", "SymFloat")


def is_number(value: object) -> bool:
    if type(value) is float or type(value) is int:
        return True
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
    return isinstance(value, numbers.Real) or is_symbolic(value)


def number(where: str, name: str, value: Any) -> int | float:
    """A Python or NumPy number as a plain one. A device array is refused: reading it would wait."""
    if type(value) is float or type(value) is int:
        return value
    if is_symbolic(value):
        return cast(float, value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not is_number(value):
        raise TypeError(f"{where}: expected {name} to be a real number, got {type(value).__name__}")
    return int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)


def integer(where: str, name: str, value: Any) -> int:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if type(value).__name__ == "SymInt":
        return cast(int, value)
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{where}: expected {name} to be an integer, got {value!r}") from None
    if not -(2**63) <= result < 2**63:
        raise ValueError(f"{where}: expected {name} to fit in int64, got {result}")
    return result


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def integers(where: str, name: str, value: Any) -> tuple[int, ...]:
    """One integer, or any sequence of them."""
    return tuple(
        [integer(where, name, item) for item in (value if is_sequence(value) else [value])]
    )


def reals(where: str, name: str, values: Sequence[Any]) -> tuple[float, ...]:
    """They do not stay symbolic, since PyTorch's operators take no list of symbolic floats."""
    try:
        return tuple([float(number(where, name, value)) for value in values])
    except OverflowError:
        raise ValueError(f"{where}: expected {name} to fit in float64") from None


def choice(where: str, name: str, value: Any) -> str:
    """The native operator checks that it is one of the names."""
    if not isinstance(value, str):
        raise TypeError(f"{where}: expected {name} to be a string, got {value!r}")
    return value


def axis(where: str, name: str, value: Any) -> int:
    """Unlike any other integer, it does not stay symbolic."""
    return operator.index(integer(where, name, value))


@functools.lru_cache(maxsize=256, typed=True)
def dtype_name(dtype: Any) -> str:
    """The name of any framework's element type."""
    text = str(dtype).removeprefix("torch.")
    if text in DTYPES:
        return DTYPES[DTYPES.index(text)]  # the very object that the native module compares with
    try:
        return str(np.dtype(dtype))
    except TypeError:
        return text


def unsupported_dtype(where: str, name: str, dtype: Any) -> TypeError:
    return TypeError(
        f"{where}: expected {name} to be {', '.join(DTYPES[:-1])} or {DTYPES[-1]}, "
        f"got {dtype_name(dtype)}; convert it"
    )
