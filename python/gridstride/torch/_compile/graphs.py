"""Reads and extends a traced graph, whose sizes may be symbols."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ..._frameworks.torch import private

aten, prims = torch.ops.aten, torch.ops.prims

# What a new node takes from the one that it replaces: its source line, its pass, and whether it is
# in a checkpointed region.
_INHERITED = "stack_trace", "seq_nr", "custom", "partitioner_tag", "recompute", "ac_graph_id"


def value_of(argument: Any) -> Any:
    """A node's fake tensor or symbol. Any other argument is its own value."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def is_known(condition: Any) -> bool:
    """Whether it holds for all sizes."""
    return bool(private.compiler_name("is_known")(condition))


def holds(condition: Any) -> bool:
    """For the traced sizes; others then get another graph. False if the data decides."""
    return bool(private.compiler_name("holds")(condition))


def is_same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(holds(one == other) for one, other in pairs)


class Writer:
    """Puts calls ahead of a node that they will replace."""

    def __init__(self, replaced: Node) -> None:
        self._replaced = replaced

    def __call__(self, function: Any, *arguments: Any, **options: Any) -> Node:
        graph, meta = self._replaced.graph, self._replaced.meta
        with graph.inserting_before(self._replaced):
            node = graph.call_function(function, arguments, options)
        node.meta = {key: meta[key] for key in _INHERITED if key in meta}
        values: Any = torch.fx.map_arg(arguments, value_of)
        with meta["val"].fake_mode:
            node.meta["val"] = function(*values, **options)
        return node

    def size(self, node: Node, axis: int) -> int | Node:
        size = value_of(node).shape[axis]
        return size if isinstance(size, int) else self(aten.sym_size.int, node, axis)

    def product(self, sizes: Sequence[int | Node]) -> int | Node:
        symbols = [size for size in sizes if isinstance(size, Node)]
        result: int | Node = math.prod(size for size in sizes if isinstance(size, int))
        for symbol in symbols:
            result = self(operator.mul, symbol, result)
        return result

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        is_same = value_of(node).dtype == dtype
        return node if is_same else self(prims.convert_element_type.default, node, dtype)

    def contiguous(self, node: Node) -> Node:
        return self(aten.clone.default, node, memory_format=torch.contiguous_format)

    def move_axis(self, node: Node, source: int, destination: int) -> Node:
        order = [axis for axis in range(value_of(node).ndim) if axis != source]
        order.insert(destination, source)
        return node if source == destination else self(aten.permute.default, node, order)
