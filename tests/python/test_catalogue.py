"""The contract of the Python package, for every example call in the catalogue."""

import itertools

import numpy as np
import pytest

import gridstride as gs
from dropin import run_python
from gridstride._catalogue import CATALOGUE, ENTRIES
from gridstride._catalogue.case import Case, Trial, agrees, as_tuple
from gridstride._catalogue.entry import stored_bytes
from gridstride._catalogue.libraries import Draw, library
from kinds import assert_same, every_kind, every_torch_device, make, need

every_entry = pytest.mark.parametrize("entry", CATALOGUE.values(), ids=list(CATALOGUE))


def cases(entry, dtypes=None, **choices):
    """Every type and layout, at an aligned size and an odd one."""
    sizes = entry.scaled(2, 12), entry.scaled(10, 3, odd=True)
    for size, dtype, layout in itertools.product(sizes, dtypes or entry.dtypes, entry.layouts):
        yield Case(entry, size, dtype, layout, **choices)


def is_right(case):
    trial = Trial(case)
    return trial.is_right(trial.work(trial.ours)())


def test_every_operator_has_an_entry():
    operators = set(gs.__all__) - {"get_include", "info", "set_num_threads", "synchronize"}
    assert {entry.operator for entry in CATALOGUE.values()} == operators


def test_no_two_entries_share_a_name():
    assert len(CATALOGUE) == len(ENTRIES)


def test_the_catalogue_and_the_check_need_only_numpy():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "cupy", "ml_dtypes"]))
        from gridstride._catalogue.case import Trial
        from gridstride._cli import check
        for case in check.cases("float32"):
            if case.size.name == "odd 10^3":
                trial = Trial(case)
                assert check.result_bytes(trial.ours, trial.arrays, None, case.has_gradient)
    """
    run_python("-c", script)


@every_entry
def test_an_entry_calls_the_operator_that_it_names(entry):
    called = []

    class Recorder:
        def __getattr__(self, name):
            called.append(name)
            return getattr(gs, name)

    case = next(cases(entry, library="NumPy"))
    entry.bind(Recorder(), case.size)(*Trial(case).arrays)
    assert called == [entry.operator]


@every_kind
@every_entry
def test_every_kind_of_array_gets_the_bits_of_numpy(kind, entry):
    need(kind)
    is_jax = kind.startswith("jax")
    if is_jax and entry.writes:
        return  # Its arrays cannot be written.
    for case in cases(entry, library="NumPy"):
        # JAX compiles an allocation for each new shape and type, so it gets few of them.
        if is_jax and (case.dtype not in entry.dtypes[1:2] or "odd" not in case.size.name):
            continue
        trial = Trial(case)
        results = as_tuple(trial.ours(*(make(kind, x) for x in trial.arrays)))
        for result, wanted in zip(results, as_tuple(trial.ours(*trial.arrays)), strict=True):
            assert_same(result, wanted)


@every_torch_device
@every_entry
def test_results_agree_with_pytorch(device, entry):
    need(device)
    for case in cases(entry, device=device):
        assert is_right(case), case.label


def test_results_agree_with_numpy():
    """The tests of `bench` do the same for the baselines in JAX and CuPy."""
    for entry in CATALOGUE.values():
        if "NumPy" in entry.baselines:
            for case in cases(entry, entry.dtypes[-1:] + entry.dtypes[2:3], library="NumPy"):
                assert is_right(case), case.label


@every_torch_device
@every_entry
def test_gradients_agree_with_pytorch(device, entry):
    need(device)
    for case in cases(entry, passes="step" if entry.trains else "backward", device=device):
        # In 16 bits, most gradients that are composed of other operators round more than once.
        if case.has_gradient and (entry.trains or case.dtype in ("float32", "float64")):
            assert is_right(case), case.label


@every_entry
def test_a_result_of_zeros_or_with_one_wrong_element_is_not_right(entry):
    trial = Trial(next(cases(entry, entry.dtypes[1:2])))
    first, *others = as_tuple(trial.ours(*trial.arrays))
    assert trial.is_right((first, *others))
    assert not trial.is_right((first * 0, *others))
    spoilt = first.clone(memory_format=trial.library.xp.contiguous_format)
    spoilt.view(-1)[-1] += 1 + first.abs().max() // 4
    assert not trial.is_right((spoilt, *others))


def test_the_comparison_allows_one_rounding_and_no_more():
    numpy, third = library("NumPy", "cpu"), np.array([1 / 3])
    rounded = third.astype(np.float32)
    assert agrees(numpy, rounded, third, 0)
    assert not agrees(numpy, np.nextafter(rounded, np.float32(1)), third, 0)
    assert not agrees(numpy, rounded * np.nan, third, 1)
    assert not agrees(numpy, rounded[None], third, 1)
    with pytest.raises(ValueError, match="all zeros"):
        agrees(numpy, rounded * 0, third * 0, 0)


@pytest.mark.parametrize("place", [0, 9, 20])
def test_a_large_result_is_compared_in_every_slice(monkeypatch, place):
    monkeypatch.setattr("gridstride._catalogue.case.LARGE", 10)
    numpy, wanted = library("NumPy", "cpu"), np.ones(21)
    assert agrees(numpy, wanted.copy(), wanted, 0)
    assert not agrees(numpy, wanted + (np.arange(21) == place), wanted, 0)


@pytest.mark.parametrize("name", ["NumPy", "PyTorch"])
def test_arrays_are_seeded_and_an_expanded_axis_is_stored_once(name):
    first, second = (Draw(library(name, "cpu"), "float32") for _ in range(2))
    x = first(5, 1)
    assert (x == second(5, 1)).all()
    assert (x != first(5, 1)).all()
    assert stored_bytes(first.xp.broadcast_to(x, (5, 7))) == 20
