"""The two routes to a Thurstonian posterior, and the choice between them.

Costs are predicted seconds on one core. They never come from a clock, so a seed always gives the same result.
"""

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data import rankers
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.people import people
from rankjax.data.rankings import Rankings
from rankjax.data.to_lattice import mostly_tails
from rankjax.inference import sampling
from rankjax.inference.marginal import driver
from rankjax.inference.marginal.evaluation import Evaluator
from rankjax.inference.options import Earlier, Options
from rankjax.inference.sampling import LeaveRouteError, Run
from rankjax.models.camp_search import count_camps, from_best_arrangement
from rankjax.models.gibbs.chain import Chain, starting_points
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.settings import Settings
from rankjax.models.gibbs.structure import Structure, build, choose
from rankjax.models.marginal import build as marginal
from rankjax.models.marginal.density import Marginal, Resolution
from rankjax.runtime.backend import ACCELERATOR, Backend, host_device, unasked_device
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import host_generator

# A latent update of the Gibbs sampler, and compiling the marginal route beyond what the sampler takes.
_LATENT, _COMPILING = 2e-8, 4.0
# A first guess of the locations with less spread than this points in no direction.
_FLAT = 0.2
# Chains that still disagree after so many latent updates, and within these numbers of sweeps, found different camps.
_MOST_WITH_CAMPS, _SWEEPS_WITH_CAMPS = 6e8, (30_000, 120_000)


def gibbs_is_long(data: Rankings, options: Options) -> bool:
    """Whether the sampler would keep four cores busy for longer than an accelerator's slower start."""
    latents = data.entries_with_tails * (data.weight.mean() if data.whole_counts else 1)
    chains = len(options.resume.snapshot.get("seeds", ())) if options.resume else options.chains or 4
    return bool(_LATENT * latents * chains * (200 + (options.draws or 400)) > 4 * ACCELERATOR.slower_start)


def structure_for(settings: Settings, compared: Compared, key: PRNGKeyArray) -> Structure:
    if settings.camps != "auto":
        return choose(settings, compared, int(settings.camps))
    # Counts are expanded, or refused, before a fit starts.
    return choose(settings, compared, count_camps(settings, compared, key) if (compared.data.weight == 1).all() else 1)


class Sampled(NamedTuple):
    posterior: Posterior
    run: Run
    device: str
    notes: list[str]


class Routes:
    def __init__(self, settings: Settings, compared: Compared, key: PRNGKeyArray, options: Options) -> None:
        self.settings, self.key, self.options, self.stored = settings, key, options, options.stored_chains()
        self.method = settings.method if self.stored is None else self.stored["method"]
        if settings.method not in ("auto", self.method):
            raise InputError(
                f"the earlier fit is by the method {self.method!r}, so it cannot go on by another; use start"
            )
        self.people = people(compared, expand=True if self.method == "gibbs" else None)
        self.compared = replace(compared, data=self.people.data)
        self.structure = (
            structure_for(settings, self.compared, key)
            if self.stored is None
            else Structure(**self.stored["structure"])
        )
        self._given = compared

    def sample(self) -> Sampled:
        """By the route that was asked for or stored, or else by the cheaper. That may be left once for the other."""
        method, options = self.method, self.options
        may_leave = method == "auto" or bool(self.stored and not options.resume and self.stored["may_leave"])
        if method == "marginal" and self._obstacle:
            raise InputError(f"the method 'marginal' does not apply, because {self._obstacle}; use 'auto' or 'gibbs'")
        if method == "auto":
            method, may_leave = self._choice()
        routes = [self._gibbs, self._marginal][:: 1 if method == "gibbs" else -1]
        try:
            return routes[0](may_leave)
        except LeaveRouteError:
            options.checkpoint.abandon_stage()
            self.stored = None
            return routes[1](False)

    def _choice(self) -> tuple[str, bool]:
        if not (self.compared.data.weight == 1).all():
            if not self._obstacle:
                return "marginal", False
            if not self._given.data.whole_counts:
                raise InputError(
                    f"this model takes {'survey weights' if self._given.data.survey else 'fractional counts'} only by "
                    f"the method 'marginal', which does not apply because {self._obstacle}; plackett-luce, normal-rum, "
                    "mallows, kemeny and borda take any weights"
                )
            self.people = people(self._given, expand=True)
            self.compared = replace(self.compared, data=self.people.data)
            self.structure = structure_for(self.settings, self.compared, self.key)
        return "marginal" if self._marginal_beats(self._gibbs_seconds) else "gibbs", True

    def _marginal_beats(self, seconds: float) -> bool:
        """The quicker tests come first."""
        if seconds < _COMPILING or self._obstacle:
            return False
        return self._least_marginal_seconds < seconds and self._marginal_seconds < seconds

    @cached_property
    def _least_marginal_seconds(self) -> float:
        return driver.expected_seconds(marginal.least_cost(self.compared.data), 1, nearly_normal=True)

    @cached_property
    def _obstacle(self) -> str:
        if self.options.devices is not None and Placement.of(self.options.devices).mesh is not None:
            return "it runs on one device"
        return marginal.obstacle(self.settings, self.structure, self.people)

    @property
    def _sweep_seconds(self) -> float:
        """For four chains."""
        parts = 1 + 1.5 * self.structure.close_ties + bool(self.structure.careless) + self.structure.habits
        parts += 1.5 * self._without_tails
        latents = self.compared.data.entries_with_tails / self._backend.speed
        return 4 * _LATENT * parts * (latents + 500)

    @cached_property
    def _backend(self) -> Backend:
        """The Gibbs sampler's."""
        return Placement.of(self.options.devices).backend

    @cached_property
    def _gibbs_seconds(self) -> float:
        """The less that a ranking says of its ranker's noise, the more slowly the diversity moves."""
        data = self.compared.data
        said = rankers.log_orders(data.take(slice(None, None, 1 + len(data) // 5000))).mean()
        slow = 3e5 / max(said, 1.5) ** 2 * min(len(data) / 1000, 1) ** 0.5 if self.structure.noise == "ranker" else 0
        start = self._backend.slower_start - self._placement.backend.slower_start
        return start + (600 + slow / (3 if self._without_tails else 1)) * self._sweep_seconds

    @cached_property
    def _without_tails(self) -> bool:
        """Whether the noises move with the tails integrated out, which makes sweeps dearer and fewer."""
        return self.structure.noise == "ranker" and mostly_tails(self.compared.data)

    @cached_property
    def _marginal_seconds(self) -> float:
        density = self._built.density
        size = sum(density.coordinates.sizes.values())
        normal = size <= 40 and "bias" not in self.structure.terms and np.min(density.coordinates.information) > 50
        return _COMPILING + driver.expected_seconds(density.cost, size, nearly_normal=normal)

    @cached_property
    def _placement(self) -> Placement:
        """The marginal route's steps are small and serial, which suits a CPU. A TPU has no double precision."""
        placement = Placement.of([unasked_device()] if self.options.devices is None else self.options.devices)
        return placement if placement.device.platform != "tpu" else Placement(host_device())

    @cached_property
    def _built(self) -> marginal.Built:
        return marginal.build(self.settings, self.structure, self.compared, self.people, self._placement.backend)

    def _gibbs(self, may_leave: bool) -> Sampled:
        data, stored, options, notes = self.compared.data, self.stored, self.options, []
        posteriors, placement, shards = build(self.settings, self.structure, self.compared, options.devices)
        earlier = None
        if (start := options.start) is not None:
            earlier = (_comparable(start.snapshot, self.structure), start.item, start.ranker)
        if stored is not None and np.shape(stored["state"].get("utilities"))[1:] != (data.entries_with_tails,):
            # The utilities are drawn afresh to suit the stored parameters. With those, a lone chain simply goes on.
            earlier = (stored["state"], np.arange(len(data.items)), np.arange(data.ranker_count))
            if len(stored.get("seeds", ())) != 1:
                stored = None
                notes.append("The earlier fit did not keep whole chains, so new ones started from its last parameters.")
        chains = []
        for posterior, shard in zip(posteriors, placement.own_shards, strict=True):
            own = slice(shards[shard].start, shards[shard].stop)
            points = starting_points(earlier[0], earlier[1], earlier[2][own], posterior) if earlier else {}
            chains.append(Chain(posterior, self.settings.standardise, points))
        outweighs = (lambda sweeps: self._marginal_beats(sweeps * self._sweep_seconds)) if may_leave else None
        job = sampling.Job(chains, placement, list(map(len, shards)), asdict(self.structure), stored, outweighs)
        if self.structure.camps > 1:
            job = replace(
                job, most_sweeps=int(np.clip(_MOST_WITH_CAMPS / data.entries_with_tails, *_SWEEPS_WITH_CAMPS))
            )
            if stored is None and earlier is None and options.warmup is None:
                job = from_best_arrangement(job, self.compared, self.key)
        return Sampled(posteriors[0], sampling.sample(job, self.key, options), placement.name, notes)

    def _marginal(self, may_leave: bool) -> Sampled:
        (density, recorder, location), stored, placement = self._built, self.stored, self._placement
        earlier = None
        if (start := self.options.start) is not None:
            location = np.where(start.item < 0, location, start.draws.location.mean(axis=(0, 1))[start.item])
            earlier = start.snapshot if self._same_coordinates(start) else None
        if (known := stored or earlier) is None:
            density = _generous(density)
        else:
            coordinates = replace(density.coordinates, **known["coordinates"])
            density = replace(density, coordinates=coordinates, resolution=Resolution(**known["resolution"]))
        coordinates, generator = density.coordinates, host_generator(self.key)
        # Camps can give the posterior a second mode, which the reverse of the first guess is likeliest to find.
        guesses = [location, -location, *(generator.permutation(location) for _ in range(2 * (density.cost < 1e-3)))]
        if location.std() < _FLAT:
            guesses = [*(sign * _one_camp(self.compared.data) for sign in (1, -1)), location]
        starts, scales = zip(*(coordinates.start(guess - guess.mean()) for guess in guesses), strict=True)
        found = Evaluator(density, placement.device).run(_fingerprint, coordinates.posterior.priors)
        job = driver.Job(
            density,
            recorder,
            placement,
            np.array(starts),
            scales[0],
            asdict(self.structure),
            {name: values.tolist() for name, values in found.items()},
            _described,
            stored,
            earlier and earlier["sampler"],
            3 * self._gibbs_seconds if may_leave else None,
        )
        return Sampled(coordinates.posterior, driver.sample(job, self.key, self.options), placement.name, [])

    def _same_coordinates(self, start: Earlier) -> bool:
        """Whether an earlier fit's points mean the same for this data."""
        snapshot, own = start.snapshot, self._built.density.coordinates
        if snapshot["method"] != "marginal" or not np.array_equal(start.item, np.arange(len(start.item))):
            return False
        axis = snapshot["coordinates"]["axis"]
        # The Jacobian needs an axis that is centred in each set.
        if len(axis) != len(own.axis) or np.abs(np.bincount(self.compared.set, axis)).max() > 1e-6:
            return False
        plain = set(snapshot["structure"]["terms"] + self.structure.terms) <= {"location", "effects"}
        same = all(snapshot["structure"][x] == getattr(self.structure, x) for x in ("noise", "close_ties", "habits"))
        return plain and same and len(snapshot["sampler"]["factor"]) == sum(own.sizes.values())


def _one_camp(data: Rankings) -> np.ndarray:
    """Locations in the order of the ranking that says most. Where opposed camps cancel out, that is one camp's."""
    own, location = data.take([np.argmax(data.tier_count * data.weight)]), np.zeros(len(data.items))
    location[own.item] = own.tier.mean() - own.tier
    return 2 * location / max(location.std(), 1e-9)


def _generous(density: Marginal) -> Marginal:
    """Each refinement compiles again, so a small tree starts with more points than it may need."""
    for seconds in (3e-3, *[1e-3 if density.size == "many" else 1.5e-4] * 3):
        finer = density.finer()
        density = finer if finer is not None and finer.cost < seconds else density
    return density


def _fingerprint(priors: dict[str, Any]) -> dict[str, Any]:
    return {name: prior.fingerprint() for name, prior in priors.items()}


def _described(density: Marginal) -> dict[str, Any]:
    """What stored points need beside the data to mean the same again."""
    guide = {name: getattr(density.coordinates, name) for name in ("axis", "information", "group_information")}
    return {"resolution": density.resolution._asdict(), "coordinates": guide}


def _comparable(snapshot: dict[str, Any], structure: Structure) -> dict[str, np.ndarray]:
    """An earlier fit's last state, without its noises if those were of another kind."""
    same = snapshot["structure"]["noise"] == structure.noise
    return {name: values for name, values in snapshot["state"].items() if same or name != "noise"}
