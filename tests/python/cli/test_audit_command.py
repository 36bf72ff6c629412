import sys
import textwrap

import pytest

import gridstride.torch
from gridstride._cli import main

TRAINING = """\
import torch
weight = torch.ones(3, requires_grad=True)
optimiser = torch.optim.SGD([weight], lr=1)
for _ in range(2):
    weight.sum().backward()
    {}
    try:
        optimiser.step()
    except Exception:
        pass
    print("went on")
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *arguments, options=()):
        script = tmp_path / "train.py"
        script.write_text(textwrap.dedent(text))
        status = main(["audit", *options, str(script), *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("pass", 0, "audit: clean"),
        ("torch.ones(2).put_(torch.tensor([0]), torch.ones(1))", 1, "train.py:6"),
        ("torch.nn.DataParallel(torch.nn.ReLU()).parallel_apply([abs], [(1,)], None)", 3, "DataP"),
    ],
)
def test_it_stops_at_the_first_step_with_a_status_for_ci(run, line, status, words, monkeypatch):
    monkeypatch.setattr("torch.nn.DataParallel.parallel_apply", lambda *_: None)  # it needs GPUs
    found, out, _ = run(TRAINING.format(line))
    assert found == status
    assert words in out
    assert "went on" not in out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pass", "ended without an optimiser step"),
        ("raise SystemExit(0)", "ended without an optimiser step"),
        ("raise SystemExit(1)", "exited with 1"),
        ("1 / 0", "ZeroDivisionError"),
        ("def", "SyntaxError"),
    ],
)
def test_a_script_that_fails_or_never_steps_is_not_clean(run, text, words):
    status, out, errors = run(text)
    assert (status, out) == (2, "")
    assert words in errors


RACING = TRAINING.format("torch.ones(2).put_(torch.tensor([0]), torch.ones(1))")


def test_a_step_before_any_backward_pass_does_not_count(run):
    status, out, _ = run(RACING.replace("for _ in", "optimiser.step()\nfor _ in"))
    assert (status, "put_" in out) == (1, True)


def test_training_on_another_thread_is_not_clean(run):
    thread = f"threading.Thread(target=exec, args=({RACING!r}, {{}}))"
    status, out, errors = run(f"import threading\nt = {thread}\nt.start(), t.join()")
    assert (status, out) == (2, "went on\n" * 2)
    assert "main thread" in errors


def test_the_script_may_change_its_folder_and_its_output(tmp_path, monkeypatch, capsys):
    start = "import io, os, sys; os.chdir('/'); open(__file__).close(); sys.stdout = io.StringIO()"
    (tmp_path / "train.py").write_text(f"{start}\n{RACING}")
    monkeypatch.chdir(tmp_path)
    assert main(["audit", "train.py"]) == 1
    assert "put_" in capsys.readouterr().out


def test_a_missing_script_is_named(tmp_path, capsys):
    assert main(["audit", str(tmp_path / "absent.py")]) == 2
    assert "absent.py" in capsys.readouterr().err


def test_the_script_runs_as_python_would_run_it(run, tmp_path, monkeypatch):
    calls, before = [], (sys.argv[:], sys.path[:])
    monkeypatch.setattr(gridstride.torch, "make_deterministic", lambda: calls.append(1))
    text = "import sys; print(__name__, sys.argv, sys.path[0])"
    arguments = "--deterministic", "-h", "--", "x"
    _, out, _ = run(text, *arguments)
    assert out == f"__main__ {[str(tmp_path / 'train.py'), *arguments]} {tmp_path}\n"
    assert (calls, (sys.argv, sys.path)) == ([], before)
    run(text, options=["--deterministic"])
    assert calls == [1]
