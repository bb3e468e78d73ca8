"""A NumPyro model of your own: each region's taste departs from a shared one, and people list their top three."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, Predictive

from rankjax.distributions import NormalRanking

REGIONS, ITEMS = 6, 5


def model(region: jax.Array, orders: jax.Array | None = None) -> None:
    shared = numpyro.sample("shared", dist.ZeroSumNormal(1.0, (ITEMS,)))
    variety = numpyro.sample("variety", dist.HalfNormal(1.0))
    with numpyro.plate("regions", REGIONS):
        departure = numpyro.sample("departure", dist.ZeroSumNormal(1.0, (ITEMS,)))
    with numpyro.plate("people", len(region)):
        numpyro.sample("orders", NormalRanking(shared[None] + variety * departure[region], top=3), obs=orders)


region = jnp.arange(120) % REGIONS
truth = {"shared": jnp.linspace(1.0, -1.0, ITEMS), "variety": 0.6}
orders = Predictive(numpyro.handlers.condition(model, truth), num_samples=1)(jax.random.key(0), region)["orders"][0]

mcmc = MCMC(NUTS(model, max_tree_depth=4), num_warmup=150, num_samples=200, progress_bar=False)
mcmc.run(jax.random.key(1), region, orders)
low, high = jnp.quantile(mcmc.get_samples()["variety"], jnp.array([0.025, 0.975]))
print(f"Regions differ by {low:.2f} to {high:.2f}; the truth is {truth['variety']}.")
