"""Built-in data."""

from importlib.resources import files

import jax
import numpy as np

from rankjax.data.errors import check_choice
from rankjax.data.rankings import Rankings
from rankjax.io.read import read
from rankjax.models.simulation import simulate

#: The truth of the "planets" example: largest first.
PLANETS = ("Jupiter", "Saturn", "Uranus", "Neptune", "Earth", "Venus", "Mars", "Mercury")


def example(name: str = "primates") -> Rankings:
    """Built-in rankings.

    "primates" is Table 1 of Johnson, Deaner and van Schaik (2002): 24 genera as ranked by 30 procedures, in 9
    paradigms. "planets" is simulated: 60 rankers of mixed skill order the planets by size.
    """
    check_choice("the example", name, ("primates", "planets"))
    if name == "planets":
        items = sorted(PLANETS)
        location = np.array([-0.4 * PLANETS.index(item) for item in items])
        return simulate(jax.random.key(0), 60, items, location=location, diversity=0.8).data
    with files("rankjax.data").joinpath("primates.csv").open("rb") as file:
        return read(file, ranking="procedure", item="genus", group="paradigm", unranked="absent")
