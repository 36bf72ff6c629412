"""The build chooses CUDA architectures from what both the machine and nvcc know."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KNOWN = {
    "12.0": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    "12.8": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121],  # in nvcc's own order
    "later": [90, 100, 120],
}
EVERY_GENERATION = "75-real;80-real;90-real;100-real;120"

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="no cmake")


def cmake(folder, cuda, gpus, *arguments):
    """Runs beside a mock nvcc and a mock nvidia-smi, which fails if `gpus` is None."""
    listings = {
        "nvcc": ([f"sm_{number}" for number in KNOWN[cuda]], 0),
        "nvidia-smi": (["Driver 535.1 is too old"], 9) if gpus is None else (gpus.split(), 0),
    }
    for name, (lines, status) in listings.items():
        text = "\n".join(lines)
        (folder / name).write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        (folder / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "CUDACXX": "nvcc"}
    environment.pop("CUDAARCHS", None)
    run = subprocess.run(
        ["cmake", *arguments], env=environment, capture_output=True, text=True, check=False
    )
    return run.returncode, " ".join((run.stdout + run.stderr).split())


def choose(folder, cuda, gpus, *options):
    script = folder / "choose.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        include({ROOT}/cmake/Architectures.cmake)
        gridstride_choose_architectures(chosen nvcc)
        file(WRITE {folder}/chosen "${{chosen}}")
    """)
    status, said = cmake(folder, cuda, gpus, *options, "-P", script)
    assert status == 0, said
    return (folder / "chosen").read_text(), said


@pytest.mark.parametrize(
    ("cuda", "gpus", "wanted", "remark"),
    [
        ("13.0", "9.0 9.0", "90", None),
        ("13.0", "12.0 8.9 10.3", "89;103;120", None),
        ("13.0", "6.1 8.6", "86", "sm_61 is left out, because the kernels need sm_75"),
        ("12.0", "6.1 [N/A] 7.5", "75", "sm_61 is left out"),
        ("12.0", "7.0", "", "sm_70 is left out"),
        ("later", "7.5 9.0", "90", "sm_75 is left out, because this nvcc is too new"),
        ("12.8", "10.3", "100", "does not know sm_103, so it gets sm_100's code"),
        ("12.0", "12.0", "90-virtual", "does not know sm_120, so it gets PTX for compute_90"),
        ("12.0", "9.0 10.0 12.0", "90", "does not know sm_100"),
        ("13.0", None, EVERY_GENERATION, "no GPU was found"),
        ("12.8", "", EVERY_GENERATION, "no GPU was found"),
        ("12.0", None, "75-real;80-real;90", "does not know sm_100, sm_120"),
    ],
)
def test_the_choice_and_what_is_said_of_it(tmp_path, cuda, gpus, wanted, remark):
    chosen, said = choose(tmp_path, cuda, gpus)
    assert chosen == wanted
    assert remark in said if remark else said == ""


@pytest.mark.parametrize(("gpus", "wanted"), [(None, "90-real"), ("8.6", "86")])
def test_another_default_counts_only_without_a_gpu(tmp_path, gpus, wanted):
    assert choose(tmp_path, "13.0", gpus, "-DGRIDSTRIDE_DEFAULT_ARCHITECTURES=90-real")[0] == wanted


def test_a_machine_whose_gpus_are_too_old_gets_a_cpu_build(tmp_path):
    status, said = cmake(tmp_path, "13.0", "6.1", "-S", ROOT, "-B", tmp_path / "build")
    if "needs Highway" in said:
        pytest.skip("the library cannot be configured without Highway's headers")
    assert status == 0, said
    assert "sm_61 is left out" in said
    assert "CPU-only build" in said
