"""`roi_align` by torchvision's rules. It is linear, so each pass's gradient is the other pass.

As in torchvision, the boxes get no gradient.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._core.arguments import Integers, dtype_name, integers, is_sequence
from ..._core.batching import Batched
from ..._core.framework import Framework, Recorded
from ..._core.primitive import Array, Layout, Parameter, Primitive, Spec
from ..._dispatch import admit, traceable
from ..layouts import memory_order
from ..resample import PAD


def _bins(input: Array, boxes: Array, size: Sequence[int], *_: Any) -> list[Spec]:
    return [Spec((boxes.shape[0], input.shape[1], *size), dtype_name(input.dtype))]


def _images(grad_output: Array, boxes: Array, size: Sequence[int], *_: Any) -> list[Spec]:
    return [Spec((size[0], grad_output.shape[1], *size[1:]), dtype_name(grad_output.dtype))]


def _other_pass(name: str, axes: Sequence[int], call: Recorded, gradient: Array) -> tuple[Array]:
    """`axes` are those of its result whose sizes that pass must be told."""
    if not call.needs[0]:
        return (None,)
    size = tuple(call.inputs[0].shape[axis] for axis in axes)
    return (call.framework.call(name, gradient, *call.saved, size, *call.attributes[1:]),)


def _batch(call: Batched) -> Array:
    """Examples that share their boxes are more channels. Others cannot share a call."""
    if call.is_batched[1]:
        return None
    return call.split(call.apply((call.merged(0, 1), call.inputs[1])), 1)


_pass = partial(
    Primitive, saves=lambda needs, inputs, output: (inputs[1],), batched=_batch, layout=Layout.GIVEN
)

ROI_ALIGN = _pass(
    "roi_align",
    shapes=_bins,
    gradient=partial(_other_pass, "roi_align_backward", (0, 2, 3)),
    linear=[["input"]],
)
ROI_ALIGN_BACKWARD = _pass(
    "roi_align_backward",
    shapes=_images,
    gradient=partial(_other_pass, "roi_align", (2, 3)),
    linear=[["grad_output"]],
)


def _is_per_image(boxes: Any) -> bool:
    """Whether it is a list with each image's boxes, and not a list of boxes of five numbers."""
    if not isinstance(boxes, list | tuple):
        return False
    return not boxes or any(getattr(item, "ndim", 0) > 1 or _holds_rows(item) for item in boxes)


def _holds_rows(item: Any) -> bool:
    return isinstance(item, list | tuple) and (not item or is_sequence(item[0]))


def _as_array(name: str, boxes: Any, columns: int) -> Any:
    """Lists become float64. In the input's type, their coordinates and indices might be rounded."""
    if not isinstance(boxes, list | tuple):
        return boxes
    _, (array,) = admit("roi_align", [Parameter(name)], (boxes,))
    return array.astype("float64").reshape(array.shape if boxes else (0, columns))


def _admit_per_image(input: Array, lists: Sequence[Any]) -> tuple[Framework, Sequence[Array]]:
    """Joins the images' (L, 4) boxes into one (K, 5) array."""
    names = [f"boxes[{image}]" for image in range(len(lists))]
    parameters = [ROI_ALIGN.inputs[0], *map(Parameter, names)]
    arrays = [_as_array(name, boxes, 4) for name, boxes in zip(names, lists, strict=True)]
    framework, (input, *arrays) = admit("roi_align", parameters, (input, *arrays))
    numbered = []
    for image, boxes in enumerate(arrays):
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise ValueError(
                f"roi_align: expected {names[image]} to be (L, 4), got shape {tuple(boxes.shape)}"
            )
        if dtype_name(boxes.dtype) in ("float16", "bfloat16"):  # bfloat16 rounds 257 to 256
            boxes = framework.convert(boxes, "float32")
        numbered.append(framework.apply(PAD, (boxes,), ((1, 0), "constant", image, None)))
    if not numbered:
        return framework, (input, framework.empty(input, (0, 5), "float32"))
    return framework, (input, framework.concatenate(numbered))


@traceable
def roi_align(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: Integers,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    """Crop boxes from images and resize them to one size, as `torchvision.ops.roi_align` does.

    - `input`: the images, an array of floats (N, C, H, W).
    - `boxes`: an array (K, 5) with rows (batch index, x1, y1, x2, y2), or a list with an array (L,
      4) of rows (x1, y1, x2, y2) for each image. Any float type works, and Python lists count as
      float64. In the first form, bfloat16 holds every batch index only up to 256, and float16 up to
      2048; the second form avoids that limit.
    - `output_size`: (h, w), or one integer for both. Each box is divided into h by w bins.
    - `spatial_scale`: the factor that turns the boxes' coordinates into pixels of `input`.
    - `sampling_ratio`: how many bilinear samples to average along each side of a bin. If it is not
      positive, the number is the bin's length in pixels, rounded up.
    - `aligned`: whether to move the boxes back by half a pixel. Without it, a box is at least one
      pixel long.

    The result is (K, C, h, w), with the type of `input`. It and the gradient of `input` are exact
    sums, rounded once. The boxes get no gradient.

    >>> gs.roi_align([[[[0.0, 2.0, 4.0, 6.0]]]], [[0, 0, 0, 4, 1]], (1, 2), aligned=True)
    array([[[[1., 5.]]]])
    """
    if _is_per_image(boxes):
        framework, inputs = _admit_per_image(input, boxes)
    else:
        inputs = input, _as_array("boxes", boxes, 5)
        framework, inputs = admit("roi_align", ROI_ALIGN.inputs, inputs)
    size = integers("roi_align", "output_size", output_size)
    size = size if is_sequence(output_size) else size * 2
    attributes = ROI_ALIGN.convert((size, spatial_scale, sampling_ratio, aligned))
    shape = inputs[0].shape
    order = memory_order(shape, framework.strides(inputs[0]), 2) if len(shape) == 4 else None
    return framework.apply(ROI_ALIGN, inputs, (*attributes, order))
