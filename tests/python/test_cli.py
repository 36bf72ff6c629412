import json
import tomllib
from pathlib import Path

import gridstride as gs
from gridstride._cli import bench, check, main
from kinds import need


def test_description(capsys):
    assert main([]) == 0
    text = capsys.readouterr().out
    assert f"gridstride {gs.__version__}" in text
    assert gs.info()["cpu_instruction_set"] in text


def test_the_two_versions_agree():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == gs.__version__


def test_check_passes_on_a_gpu_and_says_so_without_one():
    assert main(["check"]) == (0 if gs.info()["gpus"] else 2)


def test_the_cases_of_the_check_run_on_the_cpu():
    for case in check.cases("int32"):
        assert any(map(any, case.result_bytes(None))), case.name


def test_check_notices_a_difference(monkeypatch, capsys):
    need("cuda")
    original = check.Mirror.read
    monkeypatch.setattr(check.Mirror, "read", lambda self: -original(self))
    assert main(["check"]) == 1
    assert "differs from the CPU" in capsys.readouterr().out


def test_bench_table_json_and_plot(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(bench, "BATCH_SECONDS", 1e-4)
    report, picture = tmp_path / "rows.json", tmp_path / "rows.png"
    assert (
        main(["bench", "cpu", "--size", "12", "--json", str(report), "--plot", str(picture)]) == 0
    )
    rows = json.loads(report.read_text())["rows"]
    assert {row["peer"] for row in rows} == {"NumPy", "PyTorch", "JAX"}
    assert len(capsys.readouterr().out.splitlines()) == len(rows) + 1
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_bench_filter(capsys):
    assert main(["bench", "dot", "numpy", "--size", "12", "--json"]) == 0
    assert [row["case"] for row in json.loads(capsys.readouterr().out)["rows"]] == ["dot"]
    assert main(["bench", "nothing"]) == 2
