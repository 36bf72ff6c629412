"""Products of sparse matrices with dense ones, with the replacement on."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import gridstride as gs
from dropin import deterministic, draw, replaced
from kinds import FLOATS, assert_same, every_torch_device, make, need
from rationals import exact, rounded, spread

pytestmark = pytest.mark.filterwarnings("error:gridstride", "ignore:Sparse")

LAYOUTS = {
    "coo": lambda a: a.to_sparse(),
    "unsorted coo": lambda a: a.T.to_sparse().t(),
    "csr": lambda a: a.to_sparse_csr(),
    "csc": lambda a: a.to_sparse_csc(),
}


def nans(a, b):
    """With `beta=0`, these must not spread."""
    return b.new_full((len(a), *b.shape[1:]), torch.nan)


# Each gives `a @ b`.
SPELLINGS = {
    "@": lambda a, b: a @ b,
    "mm": torch.mm,
    "sparse.mm": torch.sparse.mm,
    "addmm": lambda a, b: torch.addmm(nans(a, b), a, b, beta=0),
    "addmm_": lambda a, b: nans(a, b).addmm_(a, b, beta=0),
    "sparse.addmm": lambda a, b: torch.sparse.addmm(b.new_zeros(len(a), b.shape[1]), a, b),
    "dense @ sparse": lambda a, b: (b.T @ a.t()).T,
    "linear": lambda a, b: functional.linear(b.T, a).T,
    "mv": lambda a, b: torch.stack([a.mv(column) for column in b.unbind(1)], 1),
}


def factors(device, dtype):
    """A matrix with an empty row, a dense factor and a gradient, and the three as fractions."""
    a = spread((5, 12), dtype, 1)
    a[2], a[np.random.default_rng(0).random(a.shape) < 0.3] = 0, 0
    arrays = a, spread((12, 3), dtype, 2), spread((5, 3), dtype, 3)
    return [make(f"torch-{device}", x) for x in arrays], [exact(x) for x in arrays]


@every_torch_device
@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_spelling_is_exact_in_both_passes(device, dtype, layout):
    (a, b, gradient), (exact_a, exact_b, exact_gradient) = factors(device, dtype)
    a, b = LAYOUTS[layout](a.cpu()).to(device), b.requires_grad_()
    wanted = rounded(exact_a @ exact_b, dtype), rounded(exact_a.T @ exact_gradient, dtype)
    for name, multiply in SPELLINGS.items():
        print(name)
        with replaced(device) as counts, deterministic():
            product = multiply(a, b)
            assert_same(product, wanted[0])
            assert_same(torch.autograd.grad(product, b, gradient)[0], wanted[1])
        # Compressed rows are read as they are, which serves one of the two passes.
        products = {"sparse_matmul": 2}
        if layout in ("csr", "csc"):
            products = {"sparse_matmul": 1, "compressed_sparse_matmul": 1, "expand_offsets": 1}
        launched = {key: count * (3 if name == "mv" else 1) for key, count in products.items()}
        assert {key: counts.launched[key] for key in launched} == launched
        assert set(counts.launched) - set(launched) == (
            {"axpy"} if name == "sparse.addmm" else set()
        )


@every_torch_device
@pytest.mark.parametrize("layout", ["coo", "unsorted coo", "csr"])
def test_the_gradient_of_the_values_is_exact(device, layout):
    (a, b, gradient), (_, exact_b, exact_gradient) = factors(device, FLOATS[2])
    sparse = LAYOUTS[layout](a).requires_grad_()
    with replaced(device) as counts, deterministic():
        (found,) = torch.autograd.grad(torch.sparse.mm(sparse, b), sparse, gradient)
    assert counts.launched["sparse_matmul_values_backward"] == 1
    assert found.layout == sparse.layout
    wanted = make(f"torch-{device}", rounded(exact_gradient @ exact_b.T, FLOATS[2]))
    assert_same(found.to_dense(), wanted.masked_fill(a == 0, 0))


@every_torch_device
def test_a_huge_matrix_with_repeated_terms_is_neither_coalesced_nor_made_dense(device):
    need(device)
    size, places = 10**6, torch.tensor([[7, 7, 7], [3, 3, 3]], device=device)
    values = torch.tensor([1e30, 1, -1e30], device=device, requires_grad=True)
    with replaced(device):
        a = torch.sparse_coo_tensor(places, values, (size, size), check_invariants=True)
        product = torch.sparse.mm(a, values.new_full((size, 1), 2))
        assert product[7].item() == product.sum().item() == 2
        assert torch.autograd.grad(product.sum(), values)[0].tolist() == [2, 2, 2]


@every_torch_device
def test_out_may_be_given(device):
    a, b, c = draw(device, 4, 5).relu(), draw(device, 5, 3), draw(device, 4, 3)
    pattern = c.relu().to_sparse_csr()
    with replaced(device) as counts:
        for layout in "coo", "csr":
            out = torch.mm(LAYOUTS[layout](a), b, out=b.new_empty(0))
            torch.testing.assert_close(out, a @ b)
        for out in c.to_sparse_csr(), pattern:
            assert torch.sparse.sampled_addmm(pattern, a, b, beta=3, alpha=2, out=out) is out
            torch.testing.assert_close(out.to_dense(), (3 * c + 2 * a @ b) * (c > 0))
    assert (counts.served["mm.out"], counts.served["sparse_sampled_addmm.out"]) == (2, 2)


@pytest.mark.parametrize(
    "multiply",
    [
        lambda a: a.long().to_sparse() @ a.long(),
        lambda a: a.cfloat().to_sparse_csr() @ a.cfloat(),
        lambda a: a.to_sparse_bsr(2) @ a,
        lambda a: a[None].to_sparse().bmm(a[None]),
        lambda a: (a.to_sparse() @ a.to_sparse()).to_dense(),
        lambda a: (a.to_sparse_csr() @ a.to_sparse_csr()).to_dense(),
    ],
)
def test_the_rest_stays_with_pytorch(multiply):
    a = 9 * draw("cpu", 4, 4, dtype=torch.float32).relu()
    wanted = multiply(a)
    with replaced("cpu") as counts:
        assert torch.equal(multiply(a), wanted)
    assert not any("sparse_matmul" in name for name in counts.launched)


def test_a_hybrid_matrix_gets_pytorchs_error():
    a = draw("cpu", 4, 4)
    with replaced("cpu"), pytest.raises(RuntimeError, match="matrices expected"):
        a.to_sparse(1) @ a


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_empty_rows_stay_empty(device, dtype):
    need(device)
    starts = torch.tensor([0, 0, 3, 3, 3, 4, 4], dtype=dtype, device=device)
    columns = torch.tensor([0, 1, 2, 1], dtype=dtype, device=device)
    values = torch.ones(4, device=device)
    a = torch.sparse_csr_tensor(starts, columns, values, (6, 3), check_invariants=True)
    with replaced(device):
        product = a @ torch.tensor([[1.0], [2.0], [4.0]], device=device)
    assert product.flatten().tolist() == [0, 7, 0, 0, 2, 0]


@every_torch_device
@pytest.mark.parametrize(
    ("starts", "columns", "message"),
    [
        ([0, 1, 2], [0, 2], "number of (columns|rows), got 2"),
        ([0, 3, 2], [0, 1], "got 3 at position 1"),
        ([0, 1, 1], [0, 1], "got 1 at position 2"),
        ([1, 2, 2], [0, 1], "got 1 at position 0"),
        ([0, 2], [0, 1], "expected 3 offsets"),
        ([0, 1, 2], [0], "each of 2 values"),
    ],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_column_or_an_offset_out_of_range_is_bad_data(device, starts, columns, message, side):
    b = draw(device, 2, 2)
    indices = (torch.tensor(x, device=device) for x in (starts, columns))
    a = torch.sparse_csr_tensor(*indices, b[0], (2, 2), check_invariants=False)

    def run():
        a @ b if side == "left" else b @ a
        gs.synchronize()

    with replaced(device), pytest.raises(IndexError, match=f"sparse_matmul: .*{message}"):
        run()


def test_no_product_waits_for_the_gpu():
    """A capture refuses any wait."""
    dense, b = draw("cuda", 6, 6).relu(), draw("cuda", 6, 3)
    matrices = [convert(dense) for convert in LAYOUTS.values()]
    graph = torch.cuda.CUDAGraph()
    with replaced("cuda"):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            [a @ b for a in matrices]
        with torch.cuda.graph(graph):
            results = [a @ b for a in matrices]
        b.neg_()
        graph.replay()
    torch.testing.assert_close(results, [dense @ b] * len(matrices))


@every_torch_device
def test_alpha_scales_a_product_that_float16_cannot_hold(device):
    need(device)
    b = torch.full((4, 1), 300, dtype=torch.float16, device=device)
    a = b.T.contiguous().to_sparse()
    with replaced(device):
        assert torch.addmm(b.new_zeros(1, 1), a, b, alpha=1e-3).item() == 360


@every_torch_device
def test_a_batched_gradient_passes_a_trainable_matrix(device):
    a, b = draw(device, 4, 5).relu().to_sparse().requires_grad_(), draw(device, 5, 3)

    def run():
        return torch.autograd.functional.jacobian(partial(torch.sparse.mm, a), b, vectorize=True)

    wanted = run()
    with replaced(device):
        torch.testing.assert_close(run(), wanted)
