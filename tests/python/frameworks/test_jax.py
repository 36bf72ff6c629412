"""What is particular to JAX. test_transforms.py applies each transform to every operator."""

import contextlib
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gridstride as gs
from dropin import run_python
from gridstride.distributed import partial_sum, round_sum
from kinds import assert_same, make, need, random


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def device(request):
    need(request.param)
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


@pytest.fixture(params=[False, True], ids=["32 bits", "64 bits"])
def either_width(request):
    with jax.enable_x64(request.param):
        yield


@pytest.fixture
def devices(device):
    return jax.devices(device)[:2]


def normal(*shape, seed=0):
    return jnp.asarray(random(shape, np.float32, seed))


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_results_have_64_bits_whatever_is_set(either_width, run):
    large = jnp.full(8, 2**30, "int32")
    assert_same(run(gs.sum)(large), np.array(2**33))
    assert_same(run(lambda x: gs.add(gs.sum(x), 1))(large), np.array(2**33 + 1))
    assert_same(run(gs.mean)(large + jnp.arange(8, dtype="int32")), np.array(2**30 + 3.5))
    x = jnp.array([[1.0, 4.0, 3.0, 2.0]], "float32")

    def there_and_back(x):
        values, indices = gs.max_pool1d(x, 2, return_indices=True)
        assert indices.dtype == np.int64
        return gs.max_unpool1d(values, indices.astype("int32"), 2)

    assert run(there_and_back)(x).tolist() == [[0, 4, 3, 0]]
    assert run(jax.grad(lambda x: gs.sum(there_and_back(x))))(x).tolist() == [[0, 1, 1, 0]]
    assert_same(run(jax.grad(gs.mean))(x[0, :3]), np.full(3, 1 / 3, np.float32))
    assert_same(run(jax.grad(gs.mean))(jnp.ones(49, "float32")), np.full(49, 1 / 49, np.float32))


def test_transforms_apply_to_a_function_that_is_already_traced(either_width):
    """JAX then runs the rules on a jaxpr, in which a max has kept no winners."""

    def loss(x):
        pooled = gs.interpolate(gs.max_pool1d(x, 2), size=3, mode="linear")
        return gs.norm(pooled) * gs.mean(x)

    def in_jax(x):
        pooled = x.reshape(1, 2, -1, 2).max(-1)
        resized = jax.image.resize(pooled, (1, 2, 3), "linear", antialias=False)
        return jnp.linalg.norm(resized.ravel()) * x.mean()

    def scanned(f):
        return lambda x: jax.lax.scan(lambda c, s: (c + f(x * s), None), x.sum(), x[0, 0])[0]

    x = normal(1, 2, 8)
    for transform in (
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: jax.grad(scanned(f)),
        lambda f: jax.jit(jax.hessian(jax.jit(f))),
        lambda f: jax.jit(jax.jacfwd(jax.jacfwd(jax.jit(f)))),
        lambda f: jax.jit(jax.jacrev(jax.jacfwd(f))),
        lambda f: jax.jit(jax.jacrev(jax.jit(jax.grad(f)))),
        lambda f: jax.grad(lambda x: jax.vmap(jax.jit(f))(jnp.stack([x, -x])).sum()),
    ):
        with jax.default_matmul_precision("highest"):
            wanted = transform(in_jax)(x)
        np.testing.assert_allclose(transform(loss)(x), wanted, atol=2e-5)


def test_a_jitted_max_keeps_winners_only_for_a_derivative():
    def operators(function):
        return re.findall(r'operator = "(\w+)"', jax.jit(function).lower(normal(1, 8)).as_text())

    assert operators(lambda x: gs.max_pool1d(x, 2)) == ["max_pool"]
    assert operators(jax.grad(lambda x: gs.max_pool1d(x, 2).sum())) == [
        "max_pool_with_winners",
        "max_pool_backward",
    ]


def test_a_linear_operator_has_a_transpose_and_another_says_that_it_has_none():
    x = normal(5)
    (found,) = jax.linear_transpose(lambda x: gs.pad(x, (2, 0), "reflect"), x)(jnp.ones(7))
    assert found.tolist() == [1, 2, 2, 1, 1]
    with pytest.raises(TypeError, match="norm: it is not linear"):
        jax.linear_transpose(gs.norm, x)(1.0)


def test_numbers_that_compare_equal_are_compiled_apart():
    x = jnp.ones(1)
    signs = [np.signbit(gs.multiply(x, zero).item()) for zero in (0.0, -0.0, 0.0)]
    assert signs == [False, True, False]
    assert gs.add(x, 2**70).item() == 2.0**70
    assert gs.add(jnp.ones(1, "int32"), 1).item() == 2
    with pytest.raises(TypeError, match="integer"):
        gs.add(jnp.ones(1, "int32"), 1.5)


def test_a_traced_number_takes_the_type_of_the_array(either_width):
    x = jnp.ones(2, "bfloat16")
    for values in normal(999).astype("float16") / 100, normal(999).astype("bfloat16"), normal(9):
        for function, number in (gs.multiply, 1e5), (gs.multiply, 0.1), (gs.add, 0.1):
            assert_same(jax.jit(function)(values, number), function(np.asarray(values), number))
    assert_same(jax.jit(gs.subtract)(3, x), x * 2)
    assert jax.grad(lambda s: gs.sum(gs.multiply(x, s), dtype="float32"))(0.5) == 2
    with pytest.raises(TypeError, match="expected b to be int32"):
        jax.jit(gs.add)(jnp.ones(2, "int32"), 0.5)
    with pytest.raises(TypeError, match="axpy: expected alpha to be a real number"):
        jax.jit(gs.axpy)(0.5, x, x)


def test_a_scatter_works_in_place_only_on_what_is_donated():
    index = jnp.array([0, 0, 3, 1])

    def scatter(x):
        return gs.index_add(x, 0, index, x)

    x = jnp.arange(1.0, 5.0) + 0
    assert scatter(x).tolist() == jax.jit(scatter)(x).tolist() == [4, 6, 3, 7]
    assert x.tolist() == [1, 2, 3, 4]
    assert jax.jit(scatter, donate_argnums=0)(x).tolist() == [4, 6, 3, 7]
    table = jnp.zeros(4) + 1
    address = table.unsafe_buffer_pointer()
    result = jax.jit(lambda x: gs.index_add(x, 0, index, jnp.ones(4)), donate_argnums=0)(table)
    assert (result.tolist(), result.unsafe_buffer_pointer()) == ([3, 2, 1, 2], address)


def test_bad_data_is_reported(device, capfd):
    x, far = jnp.ones(3), jnp.array([1, 7])

    def finish(call):
        jax.block_until_ready(call())
        gs.synchronize()

    def take(index):
        return gs.gather(x, 0, index)

    with pytest.raises(IndexError, match=r"gather: .* 7"):
        (take(far), gs.synchronize())
    for call in jax.jit(take), lambda index: jax.jit(jax.vmap(take))(index[:, None]):
        with pytest.raises((IndexError, ValueError, RuntimeError), match=r"gather: .* 7"):
            finish(lambda call=call: call(far))
    with pytest.raises(ValueError, match="sample"):
        finish(
            lambda: gs.fractional_max_pool2d(
                normal(1, 4, 4), 2, 2, random_samples=x[None, None, :2] * 2
            )
        )
    if device == "cuda":  # The next call reports it, whether that is eager or compiled.
        jax.block_until_ready(take(far))
        with pytest.raises(IndexError, match="in an earlier call"):
            gs.sum(x)
        capfd.readouterr()
        jax.block_until_ready(take(far))
        with pytest.raises((ValueError, RuntimeError), match="in an earlier call"):
            jax.block_until_ready(jax.jit(gs.sum)(x))
        assert "gridstride: bad data on cuda:0: gather" in capfd.readouterr().err
    assert gs.sum(x) == 3


def test_windows_are_not_drawn_once_for_all_steps():
    x = normal(2, 3, 9, 9)
    with pytest.raises(ValueError, match=r"fractional_max_pool2d: .*uniform\(key, \(2, 3, 2\)\)"):
        jax.jit(lambda x: gs.fractional_max_pool2d(x, 2, 5))(x)
    with pytest.raises(ValueError, match="expected random_samples or seed"):
        jax.jit(lambda: gs.fractional_max_pool2d(x, 2, 5))()
    seeded = jax.jit(lambda x: gs.fractional_max_pool2d(x, 2, 5, seed=2**64 - 3))
    assert_same(seeded(x), gs.fractional_max_pool2d(np.asarray(x), 2, 5, seed=2**64 - 3))
    results = []
    for array in x, np.asarray(x):
        np.random.seed(5)  # noqa: NPY002
        results.append(gs.fractional_max_pool2d(array, 2, 5))
    assert_same(*results)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_sharded_array_gives_the_bits_of_a_whole_one(devices, kind):
    types = (getattr(jax.sharding.AxisType, kind),)
    mesh = jax.make_mesh((len(devices),), ("i",), axis_types=types, devices=devices)
    whole = normal(4, 3, 8)
    x = jax.device_put(whole, jax.NamedSharding(mesh, jax.P("i")))

    def loss(x):
        return gs.norm(gs.max_pool1d(x, 2))

    wanted = loss(whole), jax.grad(loss)(whole), jax.vmap(loss)(whole)
    with jax.set_mesh(mesh) if kind == "Explicit" else contextlib.nullcontext():
        for run in lambda f: f, jax.jit:
            for function, value in zip((loss, jax.grad(loss), jax.vmap(loss)), wanted, strict=True):
                assert_same(run(function)(x), value)


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_shared_weight_gets_its_gradient_through_shard_map(devices, check_vma):
    mesh = jax.sharding.Mesh(devices, "i")
    x, weight = normal(2, 1, 6), normal(6, seed=1)

    def local(x, weight):
        return gs.norm(gs.max_pool1d(gs.multiply(x, weight), 2), (1, 2))

    specs = {"in_specs": (jax.P("i"), jax.P()), "out_specs": jax.P("i"), "check_vma": check_vma}
    mapped = jax.shard_map(local, mesh=mesh, **specs)
    assert_same(mapped(x, weight), local(x, weight))
    found, wanted = (
        jax.jit(jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1)))(x, weight) for f in (mapped, local)
    )
    assert_same(found[0], wanted[0])
    np.testing.assert_allclose(found[1], wanted[1], rtol=1e-6)


def test_partial_sums_make_an_exact_sum_across_a_mesh(devices, either_width):
    x = jnp.array([1e30, 1, -1e30, 2], "float32")

    def total(shard):
        return round_sum(jax.lax.psum(partial_sum(shard), "i"), "float32")

    mesh = jax.sharding.Mesh(devices, "i")
    assert jax.jit(jax.shard_map(total, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P()))(x) == 3
    assert_same(jax.vmap(partial_sum)(x.reshape(2, 2))[1], partial_sum(x[2:]))
    with pytest.raises(TypeError, match="partial_sums: it has no derivative"):
        jax.grad(lambda x: round_sum(partial_sum(x), "float32"))(x)


def test_numpy_arrays_may_stand_beside_jax_arrays():
    weights, batch, index = jnp.ones(2), np.array([0.5, 2.0]), np.array([1, 1])
    assert jax.grad(lambda w: gs.dot(batch, w))(weights).tolist() == [0.5, 2]
    assert jax.jit(lambda w: gs.index_add(w, 0, index, batch))(weights).tolist() == [1, 3.5]
    assert gs.max_unpool1d(weights[None], index[None], 1).tolist() == [[0, 1]]
    with pytest.raises(IndexError, match=str(2**32 + 1)):  # JAX would cut it to 1
        (gs.gather(weights, 0, index + 2**32), gs.synchronize())
    with pytest.raises(TypeError, match="expected out to be a JAX array"):
        gs.copy(weights, out=np.empty(2, np.float32))


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_the_checks_for_nan_and_infinity_name_the_operator(run):
    for check, terms in (jax.debug_nans, [np.inf, -np.inf]), (jax.debug_infs, [3e38, 3e38]):
        x = jnp.array(terms, "float32")
        with check(True), pytest.raises(FloatingPointError, match="gridstride's sum"):
            run(gs.sum)(x)


def test_an_exported_function_runs():
    allowed = [jax.export.DisabledSafetyCheck.custom_call("gridstride")]
    x, function = normal(2, 8), jax.jit(lambda x: gs.norm(gs.max_pool1d(x, 2)))
    assert_same(jax.export.export(function, disabled_checks=allowed)(x).call(x), function(x))


def test_an_eager_call_works_with_jit_switched_off():
    with jax.disable_jit():
        assert jax.grad(gs.sum)(jnp.ones(2)).tolist() == [1, 1]


def test_a_large_scatter_takes_its_scratch_from_xla(device):
    count = 1 << 21
    index = np.random.default_rng(0).integers(count // 8, size=count)
    arrays = np.zeros(count // 8), index, random(count, np.float64)

    def scatter(table, index, values):
        return gs.index_add(table, 0, index, values)

    with jax.enable_x64(True):
        given = [make(f"jax-{device}", x) for x in arrays]
        results = [jax.jit(scatter)(*given) for _ in range(5)]  # with no wait between them
    for result in results:
        assert_same(result, scatter(*arrays))


def test_the_digits_train_twice_to_the_same_useful_weights(device, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", device)
    text = run_python(Path(__file__).parents[3] / "examples" / "digits_jax.py")
    first, second = re.findall(r"weights (\w+), accuracy ([\d.]+)%", text)
    assert first == second
    assert float(first[1]) > 95
