"""What the three reproductions share."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd
from common import header
from matplotlib import pyplot
from matplotlib.figure import Figure

import rankjax as rj
from rankjax.io.options import OPTIONS
from rankjax.models import model_named
from rankjax.models.base import Model


def primate_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """As published, and with section 4.1's planted paradigm: two more copies of procedure 15."""
    long = pd.read_csv(Path(rj.__file__).parent / "data" / "primates.csv")
    copies = [long[long["procedure"] == 15].assign(procedure=number, paradigm="planted") for number in (31, 32)]
    return long, pd.concat([long, *copies], ignore_index=True)


def span(values: Any) -> str:
    return f"{min(values):.3g} to {max(values):.3g}"


class Paper:
    """The command line of a reproduction, and the paper's config."""

    def __init__(self, name: str, purpose: str | None, *, needs_data: bool = True, **files: str) -> None:
        parser = argparse.ArgumentParser(description=purpose)
        # A reproduction from built-in data reads no folder, though it may be given one like the others.
        parser.add_argument("data", type=Path, nargs=None if needs_data else "?", help="the folder of data sets")
        parser.add_argument("--out", type=Path, default=Path("figures", name), help="the folder for the figures")
        for option, text in files.items():
            parser.add_argument(f"--{option}", type=Path, help=text)
        self.arguments = parser.parse_args()
        self.config = tomllib.loads((Path(__file__).parents[1] / "configs" / f"{name}.toml").read_text())
        self.arguments.out.mkdir(parents=True, exist_ok=True)
        header()

    def model(self, **changes: Any) -> Model:
        method = {"method": self.config["method"]} if "method" in self.config else {}
        return model_named(self.config["model"], self.config.get("settings", {}) | method | changes)

    def read(self, source: Any) -> rj.Rankings:
        return rj.read(source, **{name: value for name, value in self.config.items() if name in OPTIONS})

    def save(self, name: str, figure: Figure) -> None:
        figure.savefig(self.arguments.out / f"{name}.png", dpi=150)
        pyplot.close(figure)
