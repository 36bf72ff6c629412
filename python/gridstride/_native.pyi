from collections.abc import Callable
from typing import Any, TypeAlias

# (stream, allocate, *inputs, *outputs, *options)
Operator: TypeAlias = Callable[..., None]

version: str
fill: Operator
copy: Operator
add: Operator
subtract: Operator
multiply: Operator
axpy: Operator
dot: Operator
sum: Operator

def info() -> Any: ...
def set_num_threads(count: int, /) -> None: ...
def synchronize() -> None: ...

class Event:
    def __init__(self, gpu: int, /) -> None: ...
    def hold_back(self, stream: int, /) -> None: ...
    def wait(self) -> None: ...

class Buffer:
    def __init__(self, content: bytes, gpu: int, /) -> None: ...
    @property
    def address(self) -> int: ...
    def read(self) -> bytes: ...
