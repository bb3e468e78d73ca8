"""Which parts a Thurstonian model has for some data, and building them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankjax.data import attributes, blocs, guessing, rankers
from rankjax.data.clusters import first_camps
from rankjax.data.errors import InputError
from rankjax.data.graph import Compared
from rankjax.data.limits import check_memory
from rankjax.data.rankings import Rankings
from rankjax.data.schedule import Schedule
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.kernels.priors import Prior, PriorSource
from rankjax.models import priors
from rankjax.models.gibbs.careless import Careless
from rankjax.models.gibbs.noise import ItemNoise, RankerNoise, ResidualNoise, SharedNoise
from rankjax.models.gibbs.parts import Noise, ObservationModel, Posterior, Term
from rankjax.models.gibbs.settings import Settings
from rankjax.models.gibbs.ties import CloseTies, TyingHabits, UnorderedTies
from rankjax.models.terms.bias import Bias
from rankjax.models.terms.effects import Effects
from rankjax.models.terms.location import Location
from rankjax.models.terms.preferences.attributes import Attributes
from rankjax.models.terms.preferences.camps import Camps
from rankjax.models.terms.preferences.factors import Factors
from rankjax.models.terms.preferences.own import OwnTastes
from rankjax.models.terms.preferences.term import Preferences
from rankjax.models.terms.ranker_effects import RankerEffects, varying_features
from rankjax.models.terms.taste import Taste
from rankjax.models.terms.trend import Trend
from rankjax.runtime.placement import Placement

#: With this share of repeated meetings, the model of tastes tells a ranker's lasting taste from their noise.
_LEAST_REPEATS = 0.1
_MOST_CELLS = 2**23


@dataclass(frozen=True)
class Structure:
    """The parts that the settings and the data called for.

    It is stored with the chains, and they carry on under it, whatever a later release would choose for that data.
    """

    #: In the order in which a sweep updates them.
    terms: list[str]
    noise: str
    close_ties: bool
    habits: bool = False
    #: Whether rankers may be careless, or None if the model does not ask; and a ranker of each bloc.
    careless: bool | None = None
    blocs: list[int] = field(default_factory=list)
    #: The positions of the features whose effects differ between rankers.
    varying: list[int] = field(default_factory=list)
    #: Why the noise is shared, if the settings left that open.
    note: str = ""
    #: Of the term "preferences". A sparse prior on the camps' shares empties those that are not needed.
    factors: int = 0
    camps: int = 1
    sparse_camps: bool = False
    own_tastes: bool = False
    #: Whether camps that lie far out are shrunk in the results.
    stretched: bool = True


def choose(settings: Settings, compared: Compared, camps: int = 1) -> Structure:
    """Each part is left out where the data cannot need it."""
    data, noise, note = compared.data, settings.noise, ""
    if settings.bias and data.group is None:
        raise InputError("bias needs groups; name their column with --group, or pass groups=")
    open_noise = noise is None and settings.noise_prior is priors.bounded_diversity
    own_tastes = settings.personal and settings.taste and rankers.repeated_share(data) >= _LEAST_REPEATS
    if open_noise and not _informs_noises(data):
        noise, note = "shared", "No ranker gives more than one pair, so all rankers share one noise."
    elif settings.personal:
        noise = noise or ("ranker" if own_tastes else "item")
    # Moves that change a ranker's side, or bend the trend, shift whole rankings, which bounds would forbid.
    unbounded = settings.bound is None
    usual_prior = settings.location_prior is priors.learnt_spread
    matched = settings.trend and unbounded and usual_prior and Schedule(data, compared.set).matched
    careless, found = None, []
    if settings.careless and unbounded and noise in (None, "ranker"):
        some, given = blocs.screened(data)
        screened = blocs.find(some, given)
        found = [] if screened.split else [bloc.ranker for bloc in screened.found]
        may_guess = given.may_guess[given.of_ranker]
        # Between matched opponents mean ranks say little, so guessers cannot be ruled out by them.
        careless = not screened.split and bool(
            found or (may_guess.any() if matched else guessing.suspected(some, may_guess))
        )
        if screened.split and open_noise:
            noise = "shared"
            note = (
                "No one consensus fits: most rankers fall into blocs that contradict each other. This result is a "
                "compromise in which all share one noise, and so count alike."
            )
    noise, close_ties = noise or "ranker", settings.ties_for(data) == "close" and data.has_ties
    varying = varying_features(data) if settings.ranker_effects and noise == "ranker" else []
    terms = {
        "effects": bool(data.item_feature_names + data.feature_names),
        "ranker_effects": bool(varying),
        "trend": matched,
        "location": True,
        "bias": _groups_share_items(compared) if settings.bias is None else settings.bias,
        "taste": settings.taste and not settings.personal and rankers.meets_again(data) and rankers.is_population(data),
        "preferences": settings.personal or data.attributes is not None,
    }
    return Structure(
        terms=[name for name, needed in terms.items() if needed],
        noise=noise,
        close_ties=close_ties,
        habits=settings.habits and close_ties and noise == "ranker" and rankers.may_have_habits(data),
        careless=careless,
        blocs=found,
        varying=varying,
        note=note,
        factors=min(int(settings.factors), len(data.items) // 2) if settings.personal else 0,
        camps=camps,
        own_tastes=own_tastes,
    )


def build(
    settings: Settings, structure: Structure, compared: Compared, devices: Any
) -> tuple[list[Posterior], Placement, list[range]]:
    """The posterior for each of this host's shards of the rankers, their placement, and every shard's rankers."""
    data = compared.data
    terms, noise, observation = parts(settings, structure, compared)
    # A prior with a value for each ranker has no room for padding, and cannot be split.
    alike = not (isinstance(noise, RankerNoise) and noise.prior.shape)
    placement = Placement.of(devices, latents=data.entries_with_tails if alike else 0)
    if placement.shards > 1 and not alike:
        raise InputError("a noise prior with a value for each ranker cannot be split; use a mesh of 'chains' only")
    builder = LatticeBuilder(
        data,
        compared.set,
        close=structure.close_ties,
        biased="bias" in structure.terms,
        personal="taste" in structure.terms,
        pad_rankers=alike,
        devices=placement.shards,
    )
    given, posteriors = blocs.answers(data) if structure.careless else None, []
    for shard in placement.own_shards:
        lattice = builder.lattice(shard)
        own = builder.shards[shard].rankers
        among = np.pad(np.arange(own.start, own.stop), (0, len(lattice.present) - len(own)), constant_values=-1)
        attention = None if given is None else careless_among(given, structure.blocs, among)
        posteriors.append(Posterior(lattice, tuple(term.among(among) for term in terms), noise, observation, attention))
    return posteriors, placement, [shard.rankers for shard in builder.shards]


def parts(
    settings: Settings, structure: Structure, compared: Compared
) -> tuple[tuple[Term, ...], Noise, ObservationModel]:
    data = compared.data
    return (
        _terms(settings, structure, compared),
        _noise(settings, structure, data),
        _observation(settings, structure, data),
    )


def _terms(settings: Settings, structure: Structure, compared: Compared) -> tuple[Term, ...]:
    data = compared.data

    def ranker_effects() -> Term:
        assert compared.standardisation is not None
        at, names = structure.varying, data.item_feature_names + data.feature_names
        return RankerEffects(
            _prior(priors.effect_diversity, "effect diversity", len(at), "feature"),
            tuple(at),
            tuple(names[x] for x in at),
            compared.standardisation.unit[at].astype(np.float32),
            float(settings.effect_sd),
            rankers.is_population(data),
        )

    def trend() -> Term:
        found = Schedule(data, compared.set).directions()
        information = found.information.astype(np.float32) if structure.noise == "shared" else None
        prior = _prior(priors.trend_scale, "trend scale", 1, "fit")
        return Trend(prior, found.basis.astype(np.float32), found.variance.astype(np.float32), information)

    makers: dict[str, Callable[[], Term]] = {
        "effects": lambda: Effects(float(settings.effect_sd)),
        "ranker_effects": ranker_effects,
        "trend": trend,
        "location": lambda: Location(_prior(settings.location_prior, "location", len(data.items), "compared item")),
        "bias": lambda: Bias(_prior(settings.bias_scale_prior, "bias scale", len(data.group_names), "group")),
        "taste": lambda: Taste(_prior(priors.taste_scale, "taste scale", 1, "fit")),
        "preferences": lambda: _preferences(settings, structure, data),
    }
    return tuple(makers[name]() for name in structure.terms)


def _preferences(settings: Settings, structure: Structure, data: Rankings) -> Preferences:
    cells = data.ranker_count * len(data.items)
    if cells > max(_MOST_CELLS, 100 * data.entries_with_tails):
        raise InputError(
            f"tastes and attributes give each of {data.ranker_count:,} rankers a utility for each of "
            f"{len(data.items):,} items. Past {_MOST_CELLS:,} of those, rankers must see 1% of the items"
        )
    check_memory("a utility for each ranker and item", 400 * cells)
    if structure.camps > data.ranker_count:
        raise InputError(f"{data.ranker_count:,} rankers cannot fill {structure.camps} camps")
    described = camps = None
    if data.attributes is not None:
        columns, attribute, _ = attributes.design(data)
        described = Attributes(columns, columns @ columns.T / columns.shape[1], tuple(attribute.tolist()))
    if structure.camps > 1:
        concentration = 0.01 if structure.sparse_camps else 4.0
        camps = Camps(structure.camps, concentration, structure.stretched, first_camps(data, structure.camps))
    factors = Factors(structure.factors) if structure.factors else None
    own = OwnTastes(_prior(priors.own_scales, "taste scale", len(data.items), "item")) if structure.own_tastes else None
    one_each = len(data) == data.ranker_count and not rankers.repeats(data)
    balanced = one_each and (data.complete or data.below) and structure.noise != "ranker"
    return Preferences(described, camps, factors, own, settings.personal, balanced)


def _noise(settings: Settings, structure: Structure, data: Rankings) -> Noise:
    if structure.noise == "shared":
        return SharedNoise()
    source = settings.noise_prior
    if settings.personal and source is priors.bounded_diversity:
        source = priors.residual_scales if structure.noise == "item" else priors.inconsistency
    if structure.noise == "item":
        return (ResidualNoise if settings.personal else ItemNoise)(_prior(source, "noise", len(data.items), "item"))
    # Under bounds it is they, not the prior, that shape the noises, so a new ranker is like one of those seen.
    prior = _prior(source, "noise", data.ranker_count, "ranker")
    return RankerNoise(prior, new_from_prior=settings.bound is None)


def _observation(settings: Settings, structure: Structure, data: Rankings) -> ObservationModel:
    if not structure.close_ties:
        return UnorderedTies(settings.bound)
    kappa = _prior(settings.kappa_prior, "kappa", 1, "fit")
    if kappa.hyper_size:
        raise InputError("the kappa prior cannot have hyperparameters")
    if settings.kappa_prior is priors.flat_kappa and (data.tier_count - 1 - data.tailed).sum() < 2:
        raise InputError(
            "the flat prior on kappa needs at least two neighbouring pairs that are not tied; "
            "use the default model, or ties 'unordered'"
        )
    if structure.habits:
        return TyingHabits(settings.bound, kappa, _prior(priors.learnt_habits, "habit", data.ranker_count, "ranker"))
    return CloseTies(settings.bound, kappa)


def careless_among(given: blocs.Answers, leaders: list[int], among: np.ndarray) -> Careless:
    """For these rankers, where -1 is nobody."""
    chosen, bloc = given.of_ranker[leaders], np.zeros(len(given.size), np.int32)
    bloc[chosen] = np.arange(len(chosen)) + 1
    may_be_random, bloc = (values[given.of_ranker[among]] * (among >= 0) for values in (given.may_guess, bloc))
    return Careless(may_be_random, bloc, given.log_orders[chosen].astype(np.float32))


def _groups_share_items(compared: Compared) -> bool:
    """Where each group has a set of items to itself, as tasks do, a bias could not be told from a location."""
    data = compared.data
    if data.group is None or len(data.group_names) < 2:
        return False
    if not compared.set.any():
        return True
    cells = compared.set[data.item[data.start[:-1]]].astype(np.int64) * len(data.group_names) + data.group
    return bool(len(np.unique(cells)) > compared.set.max() + 1)


def _informs_noises(data: Rankings) -> bool:
    """Whether any ranker gives more than one pair."""
    longest = len(data.items) if data.below else data.length.max()
    return bool(longest > 2 or (data.ranker is not None and np.bincount(data.ranker).max() > 1))


def _prior(source: PriorSource, name: str, size: int, member: str) -> Prior:
    prior = Prior(source, name, positive=name != "location")
    if prior.shape not in ((), (size,)):
        raise InputError(f"the {name} prior has shape {prior.shape}; expected () or ({size},), one for each {member}")
    return prior
