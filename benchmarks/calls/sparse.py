"""Ordinary products of a sparse matrix with a dense one."""

from collections.abc import Callable
from typing import Any

import torch

from .call import FORWARD, WIDE_FLOATS, Call, Choices, Operand, Tensor, fit, values
from .indexing import indices

# The rows of a square matrix, its terms for each row, and where their columns lie.
MATRICES = [
    *((2708, 4, "skewed"), (19717, 5, "skewed"), (169343, 14, "skewed")),  # citations
    *((70839, 30, "skewed"), (23296, 200, "uniform")),  # recommendations, and a social network
    *((500000, 7, "nearby"), (110592, 27, "nearby")),  # a mesh, and a stencil
    *((4096, 400, "uniform"), (1024, 100, "uniform")),  # pruned weights
]
WIDTHS = 3, 16, 40, 64, 128, 256, 1024
# A product reads this many elements at most for each one that the call aims for.
READS_PER_ELEMENT = 16


def _matrix(choose: Choices, layout: str, is_trained: bool = False) -> tuple[Operand, int, int]:
    """Return a matrix, its size, and a width for its dense factor."""
    size, degree, distribution = choose.choice(MATRICES)
    if is_trained and layout == "coo":  # PyTorch makes that gradient as a dense matrix first.
        size = fit((size, size), choose.limit)[0]
    size = min(size, max(choose.limit // degree, 2))
    count = size * degree
    most = min(choose.limit // size, READS_PER_ELEMENT * choose.elements // count)
    width = choose.choice([width for width in WIDTHS if width <= most] or WIDTHS[:1])
    rows = indices((count,), 0, size, "sorted" if distribution == "nearby" else distribution)
    columns = indices((count,), 0, size, distribution)

    def make(device: str, dtype: Any) -> Tensor:
        places = torch.stack([rows.make(device, dtype), columns.make(device, dtype)])
        terms = torch.randn(count, device=device)
        matrix = torch.sparse_coo_tensor(places, terms, (size, size), check_invariants=False)
        return matrix.coalesce().to_sparse(layout=getattr(torch, f"sparse_{layout}")).to(dtype)

    text = (
        f"{'trained ' * is_trained}{layout} {size}x{size} with {degree} {distribution} terms a row"
    )
    return Operand(text, make, is_trained), size, width


def product(choose: Choices) -> Call:
    layout = choose.pick("csr", "csr", "csr", "coo", "coo", "csc")
    matrix, size, width = _matrix(choose, layout)
    has_narrow = layout == "csr" and choose.device == "cuda"
    dtype = choose.weighted(WIDE_FLOATS | {"bfloat16": 2 * has_narrow})
    operands = [matrix, choose.table((size, width))]
    return Call("sparse @ dense", torch.matmul, dtype, operands, passes=choose.passes)


def trained_product(choose: Choices) -> Call:
    matrix, size, width = _matrix(choose, choose.pick("csr", "coo"), is_trained=True)
    operands = [matrix, values((size, width))]
    return Call("sparse.mm", torch.sparse.mm, choose.weighted(WIDE_FLOATS), operands)


def _forward(
    name: str, function: Callable[..., Tensor], choose: Choices, *operands: Operand
) -> Call:
    dtype = choose.weighted(WIDE_FLOATS)
    return Call(name, function, dtype, operands, passes=(FORWARD,), in_place=name.endswith("_"))


def dense_times_sparse(choose: Choices) -> Call:
    matrix, size, width = _matrix(choose, choose.pick("csr", "csc", "coo"))
    return _forward("dense @ sparse", torch.matmul, choose, values((width, size)), matrix)


def addmm(name: str, choose: Choices) -> Call:
    matrix, size, width = _matrix(choose, choose.pick("csr", "coo"))
    dense = values((size, width))
    return _forward(name, getattr(torch.Tensor, name), choose, dense, matrix, dense)


def mv(choose: Choices) -> Call:
    matrix, size, _ = _matrix(choose, "csr")
    return _forward("mv", torch.mv, choose, matrix, values((size,)))


def sampled_addmm(choose: Choices) -> Call:
    matrix, size, width = _matrix(choose, "csr")
    factors = values((size, width)), values((width, size), choose.pick("transposed", "row-major"))
    return _forward("sampled_addmm", torch.sparse.sampled_addmm, choose, matrix, *factors)
