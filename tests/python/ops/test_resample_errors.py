"""What gs.interpolate and gs.pad refuse."""

import math

import numpy as np
import pytest

import gridstride as gs

IMAGE = np.ones((1, 2, 3, 4))


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "exactly one of", {}),
        (ValueError, "exactly one of", {"size": 2, "scale_factor": 2}),
        (ValueError, "one for each spatial axis", {"size": (2, 2, 2)}),
        (ValueError, "one for each spatial axis", {"scale_factor": [2]}),
        (TypeError, "size to be an integer", {"size": 2.0}),
        (TypeError, "scale_factor to be a real number", {"scale_factor": "2"}),
        (ValueError, "at least 1", {"size": (2, 0)}),
        (ValueError, "at least 1", {"scale_factor": 0.1}),
        *(
            (ValueError, "scale_factor to be positive", {"scale_factor": f})
            for f in (0, -1, math.nan, math.inf)
        ),
        (ValueError, "fit in float64", {"scale_factor": 10**400}),
        (ValueError, "fits in int64", {"scale_factor": 2.0**62}),
        (ValueError, "the result", {"size": 2**40}),
        (ValueError, "recompute_scale_factor", {"size": 2, "recompute_scale_factor": True}),
        (ValueError, "mode to be one of nearest", {"size": 2, "mode": "cubic"}),
        (TypeError, "mode to be a string", {"size": 2, "mode": ["nearest"]}),
        (ValueError, "5 axes in mode 'trilinear'", {"size": 2, "mode": "trilinear"}),
        (ValueError, "3 to 5 axes", {"size": 2, "input": IMAGE[0, 0]}),
        (ValueError, "align_corners to be None", {"size": 2, "align_corners": False}),
        (ValueError, "antialias only", {"size": 2, "antialias": True}),
        (TypeError, "float", {"size": 2, "mode": "bilinear", "input": IMAGE.astype(np.int32)}),
    ],
)
def test_a_bad_resizing_is_refused(error, message, options):
    with pytest.raises(error, match=f"interpolate: .*{message}"):
        gs.interpolate(**{"input": IMAGE} | options)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "two amounts", (IMAGE, [1])),
        (ValueError, "at most 4 axes", (IMAGE, [1] * 10)),
        (ValueError, "at most 3 axes", (IMAGE, [0] * 8, "replicate")),
        (TypeError, "pad to be an integer", (IMAGE, [1.5, 1])),
        (ValueError, "mode to be", (IMAGE, [1, 1], "edge")),
        (TypeError, "mode to be a string", (IMAGE, [1, 1], None)),
        (ValueError, "a value only in mode 'constant'", (IMAGE, [1, 1], "reflect", 1)),
        (TypeError, "value to be a real number", (IMAGE, [1, 1], "constant", "1")),
        (TypeError, "value", (IMAGE.astype(np.int32), [1, 1], "constant", 0.5)),
        (ValueError, "an edge to replicate", (IMAGE[..., :0], [1, 1], "replicate")),
    ],
)
def test_a_bad_padding_is_refused(error, message, arguments):
    with pytest.raises(error, match=f"pad: .*{message}"):
        gs.pad(*arguments)
