"""Coordinates in which the marginal posterior is nearly normal: from any real vector to the model's parameters.

They change how fast it is sampled, never what is sampled. Stored draws are in them, so a change needs a migration.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rankjax.kernels.mean import sum_along
from rankjax.kernels.priors import Parameter
from rankjax.layout import slots
from rankjax.models.gibbs.careless import MOST_ODDS, Careless
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.state import Parameters
from rankjax.models.terms.effects import Effects
from rankjax.models.terms.trend import Trend

Free = dict[str, Array]


class Coordinates(eqx.Module):
    posterior: Posterior
    #: A unit vector along the likely locations, or zeros, and about how much the data says of each location.
    axis: Float[Array | np.ndarray, " item"]
    information: Float[Array | np.ndarray, " item"]
    #: The same for each item-group.
    group_information: Float[Array | np.ndarray, " item_group"]

    @property
    def sizes(self) -> dict[str, int]:
        """Of the vector's parts, with the least normal first."""
        posterior, lattice = self.posterior, self.posterior.lattice
        groups = 0 if lattice.item_groups is None else lattice.item_groups.groups
        members = {"item": lattice.item_count, "group": groups, "ranker": 0, None: 1}
        priors = sorted(posterior.priors.items(), key=lambda pair: pair[0] == "location")
        sizes = {f"{name}_hyper": prior.hyper_size for name, prior in priors}
        if isinstance(posterior.attention, Careless):
            sizes["careless_log_odds"] = 1 + len(posterior.attention.log_orders)
        sizes |= {name: members[posterior.axes.get(name)] for name, _ in priors[:-1]}
        sizes["effects"] = 0 if lattice.features is None else lattice.features.item.shape[1]
        sizes["trend"] = sum(len(term.variance) for term in posterior.terms if isinstance(term, Trend))
        return sizes | {"bias": lattice.item_group_count if groups else 0, "location": lattice.item_count}

    def place(self, vector: Float[Array, " free"]) -> tuple[Parameters, Float[Array, ""]]:
        """The parameters, without the rankers' own values, and their log prior density with the Jacobian."""
        posterior, sizes = self.posterior, self.sizes
        free = dict(zip(sizes, jnp.split(vector, np.cumsum(list(sizes.values()))[:-1]), strict=True))
        parameters: Parameters = {}
        log_unit, terms = jnp.zeros(()), list[Array]()
        # Multiplying the noises and all else by one factor changes no ranking, so all else is in units of the noise.
        for name in sorted(posterior.priors.keys() - {"location"}, key=lambda name: (name != "noise", name)):
            prior, hyper, values = posterior.priors[name], free[f"{name}_hyper"], free[name]
            distribution, hyper_density = prior.at(hyper)
            centre, width = (x.mean() for x in prior.rough_normal(distribution))
            if prior.bounded and len(values):
                values, jacobian = prior.constrained(distribution, values)
                terms.append(jacobian)
            elif name != "noise":
                values += log_unit
            elif len(values):
                deviation = _deviation(width, self.information.mean())
                values = centre + width * values.mean() + deviation * (values - values.mean())
                terms.append(jnp.log(width) + (len(values) - 1) * jnp.log(deviation))
            if name == "noise":
                log_unit = values.mean() if len(values) else centre
            parameters[name] = Parameter(values, hyper)
            terms += [hyper_density, *([prior.log_prob(distribution, values)] if len(values) else [])]
        self._biases(free, jnp.exp(log_unit), parameters, terms)
        self._locations(free, jnp.exp(log_unit), parameters, terms)
        if isinstance(posterior.attention, Careless):
            # The odds of guessing are often near 0, and linear in this coordinate once they can be told from that.
            odds = free["careless_log_odds"]
            rate = self.step / 6 * jax.nn.softplus(odds[0])
            share = jnp.log(-jnp.expm1(-rate))
            terms.append(jax.nn.log_sigmoid(odds[0]) - rate - share)
            odds = odds.at[0].set(np.log(MOST_ODDS) + share)
            parameters["careless_log_odds"] = Parameter(odds)
            terms.append(Careless.log_prior(odds))
        return parameters, sum(map(jnp.sum, terms), jnp.zeros(()))

    def _biases(self, free: Free, unit: Array, parameters: Parameters, terms: list[Array]) -> None:
        if (index := self.posterior.lattice.item_groups) is not None:
            scale = jnp.exp(parameters["bias_scale"].values)[index.group]
            deviation = _deviation(scale, self.group_information / unit**2)
            parameters["bias"] = Parameter(deviation * free["bias"])
            terms.append(jnp.log(deviation / scale) - (deviation * free["bias"] / scale) ** 2 / 2)

    def _locations(self, free: Free, unit: Array, parameters: Parameters, terms: list[Array]) -> None:
        """The vector gives all that the terms add by item, which is what the data speaks of.

        Its part r along `axis` becomes sinh(r), and the part across is multiplied by cosh(r). The overall size of the
        locations, which the data often leaves open, is then one coordinate and on a logarithmic scale. Each set's mean
        is in units of the prior's width.
        """
        posterior, lattice, prior = self.posterior, self.posterior.lattice, self.posterior.priors["location"]
        values, hyper = free["location"], free["location_hyper"]
        if prior.bounded:
            distribution, hyper_density = prior.at(hyper)
            values, jacobian = prior.constrained(distribution, values)
            self._other_terms(free, 0 * values, unit, unit, parameters, terms)
        else:
            mean, along = slots.mean_by_set(lattice, values)[lattice.item_set], self.axis @ values
            factor = unit * self.step * jnp.cosh(along)
            hyper += jnp.log(factor / self.step) * jax.lax.stop_gradient(prior.scaling_direction())
            distribution, hyper_density = prior.at(hyper)
            centre, width = (x.mean() for x in prior.rough_normal(distribution))
            values = centre + width * mean + factor * (values - mean + (jnp.tanh(along) - along) * self.axis)
            jacobian = (len(values) - lattice.set_count) * jnp.log(factor) + lattice.set_count * jnp.log(width)
            self._other_terms(free, values - centre - width * mean, width, unit, parameters, terms)
            nothing = {"location": Parameter(jnp.zeros(len(values)))}
            values -= sum_along(posterior.addends(parameters | nothing), "item")
        parameters["location"] = Parameter(values, hyper)
        terms += [hyper_density, jacobian, prior.log_prob(distribution, values)]

    def _other_terms(
        self, free: Free, total: Array, width: Array, unit: Array, parameters: Parameters, terms: list[Array]
    ) -> None:
        """Those by item are standardised about as they are distributed given the `total` and the locations' width."""
        for term in self.posterior.terms:
            if isinstance(term, Effects):
                features = self.posterior.lattice.features
                assert features is not None
                known, values = features.item[:, : features.of_items].astype(float), free["effects"]
                precision = (known**2).sum(axis=0) / width**2 + term.sd**-2
                deviation = jnp.concatenate([precision**-0.5, jnp.full(len(values) - len(precision), unit)])
                fitted = jnp.linalg.solve(
                    known.T @ known + jnp.eye(len(precision)) * (width / term.sd) ** 2, total @ known
                )
                values = jnp.pad(fitted, (0, len(values) - len(fitted))) + deviation * values
                parameters["effects"], total = Parameter(values), total - known @ values[: len(fitted)]
                terms.append(jnp.log(deviation) - (values / term.sd) ** 2 / 2)
            elif isinstance(term, Trend):
                variance = jnp.exp(2 * parameters["trend_scale"].values[0]) * term.variance
                share = variance / (variance + width**2)
                along = share * (total @ term.basis) + jnp.sqrt(share) * width * free["trend"]
                parameters["trend"] = Parameter(term.basis @ along)
                terms.append((jnp.log(share * width**2 / variance) - along**2 / variance) / 2)

    @property
    def step(self) -> Array:
        """The locations' change for a unit of their coordinates, near 0: some three standard deviations."""
        return 3 * self.information.mean() ** -0.5

    def start(self, location: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the host: a vector with about these centred locations, and a guess at the standard deviations."""
        sizes, step, along = self.sizes, float(self.step), np.asarray(self.axis) @ location
        start = {name: np.zeros(size) for name, size in sizes.items()}
        scale = {name: np.full(size, 0.3) for name, size in sizes.items()}
        factor, error = np.hypot(step, along), np.asarray(self.information + 1) ** -0.5
        start["location"] = (location - along * self.axis) / factor + np.arcsinh(along / step) * self.axis
        scale["location"] = error / factor
        if self.posterior.priors["location"].bounded:
            start["location"], scale["location"] = 0.1 * location, 0.3 * error
        elif self.axis.any():
            start["location_hyper"] -= np.log(len(location)) / 2
        if (features := self.posterior.lattice.features) is not None:
            scale["effects"][features.of_items :] = error.mean() / 2
        scale.get("noise_hyper", np.zeros(0))[:] = min(4 * error.mean(), 0.3)
        for name, value in (("kappa", -2.0), ("bias_scale", -1.0), ("careless_log_odds", -2.0)):
            start.get(name, np.zeros(0))[:] = value
        if "careless_log_odds" in sizes:
            start["careless_log_odds"][0], scale["careless_log_odds"][0] = 2.0, 1.0
        return np.concatenate([start[name] for name in sizes]), np.concatenate([scale[name] for name in sizes])


def _deviation(width: Array, information: Array) -> Array:
    """The posterior standard deviation of a value under a prior so wide."""
    return width * jax.lax.rsqrt(1 + information * width**2)
