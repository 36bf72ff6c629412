"""What docs/training.md and docs/errors.md say and quote, where a doctest cannot hold it."""

import ast
import re
import textwrap
from pathlib import Path

import pytest
import torch

from dropin import replaced, run_python, start_python
from gridstride._cli import main
from kinds import need

ROOT = Path(__file__).parents[3]
TRAINING = (ROOT / "docs/training.md").read_text()
ERRORS = (ROOT / "docs/errors.md").read_text()
AUDIT_ME = ROOT / "examples/audit_me.py"


def test_the_audit_example_is_clean_with_the_one_line():
    output = run_python("-m", "gridstride", "audit", "--deterministic", AUDIT_ME)
    assert "gridstride audit: clean" in output
    assert "upsample_bilinear2d_backward(1)" in output


def findings(report, title):
    """Each operator in one section of a printed report, with its first line in the example."""
    section = report.partition(f"{title}\n")[2].partition("\n\n")[0]
    return set(re.findall(r"^  (\S+) +\d+ calls? +\S*audit_me\.py:(.*)", section, re.MULTILINE))


def test_the_report_from_a_gpu_is_real():
    need("cuda")
    run = start_python("-m", "gridstride", "audit", AUDIT_ME)
    assert run.returncode == 1, run.stdout + run.stderr
    (shown,) = re.findall(r"```text\n(.*?)```", TRAINING, re.DOTALL)
    raising = "Would raise in deterministic mode"
    assert findings(shown, raising) == findings(run.stdout, raising) != set()
    # The pooling's race is rare, and a convolution's depends on the algorithm that cuDNN picks.
    resizing = {x for x in findings(shown, raising) if x[0] == "upsample_bilinear2d_backward"}
    assert resizing
    for report in shown, run.stdout:
        assert resizing <= findings(report, "Gives other bits when run again")


def test_data_parallel_training_repeats():
    example = ROOT / "examples/data_parallel.py"
    (snippet,) = re.findall(r"data_parallel.py -->\n```python\n(.*?)```", TRAINING, re.DOTALL)
    assert textwrap.indent(snippet, "    ") in example.read_text()
    digests = re.findall(r"\b[0-9a-f]{16}\b", run_python(example))
    assert digests == digests[:1] * 4 != []


WORKERS = """if True:
    import random, numpy as np, torch, gridstride.torch

    class Draws(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.tensor([random.random(), np.random.random(), torch.rand(()).item()])

    def last_epoch(seeds, workers=2, **options):
        loader = torch.utils.data.DataLoader(
            Draws(), shuffle=True, num_workers=workers, multiprocessing_context="fork", **options
        )
        for seed in seeds:
            gridstride.torch.make_deterministic(seed, devices="cpu")
            draws = torch.cat(list(loader))
        return draws

    wanted = last_epoch([1])
    assert last_epoch([1]).equal(wanted)
    assert (last_epoch([2]) != wanted).all()
    assert not last_epoch([1], workers=1).equal(wanted)
    assert last_epoch([0, 1]).equal(wanted)
    assert not last_epoch([0, 1], persistent_workers=True).equal(wanted)
"""


def test_workers_repeat_and_resume_unless_they_persist_or_their_number_changes():
    run = start_python("-c", WORKERS)
    assert run.returncode == 0, run.stderr


def strings_of_the_package():
    """Each as a list of its literal parts, with `None` for each field of an f-string."""
    for path in (ROOT / "python/gridstride").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield [x.value if isinstance(x, ast.Constant) else None for x in node.values]
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield [node.value]


def starts(parts, quote):
    """Whether the quote is the start of the string. A field matches one word."""
    if not parts or not quote:
        return not quote
    first, *rest = parts
    if first is None:
        word = re.match(r"[\w.]+", quote)
        return bool(word) and starts(rest, quote[word.end() :])
    return first.startswith(quote) or (
        quote.startswith(first) and starts(rest, quote[len(first) :])
    )


QUOTES = [
    *re.findall(r"^\| `([^`]+)` \|", ERRORS, re.MULTILINE),
    *re.findall(r"```text\n(.*)\n```", ERRORS),
]
FROM_A_GPU = [quote for quote in QUOTES if "index_add: ..." in quote]
FROM_THE_COMMAND = [quote for quote in QUOTES if quote.startswith("train.py")]
(OVERLAP,) = [quote for quote in QUOTES if "left a call" in quote]


def test_the_package_holds_each_other_quoted_message():
    strings = list(strings_of_the_package())
    quotes = set(QUOTES) - {*FROM_A_GPU, *FROM_THE_COMMAND, OVERLAP}
    assert len(quotes) > 15
    assert {quote for quote in quotes if not any(starts(x, quote) for x in strings)} == set()


def test_the_warning_about_an_overlap_is_quoted_whole():
    x = torch.zeros(4, 4)
    with replaced("cpu"), pytest.warns(RuntimeWarning, match=f"^{re.escape(OVERLAP)}$"):
        x[:, 0].index_add_(0, torch.tensor([0, 1, 1, 3]), x[0])


def test_the_messages_of_the_audit_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for text, quote in zip(["1 / 0", "raise SystemExit(1)", "pass"], FROM_THE_COMMAND, strict=True):
        Path("train.py").write_text(text)
        assert main(["audit", "train.py"]) == 2
        assert quote in capsys.readouterr().err


def test_the_three_forms_of_bad_data_on_a_gpu():
    need("cuda")
    script = """if True:
        import sys, torch, gridstride.torch
        gridstride.torch.enable()
        out, index = torch.zeros(4, device="cuda"), torch.tensor([99], device="cuda")
        out.index_add(0, index, out[:1])
        try:
            gridstride.synchronize()
        except IndexError as error:
            print(error, file=sys.stderr)
        out.index_add(0, index, out[:1])
    """
    run = start_python("-c", script)
    assert (run.returncode, len(FROM_A_GPU)) == (1, 3)
    for quote in FROM_A_GPU:
        pattern = re.escape(quote).replace(re.escape("..."), ".*")
        assert re.search(f"^{pattern}$", run.stderr, re.MULTILINE), run.stderr
