"""`index_select` and `gather` go to gridstride on a GPU, where that is faster."""

import pytest
import torch

from dropin import draw, replaced
from gridstride.torch import _gather
from kinds import assert_same, every_torch_device

ROWS, SMALL = _gather.MIN_PACKED_ROWS, _gather.MAX_SMALL_ELEMENTS


@pytest.mark.parametrize(
    ("rows", "width", "is_ours"),
    [
        (ROWS, 4, True),
        (ROWS, 128, True),
        (ROWS - 1, 128, False),
        (ROWS, 132, False),
        (ROWS, 33, False),
        (8 * ROWS, 33, True),
        (ROWS // 2, 1023, True),
        (ROWS, 0, False),
        (SMALL // 33, 33, True),
        (SMALL // 33 + 1, 33, False),
    ],
)
def test_the_size_rule(rows, width, is_ours):
    assert _gather.is_faster(torch.empty(2, width), 0, (rows, width)) == is_ours


@every_torch_device
def test_large_gathers_give_pytorchs_result(device):
    table = draw(device, 2, 50, 4, dtype=torch.float32)
    rows = (torch.arange(ROWS, device=device) * 7) % 50
    wide = rows[None, :, None].expand(2, -1, 4)
    calls = {
        "index_select": (table, -2, rows.int()),
        "gather": (table, 1, wide),
    }
    for name, arguments in calls.items():
        wanted = getattr(torch, name)(*arguments)
        with replaced(device) as counts:
            ours = getattr(torch, name)(*arguments)
            assert counts.served[name] == (device == "cuda"), counts
            if device == "cpu":  # the replacement is not installed there
                ours = getattr(_gather, name)(*arguments)
        assert counts.launched == {name: 1}
        assert_same(ours, wanted)
        assert ours.stride() == wanted.stride()
    for other in (table, 1, wide.contiguous()), (table, 3, wide), (table, 1, wide[0, :9]):
        assert _gather.gather(*other) is NotImplemented
    for other in (table.mT, 2, rows), (table, 3, rows), (table, 1, rows[None, :9]):
        assert _gather.index_select(*other) is NotImplemented
    between = rows[: SMALL // 8 + 1]  # neither small, nor of enough rows
    assert (
        _gather.gather(table.view(1, 50, 8), 1, between[None, :, None].expand(1, -1, 8))
        is NotImplemented
    )
    assert _gather.index_select(table.view(1, 50, 8), 1, between) is NotImplemented


@every_torch_device
def test_small_gathers_of_any_layout_give_pytorchs_result(device):
    table = draw(device, 5, 6, 7).permute(2, 0, 1)
    index = torch.arange(24, device=device) % 5
    for name, arguments in ("index_select", (1, index)), ("gather", (1, index.view(2, 3, 4))):
        wanted, ours = (
            getattr(torch, name)(table, *arguments),
            getattr(_gather, name)(table, *arguments),
        )
        assert_same(ours, wanted)
        assert ours.stride() == wanted.stride()
