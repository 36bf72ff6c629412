"""How JAX applies a primitive. Results are 64 bits wide where they should be, whatever is set."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import _native
from ..._core.arguments import FLOAT_DTYPES, dtype_name
from ..._core.framework import Order, Recorded, Transformable
from ..._core.primitive import Array, Primitive, Spec
from ..numpy import numpy_dtype
from . import transforms
from .custom_call import Call, bind
from .linear_map import linear_map


def _is_traced_number(value: Any, other: Any) -> bool:
    """`jit` turns a Python number into a weakly typed array, which follows the other's type."""
    if not (getattr(value, "weak_type", False) and value.ndim == 0 and hasattr(other, "dtype")):
        return False
    return dtype_name(other.dtype) in FLOAT_DTYPES or dtype_name(value.dtype) not in FLOAT_DTYPES


class Jax(Transformable):
    name = "JAX"
    compiles_attributes = True

    def check_out(self, where: str, array: Array) -> None:
        raise ValueError(
            f"{where}: expected out to be writable, but JAX arrays are immutable; "
            "use the returned array"
        )

    def empty(self, like: Array, shape: Sequence[int], dtype: str, order: Order = None) -> Array:
        """XLA allocates the results, so this only ever describes a small one to `run`."""
        return self.from_numpy(like, np.zeros(shape, numpy_dtype(dtype)))

    def strides(self, array: Array) -> None:
        return None

    def random_samples(self, like: Array, shape: Sequence[int]) -> None:
        # Under `jit` a new array is traced, even if the input is a constant.
        if any(isinstance(x, jax.core.Tracer) for x in (like, jax.lax.iota("int32", 1))):
            raise ValueError(
                f"fractional_max_pool{shape[-1]}d: expected random_samples or seed under a JAX "
                "transform, where a random seed would be drawn only once; pass "
                f"random_samples=jax.random.uniform(key, {tuple(shape)})"
            )

    def to_numpy(self, array: Array) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "gridstride.distributed cannot reach its group under a JAX transform; "
                "use round_sum(jax.lax.psum(partial_sum(x), axis), dtype)"
            )
        return np.array(array)

    def from_numpy(self, like: Array, values: Array) -> Array:
        with jax.enable_x64(True):
            if isinstance(like, jax.core.Tracer) or len(like.devices()) > 1:
                return jnp.asarray(values)
            (device,) = like.devices()
            with jax.default_device(device):
                return jax.device_put(values, device if like.committed else None)

    def adopt(self, like: Array, array: Array) -> Array:
        """Floats take JAX's width, as in its own functions. Integers are never cut."""
        if array.dtype.kind == "f":
            array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        return self.from_numpy(like, array)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        with jax.enable_x64(True):
            return jnp.concatenate(arrays)

    def convert(self, array: Array, dtype: str) -> Array:
        with jax.enable_x64(True):
            if dtype_name(array.dtype) == "float64" and dtype in FLOAT_DTYPES[:2]:
                # PyTorch rounds to float32 on the way. XLA would merge the two steps.
                array = jax.lax.optimization_barrier(array.astype("float32"))
            return array.astype(numpy_dtype(dtype))

    def admit_indices(self, array: Array) -> Array:
        """Without 64-bit types, JAX's own operators cut the indices that we returned to int32."""
        return self.convert(array, "int64") if dtype_name(array.dtype) == "int32" else array

    def run(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        attributes: tuple[Any, ...],
    ) -> Sequence[Array]:
        """It reads only the shapes and types of `outputs`, and returns new arrays."""
        call = Call(operator, inputs, [Spec.of(output) for output in outputs], attributes)
        return bind(call, *(value for value in inputs if hasattr(value, "shape")))

    def allocate(
        self, primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...]
    ) -> list[Array]:
        return [Spec(shape, dtype) for shape, dtype, _ in primitive.infer(inputs, attributes)]

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        attributes: tuple[Any, ...],
        out: Array = None,
    ) -> Any:
        if primitive.inputs[0].may_be_scalar:
            for number, array in inputs[::-1], inputs:
                if _is_traced_number(number, array):
                    return self._beside_number(primitive, inputs, dtype_name(array.dtype))
        return self.evaluate(primitive, inputs, attributes)

    def _beside_number(self, primitive: Primitive, operands: Sequence[Array], dtype: str) -> Array:
        """The bits that a plain number gives, which is never rounded to 16 bits."""
        if dtype not in FLOAT_DTYPES[:2]:
            return self.evaluate(primitive, [self.convert(x, dtype) for x in operands], ())
        fence = jax.lax.optimization_barrier  # or XLA could skip a rounding on either side
        result = self.evaluate(primitive, [self.convert(fence(x), "float32") for x in operands], ())
        return fence(self.convert(result, dtype))

    def push_forward(
        self, primitive: Primitive, call: Recorded, position: int, tangent: Array
    ) -> Array:
        # A traced array must be an operand, so the two functions may not keep any.
        kept = [k for k, array in enumerate(call.saved) if array is not None]
        bare = call._replace(saved=[None] * len(call.saved))

        def restored(arrays: Sequence[Array]) -> Recorded:
            own = dict(zip(kept, arrays, strict=True))
            return bare._replace(saved=[own.get(k) for k in range(len(bare.saved))])

        def forward(tangent: Array, *arrays: Array) -> Array:
            return primitive.tangents[position](restored(arrays), tangent)

        def backward(gradient: Array, *arrays: Array) -> Array:
            assert primitive.gradient is not None
            return primitive.gradient(restored(arrays), gradient)[position]

        return linear_map(forward, backward, tangent, *(call.saved[k] for k in kept))

    def constant(
        self, like: Array, value: int, shape: Sequence[int], dtype: str | None = None
    ) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, numpy_dtype(dtype or like.dtype.name)), shape)

    def arange(self, like: Array, count: int) -> Array:
        return jnp.arange(count, dtype="int64")

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        own, whole = array.shape, tuple(shape)
        if not isinstance(array, jax.core.Tracer) or dtype_name(array.dtype) not in FLOAT_DTYPES:
            return jnp.broadcast_to(array, whole)
        return linear_map(
            lambda x: jnp.broadcast_to(x, whole), lambda x: self.unbroadcast(x, own), array
        )

    def divide(self, dividend: Array, divisor: Array) -> Array:
        # XLA multiplies by the inverse of a constant or broadcast divisor, which this one is not.
        # On a GPU, only its float64 quotients are correctly rounded.
        a, b = dividend.astype("float64"), divisor.astype("float64")
        return self.convert(a / jnp.where(jnp.isnan(a), a, b), dtype_name(dividend.dtype))

    def move_axis(self, array: Array, source: int, destination: int) -> Array:
        return jnp.moveaxis(array, source, destination)

    def masked_fill(self, array: Array, mask: Array, value: int) -> Array:
        return jnp.where(mask, jnp.asarray(value, array.dtype), array)

    def pad_to(self, array: Array, shape: Sequence[int]) -> Array:
        missing = [size - own for size, own in zip(shape, array.shape, strict=True)]
        return jnp.pad(array, [(0, size) for size in missing])

    def map(
        self, function: Callable[..., tuple[Array, ...]], arrays: Sequence[Array]
    ) -> tuple[Array, ...]:
        return tuple(jax.lax.map(lambda slices: function(*slices), tuple(arrays)))


FRAMEWORK = Jax()
transforms.register(FRAMEWORK)
