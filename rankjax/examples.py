"""Built-in data."""

from importlib.resources import files

import jax
import numpy as np

from rankjax.data.errors import check_choice
from rankjax.data.files.read import read
from rankjax.data.rankings import Rankings
from rankjax.models.simulation import simulate

#: The truth of the "planets" example: largest first, with diameters in thousands of kilometres.
PLANETS = {"Jupiter": 140, "Saturn": 116, "Uranus": 50.7, "Neptune": 49.2, "Earth": 12.7, "Venus": 12.1, "Mars": 6.8, "Mercury": 4.9}


def example(name: str = "primates") -> Rankings:
    """Built-in rankings.

    "primates" is Table 1 of Johnson, Deaner and van Schaik (2002): 24 genera as ranked by 30 procedures, in 9
    paradigms. "planets" is simulated: 60 rankers of mixed skill order the planets by size.
    """
    check_choice("the example", name, ("primates", "planets"))
    if name == "planets":
        items = sorted(PLANETS)
        location = np.log([PLANETS[item] for item in items])
        return simulate(jax.random.key(0), 60, items, location=location, diversity=0.8).data
    with files("rankjax.data").joinpath("primates.csv").open("rb") as file:
        return read(file, ranking="procedure", item="genus", group="paradigm", unranked="absent")
