"""The tests of the guide's operator. All but the first need a GPU."""

import math
import os
from typing import Any

import pytest
import torch
from torch.utils import cpp_extension

import scale_shift

HAS_GPU = torch.cuda.is_available()
on_gpu = pytest.mark.skipif(
    not HAS_GPU and os.environ.get("GRIDSTRIDE_REQUIRE_GPU") != "1", reason="no GPU"
)
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(scope="module")
def operator() -> Any:
    if cpp_extension.CUDA_HOME is None:
        pytest.skip("needs nvcc, and a PyTorch that was built for CUDA")
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            patch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
        return scale_shift.load()


def operands(shape: tuple[int, ...], dtype: torch.dtype, offset: int = 0) -> list[torch.Tensor]:
    """Whole numbers, so that the float64 reference is exact. `offset` misaligns x."""
    torch.manual_seed(0)
    x, scale, shift = (
        torch.randint(-99, 100, (count,), dtype=dtype, device="cuda")
        for count in (offset + math.prod(shape), shape[1], shape[1])
    )
    return [x[offset:].view(shape), scale, shift]


def reference(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    return (x.double() * scale.double()[:, None, None] + shift.double()[:, None, None]).to(x.dtype)


def test_it_builds_and_takes_no_cpu_tensor(operator: Any) -> None:
    with pytest.raises(NotImplementedError, match=r"guide::scale_shift.*CPU"):
        operator(torch.ones(1, 2, 3, 4), torch.ones(2), torch.ones(2))


@on_gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("packs", [False, True])
def test_it_has_the_bits_of_the_reference(operator: Any, dtype: torch.dtype, packs: bool) -> None:
    for shape in (2, 3, 2, 4), (3, 5, 7, 41), (70000, 3, 1, 1), (2, 70000, 3, 3), (2, 3, 0, 4):
        for offset in 0, 1, 3:
            inputs = operands(shape, dtype, offset)
            assert torch.equal(operator(*inputs, packs), reference(*inputs)), (shape, offset)


@on_gpu
def test_it_reaches_past_32_bits(operator: Any) -> None:
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    x, scale, shift = operands((4100, 1023, 25, 41), torch.bfloat16)
    assert x.numel() > 2**32
    assert torch.equal(operator(x, scale, shift)[-9:], reference(x[-9:], scale, shift))


@on_gpu
def test_its_gradients_and_registration_are_sound(operator: Any) -> None:
    inputs = [tensor.requires_grad_() for tensor in operands((2, 3, 4, 5), torch.float64)]
    torch.autograd.gradcheck(operator, inputs)
    torch.library.opcheck(operator.default, inputs)


@on_gpu
def test_it_runs_on_the_current_stream(operator: Any) -> None:
    x, scale, shift = operands((2, 3, 8, 8), torch.float32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = operator(x, scale, shift)
    x.neg_()
    graph.replay()
    assert torch.equal(y, reference(x, scale, shift))


@on_gpu
def test_it_refuses_what_does_not_fit(operator: Any) -> None:
    x, scale, shift = operands((2, 3, 4, 5), torch.float32)
    with pytest.raises(ValueError, match="x with 4 axes"):
        operator(x[0], scale, shift)
    with pytest.raises(ValueError, match=r"scale of shape \[3\], got \[2\]"):
        operator(x, scale[:2], shift)
    with pytest.raises(ValueError, match="shift on cuda"):
        operator(x, scale, shift.cpu())
    with pytest.raises(TypeError, match="shift of type float, got double"):
        operator(x, scale, shift.double())
    with pytest.raises(TypeError, match="x of a float type"):
        operator(x.int(), scale.int(), shift.int())
