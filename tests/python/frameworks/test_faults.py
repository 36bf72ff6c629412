"""Bad data on a GPU is never silent, though an unchanged model never calls `gs.synchronize`."""

import time

import pytest
import torch

import gridstride as gs
import gridstride.torch
from dropin import replaced, start_python
from kinds import every_torch_device, need

MESSAGE = (
    "index_add: expected each of index to be at least 0 and less than 4, the size of axis 0, got 99"
)


class BadScatter:
    def __init__(self, device="cuda"):
        need(device)
        self.out = torch.zeros(4, device=device)
        self.index = torch.tensor([1, 99], device=device)
        self.terms = torch.tensor([1.0, 5.0], device=device)

    def __call__(self):
        return self.out.index_add_(0, self.index, self.terms)


def printed(capfd, seconds=2.0):
    """The lines on stderr, as soon as there are any."""
    text, end = "", time.monotonic() + seconds
    while not text and time.monotonic() < end:
        time.sleep(0.1)
        text = capfd.readouterr().err
    return text.splitlines()


@every_torch_device
def test_the_end_of_the_block_raises_with_the_value_and_its_bound(device):
    scatter = BadScatter(device)
    with pytest.raises(IndexError, match=MESSAGE), replaced(device):
        scatter().cpu()
    assert scatter.out.tolist() == [0, device == "cuda", 0, 0]
    gs.synchronize()


@pytest.mark.parametrize("route", ["default stream", "side stream", "graph"])
def test_one_line_is_printed_and_disable_raises(capfd, route):
    scatter, graph = BadScatter(), torch.cuda.CUDAGraph()
    gridstride.torch.enable()
    try:
        if route == "graph":
            with torch.cuda.graph(graph):
                scatter()
            assert not printed(capfd, 0.2)
            for _ in range(3):
                graph.replay()
        else:
            with torch.cuda.stream(torch.cuda.Stream() if route == "side stream" else None):
                scatter()
        torch.cuda.synchronize()
        (line,) = printed(capfd)
        assert MESSAGE in line
    finally:
        with pytest.raises(IndexError, match=MESSAGE):
            gridstride.torch.disable()
    gridstride.torch.disable()
    gs.synchronize()
    assert not printed(capfd, 0.2)


def test_a_kernel_that_outlasts_the_block_is_not_waited_for_and_is_still_printed(capfd):
    scatter = BadScatter()
    with replaced("cuda"):
        scatter.out.index_add_(0, scatter.index * 0, scatter.terms).cpu()  # loads the kernels
        torch.cuda._sleep(1_000_000_000)
        scatter()
    assert not torch.cuda.current_stream().query()
    assert MESSAGE in printed(capfd, 5)[0]
    with pytest.raises(IndexError, match=MESSAGE):
        gs.synchronize()


def test_an_error_that_iteration_swallows_has_been_printed(capfd):
    scatter = BadScatter()

    class Items:
        def __getitem__(self, number):
            if number == 3:
                scatter().cpu()
            return scatter.out.index_add(0, scatter.index[:1], scatter.terms[:1])

    with replaced("cuda"):
        assert len(list(Items())) == 3
    assert MESSAGE in capfd.readouterr().err


def test_without_the_replacement_a_fault_that_is_raised_is_not_printed(capfd):
    scatter = BadScatter()
    gs.index_add(scatter.out, 0, scatter.index, scatter.terms).cpu()
    assert not printed(capfd, 0.2)
    with pytest.raises(IndexError, match=MESSAGE):
        gs.synchronize()


def test_a_dropped_term_has_no_gradient():
    scatter = BadScatter()
    terms = scatter.terms.requires_grad_()
    result = gs.index_add(scatter.out, 0, scatter.index, terms)
    with pytest.raises(IndexError, match=MESSAGE):
        gs.synchronize()
    result.sum().backward()
    assert terms.grad.tolist() == [1, 0]
    with pytest.raises(IndexError, match=r"index_select: .* got 99"):  # the same index, read again
        gs.synchronize()


@pytest.mark.parametrize("switch", ["", "gridstride.torch.enable()"])
@pytest.mark.parametrize("is_collected", [False, True])
def test_a_process_with_an_uncollected_fault_fails(switch, is_collected):
    need("cuda")
    script = f"""if True:
        import contextlib, torch, gridstride as gs, gridstride.torch
        {switch}
        out, index = torch.zeros(4, device="cuda"), torch.tensor([1, 99], device="cuda")
        gs.index_add(out, 0, index[:1], out[:1])
        torch.cuda._sleep(2_000_000_000)  # so that Python has finished before the kernel runs
        gs.index_add(out, 0, index, out[:2])
        if {is_collected}:
            with contextlib.suppress(IndexError):
                gs.synchronize()
        print("the end")
    """
    run = start_python("-c", script)
    assert run.stdout == "the end\n"
    assert run.returncode == (0 if is_collected else 1)
    assert (MESSAGE in run.stderr) == (bool(switch) or not is_collected)


def test_a_forked_worker_does_not_inherit_a_fault():
    need("cuda")
    script = """if True:
        import os, sys, torch, gridstride as gs, gridstride.torch
        gridstride.torch.enable()
        out, index = torch.zeros(4, device="cuda"), torch.tensor([99], device="cuda")
        out.index_add(0, index, out[:1]).cpu()
        if os.fork() == 0:
            gridstride.torch.disable()
            os._exit(0)
        print(os.wait()[1])
    """
    run = start_python("-c", script)
    assert (run.stdout, run.returncode) == ("0\n", 1), run.stderr
