"""The memory order that results take from an input."""

from collections.abc import Sequence


def memory_order(
    shape: Sequence[int], strides: Sequence[int] | None, rank: int
) -> tuple[int, ...] | None:
    """The axes from outermost to innermost if the array is channels-last, else None.

    Its last `rank` axes are spatial, and the one before them holds the channels.
    """
    channel = len(shape) - rank - 1
    if strides is None or shape[channel] == 1 or (strides[-1] == 1 and shape[-1] > 1):
        return None
    spatial = range(channel + 1, len(shape))
    steps = [abs(strides[axis]) for axis in spatial if shape[axis] > 1 and strides[axis]]
    if not steps and rank > 1:  # An image of one pixel is in both orders, so go by its last stride.
        steps = [abs(strides[-1])]
    if steps and 0 < abs(strides[channel]) < min(steps):
        return (*range(channel), *spatial, channel)
    return None
