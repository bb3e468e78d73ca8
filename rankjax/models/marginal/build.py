"""The marginal posterior of some data: which models have one, and building it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rankjax.data import blocs, graph, rankers
from rankjax.data.first_guess import first_guess
from rankjax.data.graph import Compared
from rankjax.data.people import People
from rankjax.data.rankings import Rankings
from rankjax.data.shapes import room
from rankjax.data.to_lattice import LatticeBuilder
from rankjax.data.to_tree import to_tree
from rankjax.inference import sampling
from rankjax.kernels import shared_grid
from rankjax.kernels.priors import Prior
from rankjax.models.gibbs.parts import Posterior
from rankjax.models.gibbs.settings import Settings
from rankjax.models.gibbs.structure import Structure, careless_among, parts
from rankjax.models.marginal.coordinates import Coordinates
from rankjax.models.marginal.density import Answers, Marginal, Resolution
from rankjax.models.marginal.recorder import Recorder
from rankjax.runtime.backend import Backend

#: Past so many rankings, even double precision rounds the log-likelihood too coarsely.
MAX_RANKINGS, MAX_PARAMETERS = 10**10, 1000
# The most numbers in the table of the ties' members.
_TIE_TABLE = 5e7
# The entries from which the rounding of single precision shows in the log-likelihood: in the tables, and in the walk.
_SOME, _MANY = 20_000, 1_000_000


class Built(NamedTuple):
    density: Marginal
    recorder: Recorder
    #: A first guess at the locations.
    location: np.ndarray


def obstacle(settings: Settings, structure: Structure, people: People) -> str:
    """Why this model has no marginal route for this data, or nothing if it has."""
    data, personal, biased = people.data, structure.noise == "ranker", "bias" in structure.terms
    size = len(data.items) * (1 + (structure.noise == "item") + len(data.group_names) * biased)
    if "preferences" in structure.terms:
        return "rankers have tastes or attributes"
    if settings.bound is not None:
        return "the utilities are bounded"
    if (personal or "taste" in structure.terms) and rankers.repeats(data):
        return "rankers give several rankings each"
    if data.total > MAX_RANKINGS:
        return f"there are over {MAX_RANKINGS:,} rankings"
    if size > MAX_PARAMETERS:
        return f"the model has over {MAX_PARAMETERS:,} parameters"
    if not shared_grid.takes(data):
        return f"a ranking orders over {shared_grid.MAX_LENGTH} items"
    prior = Prior(settings.noise_prior, "noise", positive=True) if personal else None
    if prior is not None and prior.shape and (prior.bounded or people.shared_rows):
        return "the noise prior has a value for each ranker, and bounds or rows that stand for several"
    if data.has_ties:
        cells = size if data.features is None else len(_cells(data, biased=biased)[1])
        if cells > MAX_PARAMETERS or (cells > 30 and cells * (len(data.item) - data.tier_count.sum()) > _TIE_TABLE):
            return "the rankings have ties among too many different items, or values of features"
    return ""


def least_cost(data: Rankings) -> float:
    """A bound below the cost of a density of this data, which takes far less work than building it."""
    return 1e-7 * float(data.length[graph.numbered(graph.ranking_hashes(data))[1]].sum())


def build(settings: Settings, structure: Structure, compared: Compared, people: People, backend: Backend) -> Built:
    data, (terms, noise, observation) = compared.data, parts(settings, structure, compared)
    biased = "bias" in structure.terms
    cells, item_group, features, covering = _cells(data, biased=biased)
    sample = replace(data.take(covering), weight=np.ones(len(covering)), survey=False, ranker=None, ranker_names=())
    lattice = LatticeBuilder(sample, compared.set, biased=biased).lattice()
    if features is not None:
        assert lattice.features is not None
        item = item_group if lattice.item_groups is None else lattice.item_groups.item[item_group]
        features = (features - lattice.features.item[item, lattice.features.of_items :]).T

    ranking, example = graph.numbered(graph.ranking_hashes(cells) + (cells.tailed & structure.close_ties))
    weight = data.weight / data.design_effect
    distinct = replace(cells.take(example), weight=np.bincount(ranking, weight))
    trees = to_tree(distinct, close=structure.close_ties)
    leaf = np.full(len(distinct) + 1, trees.row.size, np.int32)
    leaf[trees.row[trees.weight > 0]] = np.flatnonzero(trees.weight > 0)

    # An answer is a ranking, or the lack of one. Under a prior with a value for each ranker, each has their own.
    personal = structure.noise == "ranker"
    ranker, count = (people.ranker, people.count) if personal else (ranking, len(distinct))
    given = np.full(count, len(distinct))
    given[ranker] = ranking
    apart = personal and bool(noise.priors["noise"].shape)
    answer, of_answer = (np.arange(count), given) if apart else (given, _padded(len(distinct) + 1))

    def by_answer(values: np.ndarray) -> np.ndarray:
        return np.bincount(answer, values, len(of_answer))

    def by_ranker(values: np.ndarray) -> np.ndarray:
        return np.bincount(ranker, values, count)

    ordered = (data.tier_count > 1) | (data.below & (data.length < len(data.items)))
    share = np.array([by_ranker(weight * ordered), np.where(given < len(distinct), by_ranker(weight), weight.min())])
    total = share.sum(axis=1, keepdims=True)
    squares = (share / total) ** 2 if data.survey else share / total**2
    answers = Answers(
        leaf[of_answer],
        by_answer(share[1]),
        np.array([[by_answer(x), by_answer(y)] for x, y in zip(share / total, squares, strict=True)]),
        np.exp(-np.append(rankers.log_orders(distinct), 0)[of_answer]),
    )
    attention = None
    if structure.careless:
        screened, row = blocs.answers(data), np.append(rankers.ranker_of(data)[example], -1)
        attention = careless_among(screened, structure.blocs, row[of_answer])
    posterior = Posterior(lattice, terms, noise, observation, attention)

    cell_item = item_group if lattice.item_groups is None else lattice.item_groups.item[item_group]
    location, information = first_guess(distinct)
    group_information = np.bincount(item_group, information)
    information, location = (np.bincount(cell_item, x) for x in (information, information * location))
    location = location / information
    location -= (np.bincount(compared.set, location) / np.bincount(compared.set))[compared.set]
    # Other terms by item-group trade off with the locations, along lines that the stretch would bend.
    length = float(np.linalg.norm(location))
    axis = 0 * location if biased or length < 1e-6 else location / length
    coordinates = Coordinates(posterior, axis, information, group_information)
    level = shared_grid.usual_level(float(np.average(data.length**2, weights=weight)) ** 0.5, tied=False)
    size: Any = ("few", "some", "many")[np.searchsorted([_SOME, _MANY], weight @ data.length)]
    density = Marginal(
        coordinates, trees, item_group, features, answers, Resolution(level, level), size, 2e-8 * backend.chunk_slots
    )
    few = count <= sampling.SUMMARISED_PAST and not people.shared_rows
    own = share / total if few else None
    recorder = Recorder(posterior, answer, own, settings.standardise, shared_rows=people.shared_rows)
    return Built(density, recorder, location)


def _padded(count: int) -> np.ndarray:
    """0, 1, ..., with the last repeated so that similar data shares compiled code."""
    return np.minimum(np.arange(room(count, "answers")), count - 1)


def _cells(data: Rankings, *, biased: bool) -> tuple[Rankings, np.ndarray, np.ndarray | None, np.ndarray]:
    """The rankings over cells; each cell's item-group and features; and some rows that hold every item-group."""
    if not biased and data.features is None:
        covering = np.zeros(1, int) if data.below else np.unique(data.row[graph.numbered(data.item)[1]])
        return data.without_features(), np.arange(len(data.items)), None, covering
    data = data.with_tails()
    item_group = data.item.astype(np.int64)
    if biased:
        assert data.group is not None
        item_group = np.unique(data.group[data.row] * np.int64(len(data.items)) + data.item, return_inverse=True)[1]
    table = pd.DataFrame(data.features).assign(item_group=item_group)
    cell, example = graph.numbered(pd.util.hash_pandas_object(table, index=False).to_numpy())
    cells = replace(data.without_features(), item=cell.astype(np.int32), items=("",) * len(example))
    covering = np.unique(data.row[graph.numbered(item_group)[1]])
    return cells, item_group[example], None if data.features is None else data.features[example], covering
