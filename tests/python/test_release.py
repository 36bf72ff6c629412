"""Each release's bits, interface and stored files, against what was recorded from it."""

import json
import pickle

import pytest

import gridstride as gs
from dropin import run_python
from kinds import every_torch_device, need
from release import RECORDS, calls, interface, models

RELEASES = sorted(folder.name for folder in RECORDS.iterdir())
every_release = pytest.mark.parametrize("release", RELEASES)


def recorded(release, title):
    return json.loads((RECORDS / release / f"{title}.json").read_text())


@every_torch_device
@pytest.mark.parametrize(
    ("release", "case"), [(r, case) for r in RELEASES for case in recorded(r, "digests")]
)
def test_results_and_gradients_keep_their_bits(device, release, case):
    need(device)
    wanted = recorded(release, "digests")[case]
    assert {dtype: calls.digests(case, dtype, device) for dtype in wanted} == wanted


def test_every_operator_has_a_case():
    others = {"get_include", "info", "set_num_threads", "synchronize"}
    assert set(gs.__all__) - set(calls.CASES) == others


@every_release
def test_signatures_only_gain_optional_arguments(release):
    current = interface.signatures()
    for name, old in recorded(release, "interface")["signatures"].items():
        positional = [p for p in old if not p.startswith("KEYWORD_ONLY")]
        assert current[name][: len(positional)] == positional, name
        assert set(old) <= set(current[name]), name
        assert all("=" in p for p in set(current[name]) - set(old)), name


@every_release
def test_schemas_flags_and_exception_types_stay(release):
    old = recorded(release, "interface")
    assert old["schemas"].items() <= interface.schemas().items()
    for command, flags in old["flags"].items():
        assert set(flags) <= set(interface.flags()[command])
    for mistake, classes in old["exceptions"].items():
        assert classes
        assert set(classes) <= set(interface.caught_by(mistake)), mistake


@every_release
def test_an_exported_program_loads_after_one_import(release):
    script = f"""if True:
        import torch, gridstride.torch
        program = torch.export.load({str(RECORDS / release / "exported.pt2")!r})
        from release import calls, models
        print(calls.digest(program.module()(models.example_input())))
    """
    assert run_python("-c", script).strip() == recorded(release, "stored")["exported.pt2"]


@every_release
@every_torch_device
def test_a_pickled_converted_model_loads(release, device):
    need(device)
    modules = pickle.loads((RECORDS / release / "converted.pickle").read_bytes()).to(device)
    results = models.run_modules(modules, models.example_input(device))
    assert calls.digest(results) == recorded(release, "stored")["converted.pickle"]
    assert list(map(type, modules.values())) == list(map(type, models.converted_modules().values()))
