from collections.abc import Callable
from typing import Any, TypeAlias

# (stream, allocate, *inputs, *outputs, *options)
Operator: TypeAlias = Callable[..., None]
Sizes: TypeAlias = tuple[int, ...]

version: str
cuda_version: int  # 13000 for 13.0, and 0 in a CPU-only build
cuda_architectures: list[str]
partial_sum_words: int
count_word: int  # the one that holds a partial sum's number of terms
fill: Operator
copy: Operator
add: Operator
subtract: Operator
multiply: Operator
axpy: Operator
divmod: Operator
unravel_index: Operator
dot: Operator
vecdot: Operator
sum: Operator
mean: Operator
norm: Operator
index_add: Operator
scatter_add: Operator
index_put: Operator
partial_sums: Operator
round_sum: Operator
try_round_sum: Operator
max_pool: Operator
max_pool_with_winners: Operator
max_pool_select: Operator
max_pool_backward: Operator
avg_pool: Operator
avg_pool_backward: Operator
max_unpool: Operator
max_unpool_backward: Operator

def info() -> Any: ...
def set_num_threads(count: int, /) -> None: ...
def synchronize() -> None: ...
def print_faults(on: bool, /) -> None: ...
def has_recorded_fault() -> bool: ...
def raise_any_fault() -> None: ...

class Windows:
    @staticmethod
    def strided(
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
        /,
    ) -> Windows: ...
    @staticmethod
    def adaptive(output_size: Sizes, /) -> Windows: ...
    @staticmethod
    def fractional(kernel_size: Sizes, output_size: Sizes, seed: int, /) -> Windows: ...
    def max_shape(self, input_shape: Sizes, /) -> Sizes: ...
    def mean_shape(self, input_shape: Sizes, /) -> Sizes: ...
    def allows_offsets(self, input_shape: Sizes, /) -> bool: ...

class Event:
    def __init__(self, gpu: int, /) -> None: ...
    def hold_back(self, stream: int, /) -> None: ...
    def wait(self) -> None: ...

class Buffer:
    def __init__(self, content: bytes, gpu: int, /) -> None: ...
    @property
    def address(self) -> int: ...
    def read(self) -> bytes: ...
