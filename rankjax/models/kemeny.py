"""The Kemeny order."""

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from rankjax.data import graph, pairs, ragged
from rankjax.data.errors import listing
from rankjax.data.graph import Compared
from rankjax.inference.options import Options
from rankjax.inference.ordering import best_order, movable
from rankjax.models.base import Estimate, Model


class Kemeny(Model):
    """The order that reverses the fewest of the rankings' pairs. Ties and tails say nothing about their own pairs.

    An item's location is minus its place. If the order is not proved optimal, the result says so.
    """

    name: str = eqx.field(default="kemeny", init=False)

    def estimate(self, compared: Compared, key: PRNGKeyArray, options: Options) -> Estimate:
        found = best_order(wins := pairs.wins(graph.distinct(compared.data)), key)
        order = found.order[np.argsort(compared.set[found.order], kind="stable")]
        location = np.empty(len(order))
        location[order] = -1.0 - ragged.positions(np.bincount(compared.set))
        score = int(found.score) if found.score.is_integer() else found.score
        sets = np.split(order, np.cumsum(np.bincount(compared.set))[:-1])
        loose = [compared.data.items[at] for members in sets for at in movable(wins, members)]
        scores, notes = {"kemeny_score": score, "optimal": found.optimal}, []
        if not found.optimal:
            scores["lower_bound"] = bound = found.lower_bound
            notes.append(f"This order is not proved optimal: it scores {score:,.10g}, and none is below {bound:,.10g}.")
        if loose:
            notes.append(f"Other orders are just as good. These could each take another place: {listing(loose)}.")
        return Estimate(location, location_is="minus the place", scores=scores, notes=notes, allows=["schedule"])
