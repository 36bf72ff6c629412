"""PyTorch's pooling modules, with gridstride's functions in their `forward`."""

from typing import Any, TypeVar

import torch

from .._core.arguments import DTYPES, FLOAT_DTYPES
from .._core.primitive import Array
from .._core.public import FUNCTIONS

Model = TypeVar("Model", bound=torch.nn.Module)

_STRIDED = "kernel_size", "stride", "padding"
_FRACTIONAL = "kernel_size", "output_size", "output_ratio", "return_indices"

# For each module: our function, and the attributes that are its arguments after the tensors.
_FAMILIES = {
    "MaxPool": ("max_pool", (*_STRIDED, "dilation", "ceil_mode", "return_indices")),
    "AvgPool": ("avg_pool", (*_STRIDED, "ceil_mode", "count_include_pad", "divisor_override")),
    "AdaptiveMaxPool": ("adaptive_max_pool", ("output_size", "return_indices")),
    "AdaptiveAvgPool": ("adaptive_avg_pool", ("output_size",)),
    "FractionalMaxPool": ("fractional_max_pool", _FRACTIONAL),
    "MaxUnpool": ("max_unpool", _STRIDED),
}


def _pool(function: str, input: Array, samples: Array, **options: Any) -> Any:
    if function.endswith("1d"):  # PyTorch has no channels-last here, so models count on row-major
        input = input.contiguous()
    if samples is not None:
        batched = input.ndim == samples.shape[-1] + 2
        options["random_samples"] = samples[: input.shape[0] if batched else 1]
    return FUNCTIONS[function](input, **options)


class Converted(torch.nn.Module):
    """Comes before PyTorch's class among the bases, and leaves to it the inputs that we lack."""

    _function: str
    _rank: int
    _attributes: tuple[str, ...]
    _dtypes: tuple[torch.dtype, ...]

    def _mark(self) -> None:
        # PyTorch 2.11 reuses an earlier compilation unless some attribute has changed.
        self._converted = True
        # By this attribute torch.fx knows the modules that it must not look inside. The class keeps
        # its own, which pickles hold.
        self.__module__ = "torch.nn"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark()

    def __repr__(self) -> str:
        return f"gridstride.{super().__repr__()}"

    def forward(self, input: Array, *arguments: Any, **options: Any) -> Any:
        is_proxy = isinstance(input, torch.fx.Proxy)  # a tracer has looked inside all the same
        if not is_proxy and not (
            isinstance(input, torch.Tensor)
            and input.dtype in self._dtypes
            and input.device.type in ("cuda", "cpu")
            and input.layout is torch.strided
            and not input.is_nested
            and input.ndim - self._rank in (1, 2)
            and not torch.jit.is_tracing()
            and not (torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export())
        ):
            return super().forward(input, *arguments, **options)
        # Unpooling's own arguments are its indices and, optionally, its output size.
        options.update(zip(("indices", "output_size"), arguments, strict=False))
        options.update({name: getattr(self, name) for name in self._attributes})
        call = self._function, input, getattr(self, "_random_samples", None)
        if is_proxy:
            return input.tracer.create_proxy("call_function", _pool, call, options)
        return _pool(*call, **options)


def _subclass(family: str, rank: int) -> type:
    name, (function, attributes) = f"{family}{rank}d", _FAMILIES[family]
    namespace = {
        "_function": f"{function}{rank}d",
        "_rank": rank,
        "_attributes": attributes[:-1] if name == "AvgPool1d" else attributes,
        "_dtypes": tuple(getattr(torch, t) for t in (FLOAT_DTYPES if "Avg" in name else DTYPES)),
    }
    globals()[name] = subclass = type(name, (Converted, getattr(torch.nn, name)), namespace)
    return subclass  # pickle finds it by its name in this module


_SUBCLASSES = {
    getattr(torch.nn, f"{family}{rank}d"): _subclass(family, rank)
    for family in _FAMILIES
    for rank in ((2, 3) if family == "FractionalMaxPool" else (1, 2, 3))
}
_ORIGINALS = {subclass: original for original, subclass in _SUBCLASSES.items()}


def convert(model: Model) -> Model:
    """Make the pooling and unpooling modules of `model` call gridstride, and return `model`.

    `model` is any `torch.nn.Module`, and is changed in place. Each such module gets a subclass
    of its class, so its state, hooks and attributes stay. Your own subclasses are left alone.
    Unlike `enable`, it affects nothing outside the model. `revert` undoes it.

    >>> import torch, gridstride.torch
    >>> model = gridstride.torch.convert(torch.nn.Sequential(torch.nn.AvgPool1d(2)))
    >>> model(torch.tensor([[1.0, 3.0, 2.0, 0.0]]))
    tensor([[2., 1.]])
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: expected a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) in _SUBCLASSES:
            module.__class__ = _SUBCLASSES[type(module)]
            module._mark()
    return model


def revert(model: Model) -> Model:
    """Undo `convert` on `model`, in place, and return it. It then pickles without gridstride.

    >>> import torch, gridstride.torch
    >>> model = gridstride.torch.convert(torch.nn.AdaptiveAvgPool1d(2))
    >>> model
    gridstride.AdaptiveAvgPool1d(output_size=2)
    >>> gridstride.torch.revert(model)
    AdaptiveAvgPool1d(output_size=2)
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"revert: expected a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) in _ORIGINALS:
            module.__class__ = _ORIGINALS[type(module)]
            for mark in "_converted", "__module__":
                vars(module).pop(mark, None)
    return model
