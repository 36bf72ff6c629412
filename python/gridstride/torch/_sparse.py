"""Products of a COO, CSR or CSC matrix with a dense one, and the gradient of its values.

The native operators take terms in any order, so a transpose only exchanges two vectors, and a
product never coalesces or waits for a GPU. Compressed rows go to an operator of their own, as they
are. A product is exact and rounded once; `alpha` and `beta` then round once each, unless they are 1
and 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._core.primitive import Array
from .._frameworks.torch import private
from .._frameworks.torch.framework import TORCH
from .._frameworks.torch.memory import launch
from .._ops.elementwise import AXPY, MULTIPLY
from .._ops.sample.sparse import SPARSE_MATMUL, SPARSE_MATMUL_VALUES_BACKWARD
from ._results import layout, result
from ._scatter import NEW, Out
from ._table import FLOAT_TYPES, Refusal, differentiates, replaces

# CSC shares the keys of CSR, as do the blocked layouts.
_COO_KEYS = "SparseCPU", "SparseCUDA"
_COMPRESSED_KEYS = "SparseCsrCPU", "SparseCsrCUDA"

_COMPRESSED_SPARSE_MATMUL = _native.operators["compressed_sparse_matmul"]
_EXPAND_OFFSETS = _native.operators["expand_offsets"]


class Terms(NamedTuple):
    rows: Array
    columns: Array
    values: Array


def _compressed(matrix: Array) -> tuple[Array, Array, Array]:
    """The offsets, the other axis's indices and the values of a CSR or CSC matrix."""
    if matrix.layout is torch.sparse_csr:
        lines, offsets, indices = matrix.shape[0], matrix.crow_indices(), matrix.col_indices()
    else:
        lines, offsets, indices = matrix.shape[1], matrix.ccol_indices(), matrix.row_indices()
    values = matrix.values()
    # These are bad data and no refusal, since PyTorch's kernels would read past the vectors' ends.
    if offsets.shape != (lines + 1,) or indices.shape != values.shape:
        raise IndexError(
            f"sparse_matmul: expected {lines + 1} offsets, and an index for each of "
            f"{values.numel()} values, got {offsets.numel()} and {indices.numel()}"
        )
    return offsets, indices, values


def _is_sparse_matrix(tensor: Array) -> bool:
    """Of single numbers: it is not batched, blocked or hybrid."""
    layouts = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
    return tensor.layout in layouts and tensor.ndim == 2 and tensor.dense_dim() == 0


def _terms(matrix: Array) -> Terms:
    if matrix.layout is torch.sparse_coo:
        rows, columns = private.coo_indices(matrix).unbind()
        return Terms(rows, columns, private.coo_values(matrix))
    offsets, indices, values = _compressed(matrix)
    lines = result(values, (len(values),), (1,), torch.int64, None)
    launch(_EXPAND_OFFSETS, (offsets,), (lines,), (len(values),))
    if matrix.layout is torch.sparse_csr:
        return Terms(lines, indices, values)
    return Terms(indices, lines, values)


def _by_rows(dense: Array, term_count: int) -> Array:
    """Each term reads a row. If rows are read again and again, it pays to make them contiguous."""
    is_scattered = dense.ndim == 2 and dense.shape[1] > 1 and dense.stride(1) > 1
    return dense.contiguous() if is_scattered and term_count >= len(dense) else dense


def _are_dense(*tensors: Array) -> bool:
    return all(x is None or x.layout is torch.strided for x in tensors)


def _check_operands(first: Array, *others: Array) -> None:
    if any(x is not None and (x.dtype, x.device) != (first.dtype, first.device) for x in others):
        raise Refusal("expected tensors of one type on one device")


def _check_factors(dtype: torch.dtype, *factors: Any) -> None:
    limit = torch.finfo(torch.promote_types(dtype, torch.float32)).max
    if any(isinstance(x, complex) or limit < abs(x) < float("inf") for x in factors):
        raise Refusal(f"expected alpha and beta to fit in {dtype}")


def _launch_scaled(
    operator: _native.Operator, inputs: Sequence[Array], out: Array, attributes: Any, alpha: float
) -> None:
    """`inputs` are two indices and two factors. A 16-bit product may overflow before `alpha`."""
    product = out
    if alpha != 1 and out.itemsize == 2:
        inputs = *inputs[:2], inputs[2].float(), inputs[3].float()
        product = torch.empty_like(out, dtype=torch.float32)
    launch(operator, inputs, (product,), attributes)
    if alpha != 1:
        launch(MULTIPLY.operator, (product, float(alpha)), (product,), ())
    if product is not out:
        out.copy_(product)


def _add_scaled(input: Array, beta: float, product: Array, out: Array) -> None:
    """`product` must be `out` if `beta` is 0."""
    if beta != 0:
        launch(AXPY.operator, (input, product), (out,), (float(beta),))


def _add_product(
    input: Array, a: Array, b: Array, beta: float, alpha: float, out: Array, rank: int = 2
) -> Any:
    """`beta * input + alpha * (a @ b)`, where `b` has `rank` axes. Either factor may be sparse."""
    is_transposed = a.layout is torch.strided
    sparse, dense = (b, a) if is_transposed else (a, b)
    if not _is_sparse_matrix(sparse) or not _are_dense(dense, input, out):
        return NotImplemented
    if a.ndim != 2 or b.ndim != rank or a.shape[1] != b.shape[0]:
        raise Refusal("expected factors whose shapes can be multiplied")
    _check_operands(a, b, input)
    _check_factors(a.dtype, alpha, beta)
    shape = a.shape[0], *b.shape[1:]
    if input is not None and input.shape != shape:
        sizes = zip(input.shape[::-1], shape[::-1], strict=False)
        if input is out or input.ndim > rank or any(own not in (1, size) for own, size in sizes):
            raise Refusal("expected input to broadcast to the product")

    # PyTorch finds `dense @ COO` as the transpose of a row-major product.
    is_column_major = is_transposed and sparse.layout is torch.sparse_coo
    strides = layout(shape[::-1], False)[::-1] if is_column_major else layout(shape, False)
    product = target = result(dense, shape, strides, dense.dtype, out)
    if beta != 0 and out is not None:  # it may be `input`
        product = result(dense, shape, strides, dense.dtype, None)
    dense, written = (dense.t(), product.t()) if is_transposed else (dense, product)
    if sparse.layout is (torch.sparse_csc if is_transposed else torch.sparse_csr):
        _launch_scaled(_COMPRESSED_SPARSE_MATMUL, (*_compressed(sparse), dense), written, (), alpha)
    else:
        rows, columns, values = _terms(sparse)
        inputs = *((columns, rows) if is_transposed else (rows, columns)), values, dense
        _launch_scaled(SPARSE_MATMUL.operator, inputs, written, (len(written),), alpha)
    _add_scaled(input, beta, product, target)
    return target


def _is_dense_times_coo(a: Array, b: Array) -> bool:
    """PyTorch has that only as `mm`, without `out`."""
    return a.layout is torch.strided and b.layout is torch.sparse_coo


# `matmul`, `linear`, `torch.sparse.mm`, `torch.sparse.addmm` and `mv` end in the next three.
@replaces("mm", "mm.out", dtypes=FLOAT_TYPES, keys=_COO_KEYS + _COMPRESSED_KEYS)
def _mm(a: Array, b: Array, *, out: Out = NEW) -> Any:
    if out[0] is not None and _is_dense_times_coo(a, b):
        return NotImplemented
    return _add_product(None, a, b, 0, 1, out[0])


@replaces("addmm", "addmm.out", dtypes=FLOAT_TYPES, keys=_COO_KEYS + _COMPRESSED_KEYS)
def _addmm(
    input: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1, out: Out = NEW
) -> Any:
    if _is_dense_times_coo(a, b):
        return NotImplemented
    return _add_product(input, a, b, beta, alpha, out[0])


@replaces("addmv.out", dtypes=FLOAT_TYPES, keys=_COMPRESSED_KEYS)
def _addmv(input: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1, out: Out) -> Any:
    return _add_product(input, a, b, beta, alpha, out[0], rank=1)


@replaces("addmm_", dtypes=FLOAT_TYPES, keys=_COO_KEYS)  # for CSR, PyTorch calls `addmm.out`
def _addmm_in_place(input: Array, a: Array, b: Array, **factors: float) -> Any:
    return _addmm(input, a, b, **factors, out=(input,))


@replaces(
    "sparse_sampled_addmm", "sparse_sampled_addmm.out", dtypes=FLOAT_TYPES, keys=_COMPRESSED_KEYS
)
def _sampled_addmm(
    pattern: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1, out: Out = NEW
) -> Any:
    """`a @ b` where `pattern` has terms. It is the gradient of a CSR matrix's values."""
    is_csr = _is_sparse_matrix(pattern) and pattern.layout is torch.sparse_csr
    if not is_csr or not _are_dense(a, b) or a.ndim != 2 or b.ndim != 2:
        return NotImplemented
    if a.shape[1] != b.shape[0] or pattern.shape != (a.shape[0], b.shape[1]):
        raise Refusal("expected factors whose product has the shape of input")
    _check_operands(pattern, a, b, out[0])
    _check_factors(a.dtype, alpha, beta)
    if out[0] is not None and out[0].layout is not torch.sparse_csr:
        raise Refusal("expected out to be a CSR matrix")
    rows, columns, values = _terms(pattern)
    inputs = rows, columns, _by_rows(a, len(values)), _by_rows(b.t(), len(values))
    dots = values.new_empty(values.shape)
    _launch_scaled(SPARSE_MATMUL_VALUES_BACKWARD.operator, inputs, dots, (), alpha)
    _add_scaled(values, beta, dots, dots)
    indices = pattern.crow_indices().clone(), columns.clone()
    sampled = torch.sparse_csr_tensor(
        *indices, dots, pattern.shape, device=dots.device, check_invariants=False
    )
    return sampled if out[0] is None else out[0].resize_as_sparse_(sampled).copy_(sampled)


class CooProduct(torch.autograd.Function):
    """`torch.sparse.addmm`. PyTorch finds a COO matrix's gradient by masking a whole dense one."""

    @staticmethod
    def forward(
        context: Any, input: Array, sparse: Array, dense: Array, beta: float, alpha: float
    ) -> Array:
        context.save_for_backward(sparse, dense)
        context.factors = beta, alpha
        return torch.sparse.addmm(input, sparse, dense, beta=beta, alpha=alpha)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, ...]:
        (sparse, dense), (beta, alpha) = context.saved_tensors, context.factors
        of_input = of_dense = None
        if context.needs_input_grad[0]:
            of_input = _scaled(gradient, beta)
        if context.needs_input_grad[2]:
            of_dense = _scaled(sparse.t().mm(gradient), alpha)
        if not private.is_gradient_wanted(context, 1):
            return of_input, None, of_dense, None, None
        # As in PyTorch, the gradient names each place once, or repeated terms would count twice.
        places = sparse.detach().coalesce().indices()
        count = places.shape[1]
        inputs = *places.unbind(), _by_rows(gradient, count), _by_rows(dense, count)
        dots = _scaled(TORCH.apply(SPARSE_MATMUL_VALUES_BACKWARD, inputs, ()), alpha)
        of_sparse = torch.sparse_coo_tensor(
            places,
            dots,
            sparse.shape,
            device=dots.device,
            check_invariants=False,
            is_coalesced=True,
        )
        return of_input, of_sparse, of_dense, None, None


def _scaled(tensor: Array, factor: float) -> Array:
    return tensor if factor == 1 else tensor * factor


private.hide_from_dynamo(CooProduct.backward)


@differentiates("_sparse_addmm", dtypes=FLOAT_TYPES)
def _coo_product(
    input: Array, sparse: Array, dense: Array, *, beta: float = 1, alpha: float = 1
) -> Any:
    is_coo = sparse.layout is torch.sparse_coo and _is_sparse_matrix(sparse)
    if not (is_coo and sparse.requires_grad and _are_dense(input, dense)):
        return NotImplemented
    return CooProduct.apply(input, sparse, dense, beta, alpha)
