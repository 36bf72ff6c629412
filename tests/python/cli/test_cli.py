import json
import tomllib
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import gridstride as gs
from dropin import as_tuple
from gridstride._cli import bench, check, main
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


def test_the_cases_of_the_check_give_known_results_on_the_cpu():
    """Integers, for which NumPy and PyTorch are exact too."""

    def pooled(function, *arguments, **options):
        def reference(x):
            x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
            values, indices = function(x, *arguments, return_indices=True, **options)
            (gradient,) = torch.autograd.grad(values, x, values)
            return values.int(), indices, gradient.long().int()

        return reference

    def scattered(x, index, source):
        return torch.tensor(x).scatter_add(1, torch.tensor(index).long(), torch.tensor(source))

    def total(axis=None):
        return lambda x: x.sum(axis, dtype=np.int64)

    def unpooled(x):
        values, indices = functional.max_pool2d(torch.tensor(x).double(), 3, 2, return_indices=True)
        return functional.max_unpool2d(values, indices, 3, 2, output_size=x.shape).int()

    def fractional(x):  # the windows come from our own generator
        values, indices = gs.fractional_max_pool3d(x, 2, (12, 14, 16), return_indices=True, seed=1)
        planes = torch.tensor(x).flatten(2)
        indices = torch.tensor(indices).flatten(2)
        values = planes.gather(2, indices)
        return values, indices, torch.zeros_like(planes).scatter_add(2, indices, values)

    references = {
        "fill": lambda x: np.full_like(x, 3),
        "add": np.add,
        "subtract": np.subtract,
        "multiply": np.multiply,
        "copy": np.copy,
        "dot": lambda a, b: a.astype(np.int64) @ b,
        "vecdot": lambda a, b: (a.astype(np.int64) * b).sum(-1),
        "divmod": lambda x: np.divmod(x, -41),
        "unravel_index": lambda x: np.unravel_index(x, (99, 7, 2**22)),
        "sum that": total(),
        "sum of columns": total(0),
        "sum of outer": total((0, 2, 3)),
        "sum of": total(1),
        "index_add": lambda x, i, s: torch.tensor(x).index_add(
            0, torch.tensor(i), torch.tensor(s), alpha=3
        ),
        "scatter_add": scattered,
        "strided": pooled(functional.max_pool2d, 3, 2, 1, ceil_mode=True),
        "global": pooled(functional.adaptive_max_pool2d, 1),
        "adaptive": pooled(functional.adaptive_max_pool3d, (3, 7, 4)),
        "fractional": fractional,
        "unpooling": unpooled,
    }
    for case in check.cases("int32"):
        reference = next(f for start, f in references.items() if case.name.startswith(start))
        wanted = [np.asarray(x).tobytes() for x in as_tuple(reference(*case.inputs))]
        assert case.result_bytes(None) == wanted, case.name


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
