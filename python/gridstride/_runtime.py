"""What this build and this machine offer, and the library's few settings."""

from pathlib import Path
from typing import TypedDict

from . import _native
from ._core.arguments import integer


class GpuInfo(TypedDict):
    """The dictionary that describes one GPU in the result of `info`.

    - `name`: the product's name.
    - `compute_capability`: an integer, such as 90 for sm_90.
    - `multiprocessors`: the number of streaming multiprocessors.
    - `memory_bytes`: the size of its memory.
    """

    name: str
    compute_capability: int
    multiprocessors: int
    memory_bytes: int


class Info(TypedDict):
    """The dictionary that `info` returns.

    - `version`: gridstride's version.
    - `cuda_architectures`: the GPU architectures that it was built for; none in a CPU-only build.
    - `gpus`: a `GpuInfo` for each GPU.
    - `cpu_instruction_set`: the vector instructions that the CPU operators use on this machine.
    - `num_threads`: the most threads that a CPU operator uses.
    """

    version: str
    cuda_architectures: list[str]
    gpus: list[GpuInfo]
    cpu_instruction_set: str
    num_threads: int


def get_include() -> str:
    """Return the folder of the C++ headers, for compiling a CUDA extension with the kernel kit.

    >>> from pathlib import Path
    >>> Path(gs.get_include(), "gridstride/kit/exact_sum.cuh").is_file()
    True
    """
    return str(Path(__file__).with_name("include"))


def info() -> Info:
    """Return an `Info` dictionary that describes this build and the devices it can use.

    It initialises CUDA, after which a forked child cannot use a GPU. So call it after you fork, or
    start workers with "spawn".

    >>> list(gs.info())
    ['version', 'cuda_architectures', 'gpus', 'cpu_instruction_set', 'num_threads']
    """
    found: Info = _native.info()
    return found


def synchronize() -> None:
    """Wait for all work on every GPU that gridstride has used.

    If a kernel has met bad data, such as an index out of range, this raises the error, once.

    >>> gs.synchronize()
    """
    _native.synchronize()


def set_num_threads(n: int) -> None:
    """Let each CPU operator use at most `n` threads, from 1 to 1024. No result depends on it.

    >>> gs.set_num_threads(2)
    >>> gs.info()["num_threads"]
    2
    """
    count = integer("set_num_threads", "n", n)
    if not 1 <= count <= 1024:
        raise ValueError(f"set_num_threads: expected n from 1 to 1024, got {count}")
    _native.set_num_threads(count)
