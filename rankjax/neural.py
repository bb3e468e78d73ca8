"""Utilities computed by any Equinox module, trained on rankings with any optax optimiser."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from rankjax.data import ragged
from rankjax.data.errors import InputError, check_choice
from rankjax.data.features import values_by_entry
from rankjax.data.rankings import Rankings
from rankjax.distributions import NormalRanking, PlackettLuce

__all__ = ["Lists", "Training", "log_prob", "train"]

LikelihoodName = Literal["normal", "plackett-luce"]


class Lists(eqx.Module):
    """Rankings of candidates that are known only by their features. Every array has a row for each ranking."""

    #: An array, or any pytree of arrays. A network gets one candidate's part.
    features: PyTree[Float[ArrayLike, "ranking candidate ..."]]
    #: Candidates, first to last, padded with -1. Those on offer that it leaves out come after it.
    order: Int[ArrayLike, "ranking place"]
    #: Which candidates exist, where lists differ in length.
    offered: Bool[ArrayLike, "ranking candidate"] | None = None
    weight: Float[ArrayLike, " ranking"] | None = None

    @classmethod
    def from_rankings(cls, data: Rankings) -> "Lists":
        """From rankings without ties. A candidate's features are its item's, then those within the ranking."""
        if data.has_ties or not (names := data.item_feature_names + data.feature_names):
            raise InputError("neural utilities need rankings with features, and without ties")
        data = data.with_tails()
        place, shape = ragged.positions(data.length), (len(data), int(data.length.max()))
        features, order = np.zeros((*shape, len(names)), np.float32), np.full(shape, -1, np.int32)
        features[data.row, place] = values_by_entry(data, names)
        order[data.row, place] = np.where(data.in_tail, -1, place)
        return cls(features, order, np.arange(shape[1]) < data.length[:, None], data.weight)

    def __len__(self) -> int:
        return np.shape(self.order)[0]

    def __getitem__(self, rows: Any) -> "Lists":
        return jax.tree.map(lambda values: values[rows], self)


@dataclass(frozen=True)
class Training[Network: eqx.Module]:
    #: In inference mode. With validation lists, the network of the epoch that did best on them.
    network: Network
    #: For each epoch, minus the mean log-probability of a ranking.
    loss: np.ndarray
    validation_loss: np.ndarray | None


def log_prob(
    network: Any,
    lists: Lists,
    likelihood: LikelihoodName = "normal",
    *,
    key: PRNGKeyArray | None = None,
    partial: bool = True,
) -> Float[Array, " ranking"]:
    """Each ranking's log-probability. Pure, so it also serves as the loss of your own training loop.

    Args:
        network: maps one candidate's features to its location or, for "normal", to (location, scale).
        key: for a network that takes one, as with dropout.
        partial: False promises that orders list every candidate on offer, which saves work.
    """
    check_choice("likelihood", likelihood, ("normal", "plackett-luce"))
    shape, order = np.shape(jax.tree.leaves(lists.features)[0])[:2], jnp.asarray(lists.order)
    keys = {"key": jax.random.split(key, shape)} if key is not None and _takes_key(network) else {}
    outputs = jax.vmap(jax.vmap(lambda features, keys: network(features, **keys)))(lists.features, keys)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    if len(outputs) > (2 if likelihood == "normal" else 1) or any(x.size != shape[0] * shape[1] for x in outputs):
        raise InputError("a network returns one location or, for the normal likelihood, a tuple (location, scale)")
    ranking = NormalRanking if likelihood == "normal" else PlackettLuce
    top = (order >= 0).sum(axis=1) if partial and order.shape[1] == shape[1] else order.shape[1]
    values = (x.reshape(shape) for x in outputs)
    return ranking(*values, top=top, offered=lists.offered, validate_args=False).log_prob(order)


def train[Network: eqx.Module](
    network: Network,
    lists: Lists,
    optimiser: optax.GradientTransformation,
    *,
    key: PRNGKeyArray,
    likelihood: LikelihoodName = "normal",
    epochs: int = 20,
    batch_size: int = 256,
    validation: Lists | None = None,
) -> Training[Network]:
    """Maximise the likelihood of `lists` in shuffled minibatches. See `log_prob` for what a network is."""
    if epochs < 1 or batch_size < 1:
        raise InputError("epochs and batch_size must be at least 1")
    partial = any([_check(each) for each in (lists, validation) if each is not None])  # noqa: C419
    lists, validation = jax.device_put((lists, validation))
    optimiser = optax.with_extra_args_support(optimiser)
    state, settings = optimiser.init(eqx.filter(network, eqx.is_inexact_array)), (likelihood, partial, batch_size)
    best, losses, held_out = network, [], []
    for epoch_key in jax.random.split(key, epochs):
        network, state, loss = _epoch(network, state, lists, epoch_key, optimiser, *settings)
        losses.append(float(loss))
        if validation is not None:
            held_out.append(float(_mean_loss(eqx.nn.inference_mode(network), validation, *settings)))
        if not np.isfinite(losses + held_out).all():
            raise FloatingPointError("the loss is not finite; check the features, the scales and the learning rate")
        best = network if validation is None or held_out[-1] == min(held_out) else best
    return Training(eqx.nn.inference_mode(best), np.array(losses), None if validation is None else np.array(held_out))


def _takes_key(network: Any) -> bool:
    return "key" in inspect.signature(network.__call__).parameters


def _check(lists: Lists) -> bool:
    """Refuse orders that are not valid. Returns whether any leaves out candidates on offer."""
    order, shape = np.asarray(lists.order), np.shape(jax.tree.leaves(lists.features)[0])[:2]
    if order.ndim != 2 or not len(order) or any(np.shape(x)[:1] != order.shape[:1] for x in jax.tree.leaves(lists)):
        raise InputError("features, order, offered and weight must each have a row for every ranking")
    listed, offered = (order >= 0).sum(axis=1), np.ones(shape, bool) if lists.offered is None else lists.offered
    support = PlackettLuce(np.zeros(shape[1]), top=listed, offered=offered).support
    if not (valid := np.asarray(jax.jit(lambda check, order: check(order))(support, order))).all():
        cause = "an order lists distinct candidates on offer, by index from 0, and may end in -1s"
        raise InputError(cause, row=int(valid.argmin()) + 1)
    return bool((listed < np.sum(offered, axis=1)).any())


def _batches(lists: Lists, rows: Array, size: int) -> tuple[Array, Array]:
    """Rows and their weights, in batches. The last is filled up with rows of weight 0."""
    size = min(size, len(rows))
    weight = jnp.ones(len(rows)) if lists.weight is None else jnp.asarray(lists.weight)[rows]
    rows, weight = (jnp.pad(x, (0, -len(x) % size)).reshape(-1, size) for x in (rows, weight / weight.sum()))
    return rows, weight * len(weight)


@eqx.filter_jit
def _epoch(
    network: Any, state: Any, lists: Lists, key: PRNGKeyArray, optimiser: Any, likelihood: Any, partly: bool, size: int
) -> tuple[Any, Any, Array]:
    parameters, rest = eqx.partition(network, eqx.is_inexact_array)
    shuffle, key = jax.random.split(key)
    rows, weight = _batches(lists, jax.random.permutation(shuffle, len(lists)), size)

    def loss(parameters: Any, rows: Array, weight: Array, key: PRNGKeyArray) -> Array:
        return -jnp.sum(
            weight * log_prob(eqx.combine(parameters, rest), lists[rows], likelihood, key=key, partial=partly)
        )

    def step(carry: tuple[Any, Any], batch: tuple[Array, ...]) -> tuple[tuple[Any, Any], Array]:
        (parameters, state), function = carry, partial(loss, rows=batch[0], weight=batch[1], key=batch[2])
        value, gradient = jax.value_and_grad(function)(parameters)
        updates, state = optimiser.update(gradient, state, parameters, value=value, grad=gradient, value_fn=function)
        return (optax.apply_updates(parameters, updates), state), value

    (parameters, state), values = jax.lax.scan(
        step, (parameters, state), (rows, weight, jax.random.split(key, len(rows)))
    )
    return eqx.combine(parameters, rest), state, values.mean()


@eqx.filter_jit
def _mean_loss(network: Any, lists: Lists, likelihood: Any, partly: bool, size: int) -> Array:
    def loss(batch: tuple[Array, Array]) -> Array:
        return -jnp.sum(batch[1] * log_prob(network, lists[batch[0]], likelihood, partial=partly))

    return jax.lax.map(loss, _batches(lists, jnp.arange(len(lists)), size)).mean()
