"""The scripts in benchmarks/ that try the drop-in: models, small steps and repeatability."""

import argparse
import itertools
import json
import sys

import pytest
import torch

from dropin import deterministic

CLEAN = {"unseen": [], "would_raise": [], "differs": [], "fell_back": []}
DIRTY = CLEAN | {"differs": ["mm"]}
PARTIAL = CLEAN | {"unseen": ["torch.compile"]}


@pytest.fixture
def run(script, monkeypatch, capsys):
    """Runs a script in this process, which saves importing PyTorch."""

    def run(name, *options):
        monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
        status, text = script(name).main(), capsys.readouterr().out
        assert status == 0, text
        return text

    return run


@pytest.mark.slow
def test_two_models_repeat_across_processes_and_audit_clean(run, tmp_path):
    options = "--tiny", "--rounds", "1", "--steps", "1", "--teams", "1", "--profile"
    path = tmp_path / "rows.json"
    text = run("models", "graph eager", *options, "--json", path)
    assert text.count("| identical | clean |") == 2 * 2  # Each comes at once, and in the table.
    assert text.count("| All kernels |") == 2
    first, second = json.loads(path.read_text())["rows"]
    assert first["times"]["deterministic"]["device"] > 0
    assert first["digests"] != second["digests"]
    assert first["audits"]["gridstride"]["replaced"]
    assert not first["audits"]["PyTorch"]["replaced"]


class Answers:
    """A team whose audits are given."""

    def __init__(self, audits):
        self.audits, self.is_closed = audits, False

    def call(self, roles, method):
        return {role: dict(audit) for role, audit in zip(roles, self.audits, strict=True)}

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize(
    ("digests", "audits", "complaint", "cells"),
    [
        ("aa", (DIRTY, CLEAN), "", "| identical | clean | `mm` |"),
        ("ab", (DIRTY, CLEAN), "different weights", "| different | clean | `mm` |"),
        ("aa", (DIRTY, DIRTY), "expected no findings", "| identical | `mm` | `mm` |"),
        (
            "aa",
            (DIRTY, PARTIAL),
            "only [] unchecked",
            "| no findings; not checked: torch.compile |",
        ),
        ("aa", (CLEAN, CLEAN), "does not name mm", "| identical | clean | clean |"),
        ("aa", (DIRTY, {"error": "oops"}), "oops", "| identical | failed | `mm` |"),
    ],
)
def test_a_model_is_bad_unless_all_checks_pass(script, capsys, digests, audits, complaint, cells):
    models = script("models")
    job = models.Job("Graph network on a CSR matrix", "eager", "cuda", tiny=False)
    row = models.first_row(job) | {"digests": list(digests)}
    run = models.Run(job, Answers(audits), argparse.Namespace(), row)
    run.attempt(models.audit)
    assert run.row["agrees"] == (not complaint)
    assert run.team.is_closed == (complaint == "oops")
    assert complaint in capsys.readouterr().out
    assert cells in models.models_table([run.row])


@pytest.mark.parametrize(("audit", "agrees"), [(PARTIAL, True), (CLEAN, False)])
def test_a_compiled_model_must_have_run_compiled(script, audit, agrees):
    models = script("models")
    job = models.Job("VGG-16", "compiled", "cuda", tiny=False)
    row = models.first_row(job) | {"digests": ["a", "a"]}
    models.audit(models.Run(job, Answers([PARTIAL, audit]), argparse.Namespace(), row))
    assert row["agrees"] == agrees


def test_the_summary_has_the_mean_and_the_worst_of_all_models_or_nothing(script):
    def row(name, time, peak):
        times = {"PyTorch": {"device": 1, "peak_bytes": 10}}
        times["gridstride"] = {"device": time, "peak_bytes": peak}
        return {"case": name, "dtype": "float32", "mode": "eager", "times": times}

    table, rows = script("pytorch_tables").models_table, [row("A", 2, 10), row("B", 0.125, 40)]
    assert "| Eager (2) | 0.50 | 2.00 (A) | 2.00 | 4.00 (B) |" in table(rows)
    assert "| Eager (3) | failed | failed |" in table([*rows, rows[0] | {"case": "C", "times": {}}])


def test_a_profile_accounts_for_the_whole_difference(script):
    same = {f"kernel {number}": (100, 1) for number in range(20)}
    text = script("pytorch_tables").profile_table(
        same | {"atomic": (1000, 2)}, same | {"ordered": (4000, 3)}
    )
    assert text.splitlines()[2] == "| +4.00 | 0.00 | 4.00 | 0 | 3 | `ordered` |"
    assert "| -1.00 | 1.00 | 0.00 | 2 | 0 | `atomic` |" in text
    assert text.endswith("| +3.00 | 3.00 | 6.00 | 22 | 23 | All kernels |")


def test_every_small_step_reaches_gridstride(script, run, monkeypatch):
    monkeypatch.setattr(script("small_steps"), "STEPS", 1)
    assert len(run("small_steps", "--rounds", "1").splitlines()) == 2 + 7


def test_a_probe_tells_repeating_differing_raising_and_failing_apart(script):
    probes, counter = script("probes"), itertools.count(1)

    def verdicts(call):
        probe = probes.Probe(call, (probes.trained(8),))
        return script("repeatability").try_probe("a call", probe, "cpu")

    def with_a_changing_gradient(x):
        result = x * 2
        result.register_hook(lambda gradient: gradient * next(counter))
        return result

    assert verdicts(torch.sin) == {"forward": "repeats", "backward": "repeats"}
    assert verdicts(lambda x: x + next(counter)) == {"forward": "differs", "backward": "repeats"}
    assert verdicts(with_a_changing_gradient) == {"forward": "repeats", "backward": "differs"}
    with deterministic():
        assert verdicts(lambda x: x.put(torch.arange(8), x)) == {"forward": "raises"}
    for broken in lambda x: x.view(3), lambda x: x * 0, lambda x: x / 0:
        assert verdicts(broken) == {"forward": "failed"}


def test_the_manual_lists_what_is_left_and_what_could_not_be_tried(script, run, tmp_path):
    results = tmp_path / "benchmarks/results/rows.json"
    page = tmp_path / "docs/pytorch.md"
    for path in results, page:
        path.parent.mkdir(parents=True)
    page.write_text("<!-- begin repeatability, cpu -->\n<!-- end -->\n")
    options = "put", "--device", "cpu", "--json", results
    run("repeatability", *options)
    report = json.loads(results.read_text())
    report["rows"][0] |= {"agrees": False}
    report["rows"][0]["verdicts"]["gridstride"]["backward"] = "failed"
    results.write_text(json.dumps(report))
    text = script("update_docs").generated(tmp_path)[page]
    assert "Of 4 calls" in text
    assert "2 repeat after" in text
    assert "| `index_put`, accumulating | " in text
    assert "| the probe failed |" in text
    assert "| forward raises | forward raises |" in text
