"""NumPyro distributions whose value is an order: item indices, first to last.

All take two keywords for partial rankings:
    top: how many places a ranking lists. The other items come after those, in unknown order. A whole number
        is also the length of a value; an array gives each ranking its own.
    offered: a (..., item) mask of the items that were on offer. The others are absent.
An order with fewer items than a value's length ends in -1s.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from rankjax.kernels import luce, mallows, normal
from rankjax.kernels.orders import order_log_prob, places

__all__ = ["Mallows", "NormalRanking", "PlackettLuce"]


class _Orders(constraints.ParameterFreeConstraint):
    """Orders of distinct items on offer, as long as `top` and the offer allow. No parameter changes which those are."""

    is_discrete, event_dim = True, 1

    def __init__(self, items: int, top: Array | None, offered: Array | None) -> None:
        self.items, self.top, self.offered = items, top, offered

    def __call__(self, order: Any) -> Array:
        """A mixture checks its values here, and they lack the axis of its components.

        So where `top` or `offered` has a last batch axis of length 1, they are left to the components' `log_prob`.
        """
        batches = (
            jnp.shape(0 if self.top is None else self.top),
            () if self.offered is None else self.offered.shape[:-1],
        )
        if jnp.broadcast_shapes(*batches)[-1:] == (1,):
            return _allowed(jnp.asarray(order), self.items, (jnp.asarray(order) != -1).sum(axis=-1), None)
        return _allowed(jnp.asarray(order), self.items, self.top, self.offered)

    def feasible_like(self, prototype: Any) -> Array:
        offered = jnp.ones(self.items, bool) if self.offered is None else self.offered
        utility = jnp.zeros(
            jnp.broadcast_shapes(
                (*prototype.shape[:-1], 1), offered.shape, (*jnp.shape(0 if self.top is None else self.top), 1)
            )
        )
        return _order_of(utility, prototype.shape[-1], self.top, offered).astype(prototype.dtype)

    def tree_flatten(self) -> Any:
        return (self.top, self.offered), (("top", "offered"), {"items": self.items})


# NumPyro runs a model without `jit` at first, where each operation would otherwise be compiled by itself.
@jax.jit(static_argnames="items", inline=True)
def _allowed(order: Array, items: int, top: Array | None, offered: Array | None) -> Array:
    length, listed = order.shape[-1], places(order.astype(int), items) < items
    offered = jnp.ones(items, bool) if offered is None else offered
    count = jnp.minimum(*jnp.broadcast_arrays(offered.sum(axis=-1), length if top is None else top))
    order, place, end = jnp.broadcast_arrays(order, jnp.arange(length), count[..., None])
    found = jnp.logical_and(*jnp.broadcast_arrays(listed, offered)).sum(axis=-1)
    return jnp.where(place < end, order % 1 == 0, order == -1).all(axis=-1) & (found == end[..., 0])


@jax.jit(static_argnames="length", inline=True)
def _order_of(utility: Array, length: int, top: Array | None, offered: Array | None) -> Array:
    end = jnp.full(utility.shape[:-1], length) if top is None else jnp.broadcast_to(top, utility.shape[:-1])
    if offered is not None:
        offered = jnp.broadcast_to(offered, utility.shape)
        utility, end = jnp.where(offered, utility, -jnp.inf), jnp.minimum(end, offered.sum(axis=-1))
    order = jnp.argsort(-utility, axis=-1)[..., :length]
    return jnp.where(jnp.broadcast_to(jnp.arange(length), order.shape) < end[..., None], order, -1)


class _Ranking(Distribution):
    """The order of random utilities."""

    pytree_data_fields = ("top", "offered")
    pytree_aux_fields = ("items",)
    _kernel: ClassVar[Callable[..., Array]]

    def __init__(self, shape: tuple[int, ...], top: Any, offered: Any, validate_args: bool | None) -> None:
        self.offered = None if offered is None else jnp.asarray(offered, bool)
        self.top = None if top is None or isinstance(top, Integral) else jnp.asarray(top)
        shape = jnp.broadcast_shapes(shape, () if self.offered is None else self.offered.shape)
        if not shape or shape[-1] < 2:
            raise ValueError(f"the parameters' last axis must hold at least two items; their shape is {shape}")
        self.items = shape[-1]
        length = int(top) if isinstance(top, Integral) else self.items
        if not 1 <= length <= self.items:
            raise ValueError(f"top must be from 1 to the number of items, {self.items}, not {top}")
        batch = jnp.broadcast_shapes(shape[:-1], () if self.top is None else self.top.shape)
        super().__init__(batch, (length,), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return _Orders(self.items, self.top, self.offered)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Int[Array, "*batch place"]:
        utility = self._utilities(key, (*sample_shape, *self.batch_shape, self.items))
        return _order_of(utility, self.event_shape[0], self.top, self.offered)

    def log_prob(self, value: Int[ArrayLike, "*batch place"], intermediates: Any = None) -> Float[Array, "*batch"]:
        if jnp.shape(value)[-1:] != self.event_shape:
            raise ValueError(
                f"expected orders of {self.event_shape[0]} places, and the value has shape {jnp.shape(value)}; "
                "give top= for orders that list only the first items"
            )
        return self._log_prob(jnp.asarray(value))

    @validate_sample
    def _log_prob(self, order: Array) -> Array:
        values = (jnp.broadcast_to(x, (*self.batch_shape, self.items)) for x in self._values())
        partial = self.top is not None or self.event_shape[0] < self.items
        found = order_log_prob(type(self)._kernel, order.astype(int), self.offered, *values, partial=partial)
        if not self._validate_args:
            return found
        allowed = _allowed(order, self.items, self.top, self.offered)
        return jnp.where(jnp.broadcast_to(allowed, found.shape), found, -jnp.inf)

    def _values(self) -> tuple[Array, ...]:
        """What the kernel takes for each item."""
        raise NotImplementedError

    def _utilities(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError


class NormalRanking(_Ranking):
    """The order of independent Normal(location, scale) utilities, highest first.

    `scale` broadcasts against `location`, so one noise for each ranking has shape (ranking, 1).
    """

    arg_constraints = {"location": constraints.real_vector, "scale": constraints.independent(constraints.positive, 1)}  # noqa: RUF012
    _kernel = normal.block_log_prob

    def __init__(
        self,
        location: Float[ArrayLike, "*#batch item"],
        scale: Float[ArrayLike, "*#batch #item"] = 1.0,
        *,
        top: int | Int[ArrayLike, "*#batch"] | None = None,
        offered: Bool[ArrayLike, "*#batch item"] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.location, self.scale = (jnp.atleast_1d(jnp.asarray(x, float)) for x in (location, scale))
        super().__init__(jnp.broadcast_shapes(self.location.shape, self.scale.shape), top, offered, validate_args)

    def _values(self) -> tuple[Array, ...]:
        return self.location, self.scale

    def _utilities(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        location, scale = (jnp.broadcast_to(x, shape) for x in self._values())
        return location + scale * jax.random.normal(key, shape)


class PlackettLuce(_Ranking):
    """Each place goes to a remaining item in proportion to exp(location)."""

    arg_constraints = {"location": constraints.real_vector}  # noqa: RUF012
    _kernel = luce.block_log_prob

    def __init__(
        self,
        location: Float[ArrayLike, "*#batch item"],
        *,
        top: int | Int[ArrayLike, "*#batch"] | None = None,
        offered: Bool[ArrayLike, "*#batch item"] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.location = jnp.asarray(location, float)
        super().__init__(self.location.shape, top, offered, validate_args)

    def _values(self) -> tuple[Array, ...]:
        return (self.location,)

    def _utilities(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(self.location, shape) + jax.random.gumbel(key, shape)


class Mallows(_Ranking):
    """An order's probability is proportional to `phi` to the power of its Kendall distance from `order`.

    `phi` lies in (0, 1], where 1 is chance. With `offered`, distances count only the items on offer.
    """

    arg_constraints = {  # noqa: RUF012
        "order": constraints.independent(constraints.nonnegative_integer, 1),
        "phi": constraints.unit_interval,
    }
    _kernel = mallows.block_log_prob

    def __init__(
        self,
        order: Int[ArrayLike, "*#batch item"],
        phi: Float[ArrayLike, "*#batch"],
        *,
        top: int | Int[ArrayLike, "*#batch"] | None = None,
        offered: Bool[ArrayLike, "*#batch item"] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.order, self.phi = jnp.asarray(order), jnp.asarray(phi, float)
        super().__init__(jnp.broadcast_shapes(self.order.shape, (*self.phi.shape, 1)), top, offered, validate_args)

    def _values(self) -> tuple[Array, ...]:
        return places(self.order, self.items).astype(float), jnp.log(jnp.maximum(self.phi, 1e-30))[..., None]

    def _utilities(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        place, log_phi = (jnp.broadcast_to(x, shape) for x in self._values())
        if self.offered is not None:
            # The order among the first items is not changed by inserting later ones, so absent items go last.
            place = jnp.where(jnp.broadcast_to(self.offered, shape), place, jnp.inf).argsort().argsort()
        return -jnp.take_along_axis(mallows.sample_places(key, log_phi[..., 0], self.items), place.astype(int), -1)
