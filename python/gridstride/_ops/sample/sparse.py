"""The product of a sparse matrix and a dense one, and the gradient of the sparse matrix's values.

Both are linear in each of their two float inputs, so their gradients are the two again.
"""

import math
from collections.abc import Sequence
from typing import Any

from ..._core.arguments import dtype_name
from ..._core.batching import Batched
from ..._core.framework import Recorded
from ..._core.primitive import Array, Primitive, Spec
from ..._dispatch import admit, traceable
from ..gradients import save_other_factors


def _product(rows: Array, columns: Array, values: Array, dense: Array, num_rows: int) -> list[Spec]:
    return [Spec((num_rows, *dense.shape[1:]), dtype_name(dense.dtype))]


def _save(needs: Sequence[bool], inputs: Sequence[Array], output: Any) -> tuple[Array, ...]:
    return *inputs[:2], *save_other_factors(needs[2:], inputs[2:], output)


def _product_gradient(call: Recorded, gradient: Array) -> tuple[None, None, Array, Array]:
    (rows, columns, dense, values), apply = call.saved, call.framework.call
    of_values = of_dense = None
    if call.needs[2]:
        of_values = apply("sparse_matmul_values_backward", rows, columns, gradient, dense)
    if call.needs[3]:
        of_dense = apply("sparse_matmul", columns, rows, values, gradient, call.inputs[3].shape[0])
    return None, None, of_values, of_dense


def _values_backward_gradient(call: Recorded, gradient: Array) -> tuple[None, None, Array, Array]:
    (rows, columns, dense, grad_output), apply = call.saved, call.framework.call
    num_rows, num_columns = call.inputs[2].shape[0], call.inputs[3].shape[0]
    of_grad_output = of_dense = None
    if call.needs[2]:
        of_grad_output = apply("sparse_matmul", rows, columns, gradient, dense, num_rows)
    if call.needs[3]:
        of_dense = apply("sparse_matmul", columns, rows, gradient, grad_output, num_columns)
    return None, None, of_grad_output, of_dense


def _block_diagonal(call: Batched, num_rows: int) -> list[Array]:
    """The inputs of one matrix that has each example's matrix on its diagonal."""
    indices = call.merged_index(0, num_rows), call.merged_index(1, call.example[3].shape[0])
    return [*indices, call.merged(2), call.merged(3)]


def _batch_product(call: Batched) -> Array:
    if not any(call.is_batched[:3]):  # the examples are more columns
        return call.split(call.apply((*call.inputs[:3], call.merged(3, 1))), 1)
    (num_rows,) = call.attributes
    return call.apply(_block_diagonal(call, num_rows), (call.size * num_rows,))


SPARSE_MATMUL = Primitive(
    "sparse_matmul",
    shapes=_product,
    saves=_save,
    gradient=_product_gradient,
    linear=[["values"], ["dense"]],
    batched=_batch_product,
)
SPARSE_MATMUL_VALUES_BACKWARD = Primitive(
    "sparse_matmul_values_backward",
    shapes=lambda rows, columns, grad_output, dense: [Spec(rows.shape, dtype_name(dense.dtype))],
    saves=_save,
    gradient=_values_backward_gradient,
    linear=[["grad_output"], ["dense"]],
    batched=lambda call: call.apply(_block_diagonal(call, call.example[2].shape[0])),
)


@traceable
def sparse_matmul(
    rows: Array, columns: Array, values: Array | None, dense: Array, num_rows: int
) -> Array:
    """Multiply a sparse matrix, given as a list of its entries, by `dense`.

    Starting from zeros, it computes `out[rows[i]] += values[i] * dense[columns[i]]` for every `i`,
    without storing those products. In a graph network, this is one round of message passing.

    - `rows`, `columns`: int32 or int64 vectors of one length, with no negative value. The entries
      may come in any order, and a pair may repeat.
    - `values`: a vector of that length with the type of `dense`, or None for ones.
    - `dense`: an array of floats, whose first axis `columns` points into. With more than two axes
      it is flattened to a matrix, which copies it if its strides allow no view.
    - `num_rows`: the number of rows of the sparse matrix.

    The result has the shape `(num_rows, *dense.shape[1:])`. It and both gradients are exact sums of
    exact products, rounded once.

    >>> gs.sparse_matmul([0, 2, 0], [0, 1, 1], [2.0, 1.0, -1.0], [[1.0, 2.0], [3.0, 4.0]], 3)
    array([[-1.,  0.],
           [ 0.,  0.],
           [ 3.,  4.]])
    """
    framework, inputs = admit("sparse_matmul", SPARSE_MATMUL.inputs, (rows, columns, values, dense))
    rows, columns, values, dense = inputs
    if values is not None:
        values, dense = framework.promote((values, dense))
    attributes, shape = SPARSE_MATMUL.convert((num_rows,)), dense.shape
    if len(shape) <= 2:
        return framework.apply(SPARSE_MATMUL, (rows, columns, values, dense), attributes)
    matrix = dense.reshape(shape[0], math.prod(shape[1:]))
    product = framework.apply(SPARSE_MATMUL, (rows, columns, values, matrix), attributes)
    return product.reshape(product.shape[0], *shape[1:])
