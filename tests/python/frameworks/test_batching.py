"""The corners of the batching and tangent rules, which JAX and `torch.func` share."""

import numpy as np
import pytest

import gridstride as gs
from kinds import assert_same, make, random
from transforms import transforms_of

every_kind = pytest.mark.parametrize("kind", ["torch-cpu", "jax-cpu", "torch-cuda", "jax-cuda"])


def floats(*shape):
    return random(shape, np.float32, sum(shape))


def indices(limit, *shape):
    return np.random.default_rng(0).integers(limit, size=shape, dtype=np.int32)


# The call, and its arrays. Each has a batch of three along its first axis.
CORNERS = {
    "no axes": (gs.multiply, floats(3), floats(3, 4, 2)),
    "a sum of one number": (gs.sum, floats(3)),
    "negative axes": (lambda x: gs.mean(x, (-1, 0), keepdims=True), floats(3, 2, 4, 5)),
    "a first axis": (lambda a, b: gs.vecdot(a, b, axis=0), floats(3, 4, 2, 5), floats(3, 4, 5)),
    "one index": (lambda x, i: gs.index_select(x, -1, i), floats(3, 2, 5), indices(5, 3)),
    "one element": (lambda x, i: gs.gather(x, 0, i), floats(3), indices(1, 3)),
    "a vector of one": (lambda x, i: gs.gather(x, 0, i), floats(3, 4), indices(4, 3)),
    "a small index": (lambda x, i: gs.gather(x, 1, i), floats(3, 4, 5, 3), indices(5, 3, 2, 7, 2)),
    "a middle axis": (
        lambda x, i, s: gs.index_add(x, -2, i, s, alpha=0.3),
        *(floats(3, 2, 4, 5), indices(4, 3, 6), floats(3, 2, 6, 5)),
    ),
    "one term": (lambda x, i, s: gs.index_add(x, 0, i, s), floats(3, 4), indices(4, 3), floats(3)),
    "a large src": (
        lambda x, i, s: gs.scatter_add(x, 0, i, s),
        *(floats(3, 4, 3), indices(4, 3, 2, 2), floats(3, 5, 6)),
    ),
    "no index": (lambda x, i: gs.index_select(x, 0, i), floats(3, 4, 2), indices(4, 3, 0)),
    "eight axes": (lambda x: gs.sum(x, 2), floats(3, 2, 1, 2, 1, 1, 2, 1, 2)),
    "no batch of images": (lambda x: gs.max_pool2d(x, 2), floats(3, 2, 4, 4)),
    "a seed": (lambda x: gs.fractional_max_pool2d(x, 2, 5, seed=7), floats(3, 2, 3, 9, 9)),
    "a seed, no batch": (
        lambda x: gs.fractional_max_pool3d(x, 2, 3, seed=7),
        floats(3, 2, 7, 7, 7),
    ),
    "a constant": (lambda x: gs.add(gs.pad(x, (1, 2), value=5), 2), floats(3, 4)),
    "a sparse vector": (
        lambda r, c, d: gs.sparse_matmul(r, c, None, d, 4),
        *(indices(4, 3, 9), indices(5, 3, 9), floats(3, 5)),
    ),
}


@every_kind
@pytest.mark.parametrize("name", CORNERS)
def test_a_batch_equals_its_examples(kind, name):
    lift, (call, *stacks) = transforms_of(kind), CORNERS[name]
    count = len(stacks)
    for alone in None, *range(count):
        axes = tuple(0 if alone in (None, k) else None for k in range(count))
        arrays = [x if axis == 0 else x[0, ...] for x, axis in zip(stacks, axes, strict=True)]
        examples = [
            [x[i if axis == 0 else 0, ...] for x, axis in zip(stacks, axes, strict=True)]
            for i in range(3)
        ]
        wanted = np.stack([call(*own) for own in examples])
        assert_same(lift.vmap(call, axes)(*(make(kind, x) for x in arrays)), wanted)
    twice = lift.vmap(lift.vmap(call))(*(make(kind, np.stack([x, x[::-1]])) for x in stacks))
    assert_same(twice[1], np.stack([call(*(x[i, ...] for x in stacks)) for i in (2, 1, 0)]))


@every_kind
def test_an_empty_batch(kind):
    result = transforms_of(kind).vmap(lambda x: gs.max_pool1d(x, 2))(make(kind, floats(0, 2, 6)))
    assert tuple(result.shape) == (0, 2, 3)


@every_kind
def test_an_error_speaks_of_one_example(kind):
    with pytest.raises(ValueError, match=r"add: .*\(4,\) and \(5,\)"):
        transforms_of(kind).vmap(gs.add)(make(kind, floats(3, 4)), make(kind, floats(3, 5)))


@every_kind
@pytest.mark.parametrize("bad", [[[4], [0]], [[0], [-1]]])
def test_a_bad_index_does_not_reach_the_next_example(kind, bad):
    x, index = make(kind, floats(2, 4)), make(kind, np.array(bad, np.int32))
    for call in (
        lambda x, i: gs.index_select(x, 0, i),
        lambda x, i: gs.index_add(x, 0, i, x[:1]),
        lambda x, i: gs.sparse_matmul(i, i, None, x, 4),
    ):
        with pytest.raises(IndexError, match=r"got (4|-1)"):
            (transforms_of(kind).vmap(call)(x, index).tolist(), gs.synchronize())


@every_kind
def test_constants_have_no_tangent(kind):
    x, lift = make(kind, floats(2)), transforms_of(kind)
    ones = make(kind, np.ones(2, np.float32))

    def call(x):
        return gs.subtract(7, gs.pad(x, (1, 0), value=5))

    assert lift.jvp(call, (x,), (ones,))[1].tolist() == [0, -1, -1]
    image, boxes = make(kind, floats(1, 1, 4, 4)), make(kind, np.float32([[0, 0, 0, 2, 2]]))
    assert not lift.jvp(lambda b: gs.roi_align(image, b, 2), (boxes,), (boxes,))[1].any()


@every_kind
def test_a_tangent_is_summed_in_the_type_of_the_result(kind):
    x = make(kind, np.full(4, 6e4, np.float16))
    jvp = transforms_of(kind).jvp
    assert jvp(lambda x: gs.sum(x, dtype="float32"), (x,), (x,))[1] == 24e4
    assert jvp(gs.mean, (x,), (x,))[1] == 6e4
    assert jvp(gs.norm, (x * 0,), (x,))[1] == 0
