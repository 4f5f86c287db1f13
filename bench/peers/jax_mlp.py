"""`mlp` in JAX: one process on all the ranks' cores, with their batches as one."""

import argparse
import dataclasses
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from lib.workloads import ADAM_RATE, WORKLOADS
from peers import idx

WIDTHS = (784, 256, 128, 10)
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

Layers = list[tuple[jax.Array, jax.Array]]  # A weight and a bias for each.


class State(NamedTuple):
    layers: Layers
    means: Layers
    squares: Layers
    steps: jax.Array


def first_state() -> State:
    random = np.random.default_rng(1)

    def uniform(inputs: int, *shape: int) -> jax.Array:
        return jnp.array(random.uniform(-1, 1, shape) / inputs**0.5, jnp.float32)

    layers = [(uniform(i, i, o), uniform(i, o)) for i, o in itertools.pairwise(WIDTHS)]
    means, squares = (jax.tree.map(jnp.zeros_like, layers) for _ in range(2))
    return State(layers, means, squares, jnp.zeros((), jnp.float32))


def loss(layers: Layers, x: jax.Array, labels: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    weight, bias = layers[-1]
    chances = jax.nn.log_softmax(x @ weight + bias)
    return -jnp.take_along_axis(chances, labels[:, None], axis=1).mean()


def step(
    state: State, images: jax.Array, labels: jax.Array, indices: jax.Array
) -> tuple[State, jax.Array]:
    """All of it, from looking the batch up to Adam, so that it is compiled as one."""
    pixels = images[indices].astype(jnp.float32) / 255
    value, gradients = jax.value_and_grad(loss)(state.layers, pixels, labels[indices])
    steps = state.steps + 1
    means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, state.means, gradients)
    squares = jax.tree.map(lambda s, g: BETA2 * s + (1 - BETA2) * g * g, state.squares, gradients)
    rate, correction = ADAM_RATE / (1 - BETA1**steps), jax.lax.rsqrt(1 - BETA2**steps)

    def updated(weight: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        return weight - rate * mean / (jnp.sqrt(square) * correction + EPSILON)

    return State(jax.tree.map(updated, state.layers, means, squares), means, squares, steps), value


def load(folder: Path | None) -> tuple[jax.Array, jax.Array]:
    """The images stay bytes, as with the other contenders."""
    if folder:
        images, labels = idx.images(folder).reshape(-1, WIDTHS[0]), idx.labels(folder)
    else:
        random = np.random.default_rng(1)
        images = random.integers(256, size=(8192, WIDTHS[0]), dtype=np.uint8)
        labels = random.integers(10, size=len(images), dtype=np.uint8)
    return jnp.array(images), jnp.array(labels, jnp.int32)


def shuffled_indices(count: int, batch_size: int) -> Iterator[NDArray[np.int32]]:
    shuffler = np.random.default_rng(1)
    while True:
        order = shuffler.permutation(count)[: count - count % batch_size]
        yield from order.astype(np.int32).reshape(-1, batch_size)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    work = dataclasses.replace(WORKLOADS["mlp"], steps=arguments.steps)
    batch_size = work.ranks * work.batch_size
    images, labels = load(arguments.data)
    batches = shuffled_indices(len(labels), batch_size)
    compiled = jax.jit(step, donate_argnums=0)

    def train(state: State, steps: int) -> State:
        for indices in itertools.islice(batches, steps):
            state, _ = compiled(state, images, labels, indices)
        jax.block_until_ready(state)
        return state

    state = train(first_state(), work.untimed_steps)
    timed_steps, began = work.steps - work.untimed_steps, time.monotonic()
    train(state, timed_steps)
    print(f"figure rate {timed_steps * batch_size / (time.monotonic() - began)}")


if __name__ == "__main__":
    main()
