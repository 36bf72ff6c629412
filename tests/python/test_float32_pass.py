"""The float32 pass's machine code for sm_89, whose float64 is slow. It needs nvcc and no GPU."""

import re
from pathlib import Path

import pytest

import sass

SOURCES = Path(__file__).parents[2] / "src"
# One of each family is quick to compile. `make test-machine-code` checks the others too.
QUICK = ["reduce/cuda/whole.cu", "scatter/cuda/buckets.cu", "sample/cuda/sparse_dots.cu"]
OTHERS = [
    "reduce/cuda/axes.cu",
    *(f"scatter/cuda/{name}.cu" for name in ("sums", "tiles")),
    *(f"sample/cuda/{name}_points.cu" for name in ("any", "linear")),
    *(f"sample/cuda/{name}.cu" for name in ("bands", "bins", "box_tiles", "sparse_product")),
]
TERMS_PER_FLOAT64 = 8

pytestmark = pytest.mark.skipif(sass.find_nvcc() is None, reason="no nvcc")


def disassemble(source):
    options = f"-I{SOURCES}", "-DGRIDSTRIDE_WITH_CUDA=1", "-DNDEBUG", "--fmad=false"
    return sass.disassemble(SOURCES / "ops" / source, "sm_89", *options)


def is_float64(instruction):
    return re.match(r"D(ADD|MUL|FMA|SETP|MNMX)|.*(F64|64H)", instruction.opcode) is not None


def main_loops(kernel, mark):
    """(terms, float64 instructions) for each innermost loop that loads terms and adds them.

    Each term takes one instruction that matches `mark`.
    """
    terms = {one for one in kernel.code if re.match(mark, one.opcode)}
    loops = [
        loop
        for loop in {frozenset(kernel.loop_around(term)) for term in terms}
        if any(one.is_global_load or one.opcode.startswith("LDS") for one in loop)
    ]
    return [
        (len(loop & terms), sum(map(is_float64, loop)))
        for loop in loops
        if not any(inner < loop for inner in loops)
    ]


def passes(loops):
    return bool(loops) and all(TERMS_PER_FLOAT64 * slow <= terms for terms, slow in loops)


@pytest.mark.parametrize(
    "source", QUICK + [pytest.param(source, marks=pytest.mark.slow) for source in OTHERS]
)
def test_main_loops_need_no_float64(source):
    kernels = disassemble(source)
    in_float32 = [name for name in kernels if re.search("Float32Sum|OneSidedSum", name)]
    in_float64 = [name for name in kernels if re.search("DirectedSum|ProductSum", name)]
    assert len(in_float32) == len(in_float64) > 0
    for name in in_float32:
        loops = main_loops(kernels[name], r"F(ADD|FMA)\.RZ")
        assert passes(loops), (name, loops)
    # The same count must fail the float64 pass.
    for name in in_float64:
        loops = main_loops(kernels[name], r"D(ADD|FMA)\.RM")
        assert loops, name
        assert not passes(loops), (name, loops)


def test_every_source_with_a_first_pass_is_checked():
    def includes(path):
        names = re.findall(r'#include "(ops/.*)"', path.read_text())
        return {path}.union(*(includes(SOURCES / name) for name in names))

    choosing = {
        str(source.relative_to(SOURCES / "ops"))
        for source in SOURCES.glob("ops/*/cuda/*.cu")
        if any(re.search("DirectedSum|BoundsOf", path.read_text()) for path in includes(source))
    }
    # It adds its terms as integers, and takes float64 only to round each result.
    assert choosing == {*QUICK, *OTHERS, "scatter/cuda/atomics.cu"}
