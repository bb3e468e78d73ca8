"""The term that joins camps, attributes and tastes.

Given each ranker's camp, attributes and factors, every item has a regression of its own. Its coefficients and location
are drawn at once, and then each ranker's camp and factors at once, both with the rankers' own tastes integrated out.
"""

from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array, Float

from rankjax.data.graph import Compared
from rankjax.inference.draws import Draws, Quantity
from rankjax.kernels import conjugate
from rankjax.kernels.conjugate import einsum
from rankjax.kernels.mean import Addend, sum_along
from rankjax.kernels.priors import Parameter, Prior
from rankjax.layout import slots
from rankjax.layout.lattice import Lattice
from rankjax.layout.memory import materialise
from rankjax.models.gibbs.parts import LEAST_INFORMATION, Posterior, Rescaled, Rescaling, Sweep, Term, Units
from rankjax.models.gibbs.state import Parameters, State, Tuning
from rankjax.models.terms.location import draw_locations
from rankjax.models.terms.preferences import carried, reporting
from rankjax.models.terms.preferences.attributes import Attributes
from rankjax.models.terms.preferences.camps import Camps
from rankjax.models.terms.preferences.factors import Factors
from rankjax.models.terms.preferences.own import OwnTastes
from rankjax.models.terms.preferences.population import Population, population
from rankjax.models.terms.preferences.rankers import draw_rankers
from rankjax.models.terms.preferences.table import Regressor, Table
from rankjax.runtime.random import Stream

_UTILITY = {"utility": Quantity(("item", "ranker"), "sd", "personal", judged="most")}
# Loadings may rotate, and trade off against the items' own scales. These two, unlike them, are identified.
_POPULATION = {
    "scale": Quantity(("item",), "median", "spread"),
    "correlation": Quantity(("item",), None, judged="most"),
}


class Preferences(Term):
    """It has attributes or factors, or both. Camps and own tastes come only with factors."""

    attributes: Attributes | None
    camps: Camps | None
    factors: Factors | None
    own: OwnTastes | None
    #: Whether disagreement is taste, so that results are in units of its standard deviation.
    personal: bool = eqx.field(static=True)
    #: Whether every ranker gave one ranking of all items, and has no noise of their own.
    balanced: bool = eqx.field(static=True)

    @property
    def _regressors(self) -> dict[str, Regressor]:
        return {x.name: x for x in (self.attributes, self.camps, self.factors) if x is not None}

    @property
    def _members(self) -> list[Regressor | OwnTastes]:
        return [*self._regressors.values(), *filter(None, [self.own])]

    @property
    def axes(self) -> dict[str, str]:  # type: ignore[override]
        return {name: axis for member in self._members for name, axis in member.axes.items()}

    @property
    def quantities(self) -> dict[str, Quantity]:  # type: ignore[override]
        own = {name: quantity for member in self._members for name, quantity in member.quantities.items()}
        return own | _UTILITY | (_POPULATION if self.personal else {})

    @property
    def priors(self) -> dict[str, Prior]:
        return {} if self.own is None else {"own_scale": self.own.scale_prior}

    def among(self, rankers: np.ndarray) -> Self:
        attributes, camps = self.attributes, self.camps
        return replace(
            self,
            attributes=attributes and replace(attributes, columns=attributes.columns[:, rankers] * (rankers >= 0)),
            camps=camps and replace(camps, guesses=camps.guesses[:, rankers]),
        )

    def start(self, stream: Stream, lattice: Lattice) -> tuple[Parameters, Tuning]:
        started = [member.start(stream, lattice) for member in self._members]
        parameters, tuning = (
            {name: x for each in kind for name, x in each.items()} for kind in zip(*started, strict=True)
        )
        return parameters, tuning

    def mean(self, parameters: Parameters, lattice: Lattice) -> list[Addend]:
        """What the average ranker gets is added by item, and so is part of the reported location."""
        by_item, table = self._added_means(parameters, lattice)
        return [("item", by_item), ("entry", slots.from_table(lattice, table))]

    def _added_means(self, parameters: Parameters, lattice: Lattice) -> tuple[Array, Float[Array, "item ranker"]]:
        coefficients, design = self._coefficients(parameters), self._design(parameters, lattice)
        average, _ = self._moments(parameters)
        table = einsum("di,dp->ip", coefficients, materialise(design - average[:, None]))
        return einsum("di,d->i", coefficients, average), table if self.own is None else table + parameters[
            "own_tastes"
        ].values

    def update(self, sweep: Sweep) -> None:
        table = self._table(sweep)
        if self.own is not None:
            table, left = self.own.integrate_out(sweep, table)
        table = self._draw_coefficients(sweep, table)
        if self.factors is not None:
            stretch = self.own is None and sweep.observation.kappa is sweep.observation.bound is None
            table = draw_rankers(sweep, table, self.factors, self.camps, stretch=stretch)
        if self.own is not None:
            self.own.draw(sweep, table, left)
        if self.factors is not None:
            self.factors.trade(sweep, {name: x for name, x in self._regressors.items() if x is not self.factors})
        if sweep.observation.bound is None:
            self._draw_levels(sweep)
        if self.own is not None:
            self._carry(sweep, jnp.sqrt(self.own.variance(sweep.state.parameters)), table.precision > 0)

    def rescale(self, state: State, lattice: Lattice, change: Rescaling) -> Rescaled:
        moved = [member.rescale(state, change.log_factor) for member in self._members]
        parameters = {name: parameter for each in moved for name, parameter in each.parameters.items()}
        return Rescaled(parameters, [term for each in moved for term in each.log_density])

    def log_unit(self, parameters: Parameters, posterior: Posterior) -> Array | None:
        return jnp.log(self._population(parameters, posterior).variance.mean()) / 2 if self.personal else None

    def record(self, state: State, posterior: Posterior, units: Units) -> dict[str, Array]:
        parameters, lattice = state.parameters, posterior.lattice
        location = sum_along(posterior.addends(parameters), "item") - units.origin
        coefficients = _centred(lattice, self._coefficients(parameters).T).T
        design = self._design(parameters, lattice) - self._moments(parameters)[0][:, None]
        utility = location[:, None] + einsum("di,dp->ip", coefficients, materialise(design))
        recorded = {
            f"_{name}": own / units.unit
            for name, own in self._split(coefficients, parameters).items()
            if f"_{name}" in self.quantities
        }
        if self.own is not None:
            utility += _centred(lattice, state.own_tastes.values)
            recorded["_own_scale"] = jnp.sqrt(self.own.variance(parameters)) / units.unit
        if self.personal:
            found = self._population(parameters, posterior)
            recorded["scale"] = jnp.sqrt(found.variance) / units.unit
            recorded["correlation"] = found.covariance * jnp.sqrt(1 / (found.variance * jnp.roll(found.variance, 1)))
            if self.camps is not None:
                recorded |= self.camps.record(parameters, found, units.unit)
                utility *= einsum("c,cp->p", found.stretch, self.camps.members(parameters, lattice))[None]
        return recorded | {"utility": utility / units.unit}

    def report(self, recorded: Draws, compared: Compared, generator: np.random.Generator) -> Draws:
        return reporting.reported(recorded, compared)

    def new_ranker_sd(
        self, draws: Draws, samples: Draws, compared: Compared, generator: np.random.Generator
    ) -> np.ndarray | None:
        """The regressors' part is not independent between items, and `TasteMixture` holds it."""
        return samples.values.get("_own_scale")

    def _coefficients(self, parameters: Parameters) -> Float[Array, "column item"]:
        return jnp.concatenate([parameters[name].values for name in self._regressors])

    def _design(self, parameters: Parameters, lattice: Lattice) -> Float[Array, "column ranker"]:
        return slots.join([each.design(parameters, lattice) for each in self._regressors.values()])

    def _prior_precision(self, parameters: Parameters) -> Float[Array, "column column"]:
        return block_diag(*(each.prior_precision(parameters) for each in self._regressors.values()))

    def _moments(self, parameters: Parameters) -> tuple[Array, Array]:
        means, covariances = zip(*(each.moments(parameters) for each in self._regressors.values()), strict=True)
        return jnp.concatenate(means), block_diag(*covariances)

    def _split(self, columns: Array, parameters: Parameters) -> dict[str, Array]:
        ends = np.cumsum([len(parameters[name].values) for name in self._regressors])
        return dict(zip(self._regressors, jnp.split(columns, ends[:-1]), strict=True))

    def _added(self, sweep: Sweep, change: Float[Array, "column #item"]) -> Parameters:
        parts = self._split(change, sweep.state.parameters)
        return {name: Parameter(sweep[name].values + own) for name, own in parts.items()}

    def _population(self, parameters: Parameters, posterior: Posterior) -> Population:
        """Of rankers with a typical noise."""
        lattice, location = posterior.lattice, sum_along(posterior.addends(parameters), "item")[None]
        shares = jnp.ones(1) if self.camps is None else self.camps.shares(parameters)
        if self.camps is not None:
            offsets = self.camps.offsets(parameters[self.camps.name].values)
            location += offsets - einsum("c,ci->i", shares, offsets)[None]
        own = _noise_variance(parameters, posterior) + (0 if self.own is None else self.own.variance(parameters))
        location, coefficients = (_centred(lattice, x.T) for x in (location, self._coefficients(parameters)))
        stretched = self.camps is not None and self.camps.stretched
        return population(location.T, shares, coefficients, self._moments(parameters)[1], own, stretched=stretched)

    def _table(self, sweep: Sweep) -> Table:
        lattice, residual = sweep.lattice, sweep.latent - sweep.mean
        if self.balanced:
            precision = 1 / _noise_variance(sweep.state.parameters, sweep.posterior)[:, None]
            return Table(precision, materialise(precision * slots.sum_into_table(lattice, residual)))
        precision = sweep.noise**-2
        return Table(slots.sum_into_table(lattice, precision), slots.sum_into_table(lattice, precision * residual))

    def _draw_coefficients(self, sweep: Sweep, table: Table) -> Table:
        """The locations with the coefficients integrated out, as their column is last, and then the coefficients."""
        lattice, parameters = sweep.lattice, sweep.state.parameters
        before, prior = self._coefficients(parameters), self._prior_precision(parameters)
        constant = lattice.present * sweep.posterior.honest(parameters)
        design = slots.join([self._design(parameters, lattice), constant[None]])
        gram, gradient = slots.over_devices(
            lattice, (_gram(design, table.precision), einsum("ip,dp->id", table.pull, design))
        )
        lower = jnp.linalg.cholesky(gram + block_diag(prior, LEAST_INFORMATION)[None])
        pull = gradient - jnp.pad(einsum("de,ei->id", prior, before), ((0, 0), (0, 1)))
        standard = solve_triangular(lower, pull[..., None], lower=True)[..., 0]
        # Rounding can make a nearly singular matrix indefinite. That item then stays where it is.
        sound = jnp.isfinite(standard).all(axis=1)
        root, old = jnp.where(sound, lower[:, -1, -1], 1e6), sweep["location"].values
        location = draw_locations(sweep, old + jnp.where(sound, standard[:, -1], 0) / root, root**2)
        fresh = standard[:, :-1] + conjugate.normal(sweep.stream, *before.shape[::-1])
        standard = jnp.concatenate([fresh, (root * (location.values - old))[:, None]], axis=1)
        change = solve_triangular(lower, standard[..., None], lower=True, trans=1)[..., 0]
        change = jnp.where(sound[:, None], change, 0.0)
        sweep.set(latent=None, mean=None, location=location, **self._added(sweep, change.T[:-1]))
        if self.attributes is not None:
            own = len(self.attributes.attribute)
            gradient -= einsum("ide,ie->id", gram, change)
            self.attributes.draw_scales(sweep, gram[:, :own, :own], gradient[:, :own])
        change = jnp.concatenate([self._coefficients(sweep.state.parameters) - before, (location.values - old)[None]])
        return Table(table.precision, materialise(table.moved(einsum("di,dp->ip", change, design)).pull))

    def _carry(self, sweep: Sweep, scale: Float[Array, " item"], seen: Array) -> None:
        carried.shift(sweep, scale)
        if sweep.posterior.axes.get("noise") != "ranker":
            return
        addends, observation = sweep.posterior.addends(sweep.state.parameters), sweep.observation
        # A stretch must keep every tie and bound, and the table must hold all of the mean.
        whole = [axis for axis, _ in addends if axis != "item"] == ["entry"]
        if whole and observation.kappa is observation.bound is None:
            mean = sum_along(addends, "item")[:, None] + self._added_means(sweep.state.parameters, sweep.lattice)[1]
            carried.stretch(sweep, scale, mean, seen)
        if sweep.lattice.members is not None:
            carried.scatter(sweep)

    def _draw_levels(self, sweep: Sweep) -> None:
        """No order says anything about what a ranker adds to all items alike, so that is drawn from its prior."""
        lattice, parameters = sweep.lattice, sweep.state.parameters
        prior, total = self._prior_precision(parameters), self._coefficients(parameters).sum(axis=1)
        change = conjugate.normal_step(sweep.stream, lattice.item_count * prior, -einsum("de,e->d", prior, total))
        change = jnp.where(jnp.isfinite(change).all(), change, 0.0)
        shift, moved = einsum("d,dp->p", change, self._design(parameters, lattice)), self._added(sweep, change[:, None])
        if self.own is not None:
            level = self.own.draw_levels(sweep)
            shift, moved["own_tastes"] = shift + level, Parameter(sweep["own_tastes"].values + level[None])
        sweep.set_with_utilities(slots.from_rankers(lattice, shift), **moved)


def _gram(design: Float[Array, "column ranker"], precision: Float[Array, "item #ranker"]) -> Array:
    """For each item, the (column, column) sum over the rankers of precision * design design'."""
    if precision.shape[1] == 1:
        return precision[:, :, None] * einsum("dp,ep->de", design, design)[None]
    first, second = np.triu_indices(len(design))
    pair = np.zeros((len(design),) * 2, int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return einsum("ip,ap->ia", precision, materialise(materialise(design[first]) * materialise(design[second])))[
        :, pair
    ]


def _centred(lattice: Lattice, values: Float[Array, "item column"]) -> Float[Array, "item column"]:
    """Less each set's mean."""
    means = (
        values.mean(axis=0)[None] if lattice.set_count == 1 else slots.mean_by_set(lattice, values)[lattice.item_set]
    )
    return values - means


def _noise_variance(parameters: Parameters, posterior: Posterior) -> Float[Array, " item"]:
    """A typical ranker's."""
    if posterior.axes.get("noise") == "item":
        return jnp.exp(2 * parameters["noise"].values)
    return jnp.full(posterior.lattice.item_count, jnp.exp(2 * posterior.noise.log_unit(parameters, posterior.lattice)))
