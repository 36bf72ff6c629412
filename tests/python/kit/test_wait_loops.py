"""The machine code of the kit's waits, which needs nvcc and no GPU."""

import pytest

import sass


@pytest.fixture(scope="module", params=["sm_75", "sm_90"])
def kernels(request):
    if sass.find_nvcc() is None:
        pytest.skip("no nvcc")
    return sass.disassemble(sass.HERE / "wait_loops.cu", request.param)


def faults(kernel):
    """What is wrong with a kernel that loads nothing but what it waits for."""
    polls = kernel.loads(in_loop=True)
    found = {
        "a load outside the loop": kernel.loads(in_loop=False),
        "no load in the loop": not polls,
        "a load that may be stale": any("STRONG.GPU" not in load.opcode for load in polls),
    }
    return {fault for fault, is_there in found.items() if is_there}


def test_the_barriers_loads_stay_inside_its_loop(kernels):
    assert faults(kernels["grid_sync"]) == set()


def test_a_sum_polls_its_total(kernels):
    # The atomic that marks a failure comes with a plain load, in case its address is local.
    assert faults(kernels["grid_all_sum"]) <= {"a load outside the loop"}
    assert any(".64." in load.opcode for load in kernels["grid_all_sum"].loads(in_loop=True))


def test_the_same_check_fails_the_broken_loops(kernels):
    assert faults(kernels["empty_loop"]) == {"a load outside the loop", "no load in the loop"}
    assert "a load that may be stale" in faults(kernels["printing_loop"])
