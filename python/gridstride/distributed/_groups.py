"""The two kinds of group, behind the one collective that the sums need."""

import sys
from abc import ABC, abstractmethod
from typing import Any

from .._core.primitive import Array


class Group(ABC):
    @abstractmethod
    def add(self, words: Array) -> None:
        """Replace an int64 vector with the sum of all ranks'. It takes NumPy's."""

    def has_host_route(self) -> bool:
        """Whether `add` works for NumPy's arrays."""
        return True

    def has_stream_route(self) -> bool:
        """Whether `queues` holds for any array."""
        return False

    def queues(self, array: Array) -> bool:
        """Whether `add` also takes arrays like this one, on their stream and without waiting."""
        return False


class _Communicator(Group):
    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator

    def add(self, words: Array) -> None:
        self._communicator.Allreduce(self._mpi.IN_PLACE, words, self._mpi.SUM)


class _ProcessGroup(Group):
    def __init__(self, where: str, group: Any) -> None:
        self._where, self._group, self._torch = where, group, sys.modules["torch"]
        self._backends: str = self._torch.distributed.get_backend_config(group)

    def add(self, words: Array) -> None:
        if not isinstance(words, self._torch.Tensor):
            if not self.has_host_route():
                raise ValueError(
                    f"{self._where}: expected PyTorch tensors on the devices of group, "
                    f"{self._backends}; move them, or give the group a CPU back end too"
                )
            words = self._torch.from_numpy(words)
        self._torch.distributed.all_reduce(words, group=self._group)

    def has_host_route(self) -> bool:
        return "cpu:" in self._backends

    def has_stream_route(self) -> bool:
        return "cuda:nccl" in self._backends

    def queues(self, array: Array) -> bool:
        on_gpu = isinstance(array, self._torch.Tensor) and array.is_cuda
        return bool(on_gpu and self.has_stream_route())


def join(where: str, group: Any) -> Group:
    """Neither library is imported here: whoever has a group has done that."""
    mpi, torch = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if mpi and isinstance(group, mpi.Intracomm) and group != mpi.COMM_NULL:
        return _Communicator(mpi, group)
    has_world = torch is not None and torch.is_available() and torch.is_initialized()
    if torch and has_world and (group is None or isinstance(group, torch.ProcessGroup)):
        return _ProcessGroup(where, group)
    if group is None:
        raise ValueError(
            f"{where}: expected a group, since torch.distributed is not initialized; "
            "pass one, or an mpi4py communicator"
        )
    raise TypeError(
        f"{where}: expected group to be a torch.distributed process group or an mpi4py "
        f"communicator that this process is in, got {group!r}"
    )
