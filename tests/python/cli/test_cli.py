import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gridstride as gs
from gridstride._bench import clock
from gridstride._catalogue import CATALOGUE
from gridstride._catalogue.case import Trial, as_tuple
from gridstride._cli import check, main, mirror
from kinds import need


def test_description(capsys):
    assert main([]) == 0
    text = capsys.readouterr().out
    assert f"gridstride {gs.__version__}" in text
    assert gs.info()["cpu_instruction_set"] in text


def test_the_two_versions_agree():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    assert project["project"]["version"] == gs.__version__


def test_check_passes_on_a_gpu_and_says_so_without_one():
    assert main(["check"]) == (0 if gs.info()["gpus"] else 2)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_cases_of_the_check_give_known_results_on_the_cpu(dtype):
    """They are integers, for which PyTorch is exact too."""
    for case in check.cases(dtype):
        trial, reference = Trial(case), Trial(replace(case, library="PyTorch"))
        reference.arrays = tuple(torch.from_numpy(x.copy()) for x in trial.arrays)
        found = check.result_bytes(trial.ours, trial.arrays, None, gradients=False)
        results = as_tuple(trial.ours(*trial.arrays))
        pairs = zip(reference.wanted, results, strict=True)
        assert found == [x.numpy().astype(y.dtype).tobytes() for x, y in pairs], case.label


def test_check_covers_every_operator():
    covered = {case.entry.operator for t in ("float32", "int32") for case in check.cases(t)}
    assert covered == {entry.operator for entry in CATALOGUE.values()}


@pytest.fixture
def few_checks(monkeypatch):
    monkeypatch.setattr(check, "CATALOGUE", {name: CATALOGUE[name] for name in ("add", "fill")})


def test_check_notices_a_difference(monkeypatch, capsys, few_checks):
    need("cuda")
    original = mirror.Mirror.run

    def spoiled(self, *arguments):
        outputs = original(self, *arguments)
        if self._gpu is not None:
            outputs[0][...] = -outputs[0]
        return outputs

    monkeypatch.setattr(mirror.Mirror, "run", spoiled)
    assert main(["check"]) == 1
    assert "differs from the CPU" in capsys.readouterr().out


def test_check_notices_a_gpu_that_leaves_its_output_unwritten(monkeypatch, capsys, few_checks):
    def idle_gpu(function, arrays, gpu, gradients):
        return [(function(*arrays) if gpu is None else arrays[-1]).tobytes()]

    monkeypatch.setattr(check, "result_bytes", idle_gpu)
    monkeypatch.setattr(gs, "info", lambda: {"gpus": [{"name": "An idle GPU"}]})
    assert main(["check"]) == 1
    assert "An idle GPU: 0 checks agree" in capsys.readouterr().out


def test_bench_table_json_and_plot(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(clock.BATCH_SECONDS, "cpu", 1e-4)
    report, picture = tmp_path / "rows.json", tmp_path / "rows.png"
    assert (
        main(["bench", "cpu", "--size", "12", "--json", str(report), "--plot", str(picture)]) == 0
    )
    rows = json.loads(report.read_text())["rows"]
    assert {row["peer"] for row in rows} == {"NumPy", "PyTorch", "JAX"}
    for row in rows:
        assert {"case", "dtype", "device", "agrees"} <= set(row)
        assert min(row["microseconds"], row["peer_microseconds"], row["gigabytes_per_second"]) > 0
    assert len(capsys.readouterr().out.splitlines()) == len(rows) + 1
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_bench_on_a_gpu_leaves_the_host_out_of_the_device_time(capsys):
    need("cuda")
    assert main(["bench", "cuda", "add, bias", "--size", "12", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert {row["library"] for row in rows} == {"PyTorch", "CuPy", "JAX"}
    for row in rows:
        assert row["peer_microseconds"] > 0
        assert row["times"]["gridstride"].get("wall", False) == (row["library"] == "JAX")


def test_bench_filter(capsys):
    assert main(["bench", "DOT", "numpy", "--size", "12", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["case"] for row in rows] == ["dot", "vecdot, rows of 1024"]
    assert main(["bench", "nothing"]) == 2
    assert main(["bench", "axpy"]) == 2
    assert main(["bench", "axpy", "cpu", "--all", "--size", "12"]) == 0
