"""Drawing each ranker's camp with their factors integrated out, and then the factors."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.kernels import conjugate
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.metropolis import metropolis
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import Sweep
from rankjax.models.terms.preferences.camps import Camps
from rankjax.models.terms.preferences.factors import Factors
from rankjax.models.terms.preferences.table import Table

ByCamp = Float[Array, "camp ranker"]


def draw_rankers(sweep: Sweep, table: Table, factors: Factors, camps: Camps | None, *, stretch: bool) -> Table:
    """With `stretch`, the utilities may be rescaled too. The table must then be that of the utilities themselves."""
    lattice, precision, loadings = sweep.lattice, table.precision, sweep["loadings"].values
    drawn = [factors] if camps is None else [camps, factors]

    def added() -> Float[Array, "item ranker"]:
        design = slots.join([each.design(sweep.state.parameters, lattice) for each in drawn])
        return einsum("di,dp->ip", jnp.concatenate([sweep[each.name].values for each in drawn]), design)

    before = added()
    pull = materialise(table.moved(-before).pull)
    products = einsum("kli,ip->klp", loadings[:, None] * loadings[None], precision)
    root = conjugate.inverse_roots(products + jnp.eye(len(loadings))[..., None])
    standard = _times(root, einsum("ki,ip->kp", loadings, pull))
    if camps is not None:
        offsets = camps.offsets(sweep[camps.name].values)
        taken = _times(root, einsum("cki,ip->ckp", offsets[:, None] * loadings[None], precision))
        logits = einsum("ci,ip->cp", offsets, pull) - einsum("ci,ip->cp", offsets**2, precision) / 2
        logits += (taken * (taken / 2 - standard[None])).sum(axis=1) + camps.draw_shares(sweep)[:, None]
        if stretch:
            # Multiplying the utilities by 1 + g adds g * own to the pull, and is quadratic in the log-density.
            weighted = slots.masked(lattice, sweep.noise**-2 * sweep.latent)
            own = slots.sum_into_table(lattice, weighted)
            along = _times(root, einsum("ki,ip->kp", loadings, own))
            misfit = slots.total_by_ranker(lattice, weighted * (sweep.latent - sweep.mean)) + (own * before).sum(axis=0)
            slope = (
                einsum("ci,ip->cp", offsets, own) + (along[None] * (standard[None] - taken)).sum(axis=1) - misfit[None]
            )
            curvature = slots.total_by_ranker(lattice, weighted * sweep.latent) - (along**2).sum(axis=0)
            growth = _stretch(sweep, *materialise((logits, slope, curvature)))[None]
            logits, standard, pull = logits + growth * slope, standard + growth * along, pull + growth * own
        camps.draw(sweep, logits)
        standard -= (camps.members(sweep.state.parameters, lattice)[:, None] * taken).sum(axis=0)
    standard = lattice.present[None] * (standard + conjugate.normal(sweep.stream.for_shard(), *standard.shape))
    sweep.set(factors=Parameter(_times(root.swapaxes(0, 1), materialise(standard))))
    return Table(precision, pull).moved(added())


def _stretch(
    sweep: Sweep, logits: ByCamp, slope: ByCamp, curvature: Float[Array, " ranker"]
) -> Float[Array, " ranker"]:
    """Multiply each ranker's utilities by 1 + g, with their camp summed out, and give g.

    Two camps may suit one order, one with far wider gaps. Given the utilities, nobody would pass between those.
    """
    lattice = sweep.lattice
    count = slots.total_by_ranker(lattice, lattice.filled * 1.0)

    def log_density(position: tuple[Array]) -> Array:
        growth = jnp.expm1(position[0])
        mixed = jax.nn.logsumexp(logits + growth[None] * slope, axis=0)
        return count * position[0] - curvature * growth**2 / 2 + mixed

    u, step = sweep.stream.for_shard().uniform(2, 2, len(count)), jnp.stack([1 + 0 * count, 0.4 + 0 * count])
    (log_factor,), _ = metropolis(u, log_density, (jnp.zeros_like(count),), np.ones((2, 1)), step, 0.0)
    growth = lattice.present * jnp.expm1(log_factor)
    sweep.set(latent=sweep.latent * slots.from_rankers(lattice, 1 + growth))
    return growth


def _times(root: Float[Array, "row factor #ranker"], values: Float[Array, "*camp factor ranker"]) -> Array:
    if root.shape[-1] == 1:
        return einsum("kl,...lp->...kp", root[..., 0], values)
    return materialise((jnp.expand_dims(root, range(values.ndim - 2)) * values[..., None, :, :]).sum(axis=-2))
