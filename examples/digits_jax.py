"""Trains a small JAX network on scikit-learn's digits twice, and compares the weights bit for bit.

It enlarges each image, and pools it over random windows. gridstride computes both, and their
gradients, inside the one compiled step.
"""

import hashlib
import os
import sys
from functools import partial
from typing import Any, TypeAlias

# This is for XLA's own convolutions on a GPU. XLA reads it when JAX starts.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import gridstride as gs

Array: TypeAlias = Any
Weights: TypeAlias = list[Array]

EPOCHS, BATCH, HELD_OUT, RATE, MOMENTUM = 15, 64, 389, 0.02, 0.9
SHAPES = (16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 5 * 5)


def network(weights: Weights, images: Array, key: Array) -> Array:
    x = gs.interpolate(images, size=12, mode="bilinear")
    for kernel, size, own_key in zip(weights[:2], (8, 5), jax.random.split(key), strict=True):
        x = jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME"))
        samples = jax.random.uniform(own_key, (*x.shape[:2], 2))
        x = gs.fractional_max_pool2d(x, 2, output_size=size, random_samples=samples)
    return x.reshape(len(x), -1) @ weights[2].T


def loss(weights: Weights, images: Array, labels: Array, key: Array) -> Array:
    scores = jax.nn.log_softmax(network(weights, images, key))
    return -gs.mean(gs.gather(scores, 1, labels[:, None]))


@partial(jax.jit, donate_argnums=(0, 1))
def step(weights: Weights, speeds: Weights, rate: float, *batch: Array) -> tuple[Weights, Weights]:
    gradients = jax.grad(loss)(weights, *batch)
    speeds = [MOMENTUM * v + g for v, g in zip(speeds, gradients, strict=True)]
    return [w - rate * v for w, v in zip(weights, speeds, strict=True)], speeds


def train() -> tuple[str, float]:
    """Returns a digest of the weights, and the accuracy on images that training never saw."""
    random, digits = np.random.default_rng(0), load_digits()
    order = random.permutation(len(digits.target))
    images = (digits.images[order, None] / 8 - 0.6).astype(np.float32)
    labels = digits.target[order].astype(np.int32)

    weights = [jnp.asarray(random.normal(0, np.prod(s[1:]) ** -0.5, s), "float32") for s in SHAPES]
    speeds, key = [jnp.zeros_like(w) for w in weights], jax.random.key(0)
    for epoch in range(EPOCHS):
        for batch in (HELD_OUT + random.permutation(len(labels) - HELD_OUT)).reshape(-1, BATCH):
            key, own_key = jax.random.split(key)
            rate = RATE * (1 - epoch / EPOCHS)
            weights, speeds = step(weights, speeds, rate, images[batch], labels[batch], own_key)

    guesses = jax.jit(network)(weights, images[:HELD_OUT], key).argmax(1)
    digest = hashlib.sha256(b"".join(np.asarray(w).tobytes() for w in weights)).hexdigest()
    return digest, float(gs.mean(guesses == labels[:HELD_OUT]).item())


def main() -> int:
    runs = [train() for _ in range(2)]
    for digest, accuracy in runs:
        print(f"{jax.default_backend()}: weights {digest[:16]}, accuracy {accuracy:.1%}")
    print("identical" if runs[0] == runs[1] else "different")
    return 0 if runs[0] == runs[1] else 1


if __name__ == "__main__":
    sys.exit(main())
