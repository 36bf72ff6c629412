"""Turns a gather that feeds a scattered sum into `sparse_matmul`, which makes no messages.

Inductor would fuse the two, with atomic additions. A call of the scatter kernel would need the
messages in memory, and a graph network has many more of those than it has nodes.

This runs on the joint graph of both passes, before the partitioner chooses what to save. A gather
stays only for its other users, such as the gradient of a weight, which Inductor fuses with it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._frameworks.torch import private
from .graphs import Writer, aten, holds, value_of
from .messages import Index, Messages, Product, as_product, is_zeros
from .patches import wrap


def _vector(write: Writer, node: Node, axis: int, rank: int) -> Node:
    """The first element of each row, of a tensor that would be broadcast to `rank` axes."""
    missing = rank - value_of(node).ndim
    for other in reversed(range(missing, rank)):
        if other != axis:
            node = write(aten.select.int, node, other - missing, 0)
    return node


def _positions(write: Writer, index: Index, table: Node) -> Node:
    """A vector in which only bad values are negative. The error then shows them as they were."""
    vector = index.node
    if value_of(vector).ndim > 1:
        vector = _vector(write, vector, index.axis, value_of(table).ndim)
    if not index.wraps:
        return vector
    wrapped = write(aten.add.Tensor, vector, write.size(table, index.axis))
    is_negative, fits = write(aten.lt.Scalar, vector, 0), write(aten.ge.Scalar, wrapped, 0)
    counts_from_end = write(aten.logical_and.default, is_negative, fits)
    return write(aten.where.self, counts_from_end, wrapped, vector)


def _working_type(messages: Messages) -> torch.dtype:
    """16 bits would round a number, a quotient or a product, or let it overflow."""
    operands = [value_of(factor.operand) for factor in messages.factors if not factor.divides]
    weights = [x for x in operands if getattr(x, "ndim", 0) and x.is_floating_point()]
    is_exact = len(messages.factors) == len(weights) <= 1
    return messages.dtype if is_exact else torch.promote_types(messages.dtype, torch.float32)


def _values(write: Writer, messages: Messages, columns: Node) -> Node | None:
    if not messages.factors:
        return None
    dense, count = value_of(messages.dense), write.size(columns, 0)
    values = write(
        aten.full.default, [count], 1, dtype=_working_type(messages), device=dense.device
    )
    for operand, divides in messages.factors:
        if isinstance(value_of(operand), torch.Tensor):
            operand = _vector(write, operand, messages.columns.axis, dense.ndim)
        values = write(aten.div.Tensor if divides else aten.mul.Tensor, values, operand)
    return values


def _multiply(write: Writer, product: Product) -> Node:
    """The sum of the messages alone, in any layout."""
    base, messages, axis = product.base, product.messages, product.rows.axis
    rows = _positions(write, product.rows, base)
    columns = _positions(write, messages.columns, messages.dense)
    dense = write.move_axis(write.cast(messages.dense, _working_type(messages)), axis, 0)
    row = [write.size(dense, other) for other in range(1, value_of(dense).ndim)]
    if len(row) > 1:  # the operator takes a matrix
        dense = write(
            aten.view.default, write.contiguous(dense), [write.size(dense, 0), write.product(row)]
        )
    count, values = write.size(base, axis), _values(write, messages, columns)
    total = write(torch.ops.gridstride.sparse_matmul.default, rows, columns, values, dense, count)
    if len(row) > 1:
        total = write(aten.view.default, total, [count, *row])
    return write.move_axis(total, 0, axis)


def _replace(node: Node, product: Product) -> None:
    write, result = Writer(node), value_of(node)
    total = _multiply(write, product)
    if not is_zeros(product.base):
        total = write(aten.add.Tensor, product.base, total)
    total = write.cast(total, result.dtype)
    # Later views, and the user, count on the strides.
    if not result.is_contiguous():
        total = write(aten.copy.default, product.base, total)
    elif not value_of(total).is_contiguous():
        total = write.contiguous(total)
    node.replace_all_uses_with(total)


def _pays(product: Product) -> bool:
    """Whether the messages take more room than their indices, and than any tensor in their place.

    A few rows are better added into a large table where it lies, or cast once they are gathered.
    """
    base, messages, axis = value_of(product.base), product.messages, product.rows.axis
    dense, index = value_of(messages.dense), value_of(product.rows.node)
    count = index.shape[0 if index.ndim == 1 else axis - base.ndim]
    copied = [x for x in (dense, base) if axis != 0 or x.dtype != _working_type(messages)]
    copied += [] if is_zeros(product.base) else [base]
    width = math.prod(size for other, size in enumerate(base.shape) if other != axis)
    return holds(width > 1) and not any(holds(count < x.shape[axis]) for x in copied)


def _rewrite(
    devices: Sequence[str], original: Callable[..., GraphModule], *arguments: Any, **options: Any
) -> GraphModule:
    module = original(*arguments, **options)
    if private.compiler_name("is_ahead_of_time"):  # the program must run without gridstride
        return module
    is_changed = False
    for node in list(module.graph.nodes):
        result = value_of(node)
        is_ours = isinstance(result, torch.Tensor) and result.device.type in devices
        if is_ours and (product := as_product(node)) and _pays(product):
            _replace(node, product)
            is_changed = True
    if is_changed:
        module.graph.eliminate_dead_code()
        module.recompile()
    return module


def install(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    for needed in ("is_ahead_of_time", "is_known", "holds"):
        private.compiler_name(needed)
    wrap("rewrite_joint_graph", functools.partial(_rewrite, devices), undo)
