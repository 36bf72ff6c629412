"""Finds the sums in a traced graph that are sparse products.

    dense --gather by columns--> messages --scale, cast--> messages --add by rows--> base

A *row* is a tensor's slice at one position of the indexed axis, whichever axis that is. A gradient
has the same form, with the two indices exchanged. By this stage Inductor has turned `index_select`
into `index`, and most calls of `index_add` into `index_put`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._table import FLOAT_TYPES
from .graphs import aten, is_known, is_same_shape, prims, value_of

# These copy their argument, as long as they keep its shape and give floats.
_COPIES = (
    aten.clone.default,
    aten.expand.default,
    aten.view.default,
    prims.convert_element_type.default,
)
# These write out what a stride of 0 could have said.
_REPEATS = aten.clone.default, aten.repeat.default


class Index(NamedTuple):
    node: Node  # a vector, or a tensor that is the same throughout each row
    axis: int
    wraps: bool  # whether a negative value counts from the end


class Factor(NamedTuple):
    operand: Any  # a number, or a node with one value for each row or for all
    divides: bool = False


class Messages(NamedTuple):
    dense: Node
    columns: Index
    factors: tuple[Factor, ...]
    dtype: torch.dtype  # it holds every type that they have on their way


class Product(NamedTuple):
    base: Node
    rows: Index
    messages: Messages


def _once_per_row(node: Node, axis: int, rank: int) -> Node | None:
    """It or its source, if that is constant along each row once it is broadcast to `rank` axes."""
    tensor = value_of(node)
    steps = enumerate(zip(tensor.shape, tensor.stride(), strict=True), rank - tensor.ndim)
    if all(at == axis or is_known(size == 1) or is_known(step == 0) for at, (size, step) in steps):
        return node
    if node.target in _REPEATS:
        source: Any = node.args[0]
        own = slice(axis - rank, axis - rank + 1 or None)
        if is_same_shape(value_of(source).shape[own], tensor.shape[own]):
            return _once_per_row(source, axis, rank)
    return None


def _listed_index(indices: Sequence[Node | None]) -> Index | None:
    """As in `x[:, index]`."""
    given = [Index(node, axis, True) for axis, node in enumerate(indices) if node is not None]
    return given[0] if len(given) == 1 and value_of(given[0].node).ndim == 1 else None


def _expanded_index(node: Node, dim: int, messages: Node) -> Index | None:
    """As in `gather` and `scatter_add`, which have an index for each element."""
    shape = value_of(messages).shape
    if not shape or not is_same_shape(value_of(node).shape, shape):
        return None
    source = _once_per_row(node, dim % len(shape), len(shape))
    return None if source is None else Index(source, dim % len(shape), False)


def _takes_whole_rows(index: Index, table: Node, messages: Node) -> bool:
    """So nothing is broadcast or cut off, and the index is no mask."""
    positions, tensor = value_of(index.node), value_of(table)
    shape = list(tensor.shape)
    own_axis = 0 if positions.ndim == 1 else index.axis - len(shape)
    shape[index.axis] = positions.shape[own_axis]
    return (
        positions.dtype in (torch.int32, torch.int64)
        and positions.device == tensor.device
        and is_same_shape(value_of(messages).shape, shape)
    )


def _gathered(node: Node, axis: int) -> Messages | None:
    arguments: Any = node.args
    if node.target is aten.index.Tensor:
        columns = _listed_index(arguments[1])
    elif node.target is aten.gather.default:
        columns = _expanded_index(arguments[2], arguments[1], node)
    else:
        return None
    if columns is None or columns.axis != axis:
        return None
    dense = arguments[0]
    is_whole = _takes_whole_rows(columns, dense, node)
    return Messages(dense, columns, (), value_of(node).dtype) if is_whole else None


def _steps_back(node: Node) -> list[tuple[Any, Factor | None]]:
    """Each way to read a node as another one times a factor."""
    arguments = node.args
    if node.target in _COPIES:
        return [(arguments[0], None)]
    if node.target is aten.neg.default:
        return [(arguments[0], Factor(-1))]
    if node.target in (aten.div.Tensor, aten.div.Scalar):
        return [(arguments[0], Factor(arguments[1], divides=True))]
    if node.target in (aten.mul.Tensor, aten.mul.Scalar):
        return [(arguments[0], Factor(arguments[1])), (arguments[1], Factor(arguments[0]))]
    return []


def _messages(node: Any, axis: int, shape: Sequence[int]) -> Messages | None:
    """Follows them back to their gather."""
    tensor = value_of(node)
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in FLOAT_TYPES:
        return None
    if not is_same_shape(tensor.shape, shape):
        return None
    for earlier, factor in _steps_back(node):
        if factor is not None and isinstance(value_of(factor.operand), torch.Tensor):
            if (source := _once_per_row(factor.operand, axis, len(shape))) is None:
                continue
            factor = factor._replace(operand=source)
        if found := _messages(earlier, axis, shape):
            factors = found.factors if factor is None else (*found.factors, factor)
            dtype = torch.promote_types(found.dtype, tensor.dtype)
            return found._replace(factors=factors, dtype=dtype)
    return _gathered(node, axis)


def is_zeros(node: Any) -> bool:
    while node.target in (*_COPIES, aten.permute.default):
        node = node.args[0]
    return node.target is aten.full.default and node.args[1] == 0


def _scattered(node: Node) -> tuple[Index | None, Any]:
    """The index of a scattered sum, if it has one for each row, and its terms."""
    arguments: Any = node.args
    if node.target is aten.index_put.default and any(arguments[3:]):
        return _listed_index(arguments[1]), arguments[2]
    if node.target is aten.index_add.default and value_of(arguments[2]).ndim == 1:
        rank = max(value_of(node).ndim, 1)
        return Index(arguments[2], arguments[1] % rank, False), arguments[3]
    is_sum = node.target is aten.scatter_reduce.two and arguments[4] == "sum"
    adds = is_sum and (node.kwargs.get("include_self", True) or is_zeros(arguments[0]))
    if adds or node.target is aten.scatter_add.default:
        return _expanded_index(arguments[2], arguments[1], arguments[3]), arguments[3]
    return None, None


def as_product(node: Node) -> Product | None:
    rows, terms = _scattered(node)
    if rows is None or value_of(node).ndim < 2:
        return None
    base: Any = node.args[0]
    messages = _messages(terms, rows.axis, value_of(terms).shape)
    if messages is None or not _takes_whole_rows(rows, base, terms):
        return None
    if (alpha := node.kwargs.get("alpha", 1)) != 1:
        messages = messages._replace(factors=(*messages.factors, Factor(alpha)))
    return Product(base, rows, messages)
