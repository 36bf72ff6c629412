"""The scripts in benchmarks/, as a user runs them."""

import json
import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from dropin import run_python, start_python

ROOT = Path(__file__).parents[3]
SCRIPTS = ROOT / "benchmarks"
SMALL = ["--megabytes", "0.1", "--size", "16", "--threads", "1"]


def start_spoilt(spoil, *options):
    """Runs run.py after these lines of Python, with short timings."""
    program = f"""if True:
        import runpy, sys, gridstride as gs
        from gridstride._bench import clock
        from gridstride._catalogue.case import Trial
        sys.path.insert(0, {str(SCRIPTS)!r})
        clock.BATCH_SECONDS["cpu"] = 1e-4
        {spoil}
        runpy.run_path({str(SCRIPTS / "run.py")!r}, run_name="__main__")
    """
    return start_python("-c", program, *options, *SMALL)


def run(*options):
    finished = start_spoilt("", *options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "failed" not in finished.stdout
    return finished.stdout


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)


def test_the_pooling_table_runs_and_agrees_with_pytorch():
    text = run("pooling", "--filter", "pool2d bfloat16")
    assert text.count(", backward, ") == 6 * 2 * 2  # They are the cases, sizes and layouts.
    assert text.count("| backward |") == 6 * 2


@pytest.mark.slow
def test_the_pooling_steps_run_and_their_mean_leaves_out_the_sliding_max():
    text = run("pooling_steps", "--filter", "max_pool2d, s1 bfloat16")
    assert text.count("| max_pool2d, k5 s1 p2, odd 10^8 | channels-") == 2
    assert "| Percent of copy bandwidth, geometric mean |  |  |" in text
    text = run("pooling_steps", "--filter", "adaptive_avg_pool2d bfloat16")
    assert re.search(r"bandwidth, geometric mean \|  \| \d+% \|", text)


@pytest.mark.slow
def test_the_resampling_table_runs_and_agrees_with_pytorch():
    text = run("resampling", "--filter", "64x64 backward bfloat16")
    assert text.count("| backward |") == 6 * 2  # They are the usual cases, in both layouts.
    assert re.search(r"resizing alone, geometric mean \|  \| [\d.]+ \|  \| [\d.]+ \|", text)


@pytest.mark.slow
def test_the_sampling_tables_run_and_agree_with_pytorch():
    text = run("sampling", "--filter", "float32")
    assert len(re.findall(r"\| (one cell|half clamped) \| [\d.]+ \| [\d.]+ \|", text)) == 7 * 2
    assert re.search(r"Ratio to PyTorch, worst (\| [\d.]+ \|  ){3}\|", text)
    for name, count in ("roi_align", 4 * 2), ("sparse_matmul", 3), ("index_select", 3):
        assert text.count(f"| {name}, ") == count


def test_xla_computes_the_same_steps(scripts):
    import suites
    from baselines import xla
    from gridstride._catalogue.case import Trial

    scale = suites.Scale("cpu", size=10, powers=(), megabytes=0.01)
    wanted = r"(nearest|6x6|bicubic, 128|replicate|avg_pool2d, k3).*float32"
    cases = [
        case
        for name in ("training", "resampling_steps")
        for case in suites.SUITES[name].cases(scale)
        if re.search(wanted, case.label)
    ]
    programs = xla.Programs(cases)
    assert [programs.step(Trial(case))["agrees"] for case in cases] == [True] * 5


ZEROS = """for name in "avg_pool2d", "adaptive_avg_pool2d":
            setattr(gs, name, lambda *a, pool=getattr(gs, name), **k: pool(*a, **k) * 0)"""
NO_REFERENCE = "Trial.wanted = property(lambda self: 1 / 0)"
ZERO_REFERENCE = "Trial.wanted = property(lambda self: self.work(self.ours)()[None])"
TABLE = ["pooling", "--filter", "avg_pool2d k3 forward bfloat16"]
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("spoil", "options", "verdict"),
    [
        ("", TABLE, "WRONG RESULT"),
        slow(NO_REFERENCE, TABLE, "failed with ZeroDivisionError"),
        slow(ZERO_REFERENCE, TABLE, "failed with ValueError: the reference is all zeros"),
        slow(
            "",
            ["sweep", "--powers", "3", "4", "5", "--filter", "adaptive_avg_pool2d 1, bfloat16"],
            "WRONG RESULT",
        ),
    ],
    ids=["the table", "without its reference", "with a reference of zeros", "the sweep"],
)
def test_an_average_of_all_zeros_fails(spoil, options, verdict, tmp_path):
    report = tmp_path / "rows.json"
    finished = start_spoilt(f"{ZEROS}\n        {spoil}", *options, "--json", report)
    assert finished.returncode == 1
    assert verdict in finished.stdout, finished.stderr
    assert "| failed |" in finished.stdout
    rows = json.loads(report.read_text())["rows"]
    assert len(rows) >= 3  # The run went on after the first of them.
    assert not any(row["agrees"] for row in rows)


@pytest.mark.slow
def test_the_sums_run_and_their_results_are_right():
    text = run("calls", "sums", "scatters", "distributed", "--filter", "float32 PyTorch")
    assert "19 rows" in text


@pytest.mark.slow
def test_the_sweep_agrees_with_pytorch():
    assert run("sweep", "--powers", "3", "--filter", "bfloat16").count("| bfloat16 |") == 22


@pytest.mark.slow
def test_the_integer_sums_and_the_jitted_calls_are_right():
    assert "34 rows" in run("integer_sums", "jax")


def swept(power, microseconds, host=9.0):
    """A made-up row of the sweep, whose copy would take 10^(power - 6) microseconds."""
    times = {"device": microseconds, "host": host}
    return {
        **{"suite": "sweep", "case": "add", "size": f"odd 10^{power}", "pass": "forward"},
        **{"dtype": "float32", "device": "cuda", "library": "PyTorch", "agrees": True},
        **{"bytes": 3 * 10**power, "times": {"gridstride": times, "PyTorch": times}},
    }


def write_report(path, *rows):
    info = {"num_threads": 1, "gpus": [{"name": "A GPU"}]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"info": info, "copy_bandwidth": {"cuda": 3000}, "rows": rows}))
    return path


def test_the_page_is_what_the_committed_results_generate(scripts):
    import update_docs

    files = update_docs.generated()
    for path, text in files.items():
        assert path.read_text() == text, "run `make bench-docs`"
    marked = re.findall(r"<!-- begin (.+?) -->", "".join(files.values()))
    assert len(marked) > 10
    assert set(marked) <= set(update_docs.texts_of(ROOT))  # So no table is left from an older run.


def model(name, default, ours, deterministic):
    times = {"PyTorch": {"device": default, "peak_bytes": 8}, "deterministic": deterministic}
    times["gridstride"] = {"device": ours, "peak_bytes": 4}
    row = {"suite": "models", "case": name, "dtype": "float32", "mode": "eager", "agrees": True}
    return row | {"times": times, "machine": "A GPU", "pytorch": "2"}


def test_the_chart_and_the_table_of_models_show_each_variant(scripts):
    import chart
    import summaries

    rows = [model("A", 4e3, 1e3, {"raises": "put_"}), model("B", 2e3, 2e3, {"device": 18e3})]
    labels = [element.text for element in ElementTree.fromstring(chart.draw_models(rows)).iter()]
    shown = [label for label in labels if label][-8:]
    assert shown == ["A", "1.00", "raises an error", "0.25", "B", "1.00", "… 9.00", "1.00"]
    text = summaries.models(rows)
    assert "| A | float32 | 4.0 | raises | 1.0 | 4.00 | 0.50 |" in text
    assert "| **Geometric mean, eager** |  |  |  |  | 2.00 | 0.50 |" in text
    with pytest.raises(ValueError, match="bad row"):
        summaries.models([rows[0] | {"agrees": False}])


def test_a_family_has_the_mean_and_the_worst_of_its_own_rows(scripts):
    import summaries

    def row(case, ours):
        times = {"gridstride": {"device": ours}, "PyTorch": {"device": 200}}
        return swept(8, ours) | {
            "suite": "sums",
            "case": case,
            "times": times,
            "copy_bandwidth": 3000,
        }

    text = summaries.operators([row("a", 100), row("b", 400), row("a, cancelling", 2000)])
    assert text.splitlines()[2:] == [
        "| Sums along axes | float32 | 2 | 1.00 | 0.50 | 50% |",
        "| Sums along axes, whose terms cancel | float32 | 1 | 0.10 | 0.10 | 5% |",
    ]


def test_only_tables_with_results_are_filled_and_a_cliff_is_marked(scripts, tmp_path):
    import update_docs

    other = "<!-- begin sums, cuda -->\nKept.\n<!-- end -->\n"
    page = tmp_path / "docs/performance.md"
    page.parent.mkdir()
    page.write_text(f"<!-- begin sweep, cuda -->\nReplaced.\n<!-- end -->\n{other}")
    rows = swept(7, 5), swept(8, 100), swept(9, 1250)  # The first of them fits in the cache.
    write_report(tmp_path / "benchmarks/results/gpu.json", *rows)
    text = update_docs.generated(tmp_path)[page]
    assert "| add | float32 | 9.0 | 9.0 | 200% | 100% | 80% ! | 1.00 |" in text
    assert "Replaced" not in text
    assert text.endswith(other)
    write_report(tmp_path / "benchmarks/results/again.json", rows[0])
    with pytest.raises(ValueError, match="the same row"):
        update_docs.generated(tmp_path)


def test_two_reports_are_compared_row_by_row(tmp_path):
    old = write_report(tmp_path / "old.json", swept(8, 100), swept(9, 1000))
    new = write_report(tmp_path / "new.json", swept(9, 1000, host=18), swept(8, 102))
    text = run_python(SCRIPTS / "compare.py", old, new)
    assert "| 100 | 102 | 1.020 | 9.0 | 9.0 | 1.000 |" in text
    assert "| 1000 | 1000 | 1.000 | 9.0 | 18.0 | 2.000 ! |" in text
    assert start_python(SCRIPTS / "compare.py", old, new, "--percent", "1").returncode == 1
    write_report(new, swept(8, 100))
    assert "Missing" in start_python(SCRIPTS / "compare.py", old, new).stdout
