"""benchmarks/hunt.py: its generators, its checks, its verdicts and its tables."""

import itertools
import json
import os
import sys
import time

import pytest
import torch

import gridstride.torch
from gridstride.torch import _table
from kinds import every_torch_device, need

TINY = 2**12

pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta|invariant checks)")


@pytest.fixture
def hunt(script, monkeypatch, capsys):
    """Runs the script on tiny tensors, and returns its exit status and what it printed."""

    def run(*options):
        tiny = "--device", "cpu", "--most-elements", TINY
        monkeypatch.setattr(sys, "argv", ["hunt", *map(str, (*tiny, *options))])
        return script("hunt").main(), capsys.readouterr().out

    return run


def without_overload(names):
    return {name.partition(".")[0] for name in names}


def replaced_on(device, monkeypatch):
    """The names in the table of replacements. Nothing is installed."""
    names = set()
    with monkeypatch.context() as patch:
        patch.setattr(_table, "_override", lambda name, *_: names.add(name))
        for install in _table.INSTALLERS + _table.TORCHVISION_INSTALLERS:
            if hasattr(install, "args"):  # The others patch Python functions.
                install((device,), None)
    return without_overload(names)


@every_torch_device
def test_the_drawn_calls_are_right_and_reach_every_replaced_operator(script, monkeypatch, device):
    need(device)
    calls = [script("calls").draw(0, n, device, TINY)[1] for n in range(script("hunt").CALLS)]
    trials = [script("side_by_side").Trial(call, device) for call in calls]
    with gridstride.torch.enabled(device):
        counts = [own for trial in trials for own in trial.check()[1].values()]
    served = without_overload(name for own in counts for name in own.served)

    # Gathers and scans are served only on a GPU. Eager calls are steered round cuDNN's sampler.
    # Only `out=` reaches the last gradient, and only the CPU has a `max_pool1d` of ours.
    gpu_only = {"gather", "index_select", "cumprod", "cumprod_", "_logcumsumexp"}
    assert {name.lstrip("_") for name in gpu_only} <= {call.name for call in calls}
    unreached = {"cudnn_grid_sampler", "cudnn_grid_sampler_backward"}
    unreached |= gpu_only if device == "cpu" else set()
    unreached |= {"adaptive_avg_pool3d_backward", *["max_pool1d"] * (device == "cuda")}
    replaced = replaced_on("cuda", monkeypatch)
    assert unreached < replaced
    assert replaced - served - unreached == set()


def spoilt_gradient(x):
    result = torch.nn.functional.avg_pool2d(x, 2)
    result.register_hook(lambda gradient: gradient * (1.001 if x.dtype == torch.float32 else 1))
    return result


def one_wrong_element(x):
    result = torch.nn.functional.avg_pool2d(x, 2)
    result[0, 0, 0, 0] += x.dtype == torch.float32
    return result


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (one_wrong_element, "forward: 1 of 2048 results differ"),
        (spoilt_gradient, r"backward: \d+ of 8192 results differ"),
        (lambda x: torch.nn.functional.avg_pool2d(x, 2) * 0, "all zeros"),
        (lambda x: torch.nn.functional.avg_pool2d(x, 2).double(), "got torch.float64"),
        (torch.sin, "did not reach gridstride"),
    ],
)
def test_a_call_that_is_wrong_or_is_not_ours_fails(script, function, complaint):
    calls, side_by_side = script("calls.call"), script("side_by_side")
    call = calls.Call("a call", function, "float32", [calls.values((2, 4, 32, 32))])
    with pytest.raises(side_by_side.Mismatch, match=complaint):
        side_by_side.measure(call, "cpu")


def test_a_call_that_goes_wrong_only_when_it_is_repeated_fails(script):
    calls, side_by_side, turns = script("calls.call"), script("side_by_side"), itertools.count()

    def pool(x):  # The reference and the first check take two turns.
        return torch.nn.functional.avg_pool2d(x, 2) + (next(turns) >= 2)

    call = calls.Call("a call", pool, "float32", [calls.values((2, 4, 32, 32))])
    with pytest.raises(side_by_side.Mismatch, match="results differ"):
        side_by_side.measure(call, "cpu")


def test_terms_that_cancel_defeat_a_plain_sum(script):
    side_by_side = script("side_by_side")
    hard = [cliff.call for cliff in script("calls.cliffs").cliffs(TINY) if cliff.call.ordinary]
    assert len(hard) == 3
    for call in hard:
        with pytest.raises(side_by_side.Mismatch, match="results differ"):
            side_by_side.Trial(call, "cpu").check()


def test_a_call_depends_only_on_its_seed_and_its_number(hunt):
    listed = hunt("--list", "--calls", 90)[1].splitlines()
    assert hunt("--list", "--only", 77)[1] == f"{listed[77]}\n"
    assert hunt("--list", "--only", 77, "--seed", 1)[1] != f"{listed[77]}\n"
    assert len({line.partition(":")[2] for line in listed}) == 90


def test_the_fixed_list_runs_and_fills_its_table(script, hunt, tmp_path):
    results, page = tmp_path / "benchmarks/results/rows.json", tmp_path / "docs/performance.md"
    for path in results, page:
        path.parent.mkdir(parents=True)
    page.write_text("<!-- begin cliffs, cpu -->\n<!-- end -->\n")
    assert "Failed: 0." in hunt("--cliffs", "--json", results)[1]
    rows = json.loads(results.read_text())["rows"]
    assert [row["number"] for row in rows] == list(range(31))
    assert all(row["times"][who]["device"] > 0 for row in rows for who in ("PyTorch", "gridstride"))
    lines = script("update_docs").generated(tmp_path)[page].splitlines()[4:-2]
    assert [not line.endswith("|  |") for line in lines] == ["cancels" in line for line in lines]
    assert len(lines) == len(rows)


@pytest.fixture
def with_times(script, monkeypatch):
    """Gives each call in turn these times for gridstride and for PyTorch, or this error."""

    def patch(*answers):
        waiting = list(answers)

        def measure(call, device):
            if isinstance(answer := waiting.pop(0), Exception):
                raise answer
            names = "gridstride", "PyTorch", "ordinary"
            return {"forward": {n: {"device": t} for n, t in zip(names, answer, strict=False)}}

        module = script("hunt")
        monkeypatch.setattr(module, "measure", measure)
        monkeypatch.setattr(module, "outcomes", lambda run, jobs, _: ((j, run(j)) for j in jobs))

    return patch


@pytest.mark.parametrize(
    ("options", "answer", "status"),
    [
        (["--only", 0], (100, 50), 0),
        (["--only", 0], (50, 5), 0),
        (["--only", 0], (51, 25), 1),
        (["--only", 0], ValueError("oops"), 1),
        (["--only", 0, 1, "--seconds", 0], (1, 1), 1),
        (["one-hot", "--cliffs"], (21, 10), 1),
        (["k401", "--cliffs"], (101, 100), 1),
        (["k401", "--cliffs"], (100, 100), 0),
        (["gs.sum", "--cliffs"], (800, 1, 100), 0),
        (["gs.sum", "--cliffs"], (801, 1000, 100), 1),
    ],
)
def test_the_exit_status(hunt, with_times, options, answer, status):
    with_times(answer)
    assert hunt(*options)[0] == status


def test_the_tables_count_every_pass_and_list_the_slowest_first(hunt, with_times):
    with_times((10, 40), (60, 20), ValueError("oops"), (40, 10), (800, 100), (100, 150))
    text = hunt("--calls", 6)[1]
    assert "| All | 6 | 1 | 5 | 1.74 | 1 | 1 | 0 | 3 | 2 | 8.00 |" in text
    assert [line.split()[1] for line in text.splitlines()[2:5]] == ["4", "1", "5"]
    assert "failed: ValueError: oops" in text
    assert text.endswith("--only 1 4\n")


def test_a_job_that_raises_crashes_or_hangs_costs_only_its_own_result(script):
    outcomes = script("worker").outcomes
    results = [result for _, result in outcomes(int, ["1", "x", "3"], 60)]
    assert (results[0], type(results[1]), results[2]) == (1, ValueError, 3)
    assert [isinstance(result, Exception) for _, result in outcomes(os._exit, [1], 60)] == [True]
    results = [result for _, result in outcomes(time.sleep, [600, 0], 1)]
    assert (isinstance(results[0], Exception), results[1]) == (True, None)
