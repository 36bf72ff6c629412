"""What the wheels in dist/ hold, and how one lives beside PyTorch. `make test-wheel` runs it."""

import collections
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import gridstride
from gridstride import _native

ROOT = Path(__file__).parents[2]
WHEELS = sorted((ROOT / "dist").glob("*manylinux*.whl"))
PACKAGE = Path(gridstride.__file__).parent


def output(*command, **options):
    run = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.fixture(params=WHEELS, ids=lambda wheel: wheel.name)
def module(request, tmp_path):
    with zipfile.ZipFile(request.param) as wheel:
        (name,) = [name for name in wheel.namelist() if re.search(r"/_native\..*so$", name)]
        return wheel.extract(name, tmp_path)


def test_the_package_under_test_is_the_wheel_s():
    assert (PACKAGE / "_libs").is_dir()
    assert WHEELS
    assert all(wheel.stat().st_size < 100e6 for wheel in WHEELS)


def test_every_source_has_the_code_of_every_architecture(module):
    cuobjdump = ROOT / "build/toolchains/wheel/bin/cuobjdump"
    sources = len(list((ROOT / "src").rglob("*.cu")))
    for option, other_kind in (("--list-elf", "-virtual"), ("--list-ptx", "-real")):
        built = [name for name in _native.cuda_architectures if not name.endswith(other_kind)]
        found = collections.Counter(re.findall(r"\.sm_(\d+)\.", output(cuobjdump, option, module)))
        assert found == {name.partition("-")[0]: sources for name in built}


def test_only_entry_points_are_exported(module):
    names = output("nm", "--dynamic", "--defined-only", "--just-symbols", module).split()
    assert [name for name in names if not name.startswith("Gridstride")] == ["PyInit__native"]


@pytest.mark.parametrize("imports", ["gridstride, torch", "torch, gridstride"])
@pytest.mark.parametrize("is_beside_torch", [True, False])
def test_a_process_has_one_openmp_runtime(tmp_path, imports, is_beside_torch):
    torch_folder = Path(torch.__file__).parent
    output("cp", "--recursive", "--symbolic-link", PACKAGE, tmp_path)
    if is_beside_torch:
        (tmp_path / "torch").symlink_to(torch_folder)
    script = f"""if True:
        import {imports}
        torch.set_num_threads(3)
        assert gridstride.info()["num_threads"] == 3
        x = torch.ones(1 << 22)
        assert gridstride.sum(x) == x.sum()
        print(open("/proc/self/maps").read())
    """
    maps = output(sys.executable, "-c", script, cwd=tmp_path)
    (runtime,) = set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", maps))
    needs_ours = imports.startswith("gridstride") and not is_beside_torch
    assert Path(runtime).parent.samefile(PACKAGE / "_libs" if needs_ours else torch_folder / "lib")


def test_exceptions_that_cross_to_pytorch_leave_none_in_flight():
    script = """if True:
        import ctypes, pytest, torch, gridstride.torch
        with gridstride.torch.enabled("cpu"), pytest.raises(RuntimeError, match="out of"):
            torch.ones(3).gather(0, torch.tensor([3]))
        print(ctypes.CDLL("libstdc++.so.6")._ZSt19uncaught_exceptionsv())
    """
    assert output(sys.executable, "-c", script, cwd=PACKAGE.parent).strip() == "0"
