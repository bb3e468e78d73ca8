import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import rankjax as rj

ROOT = Path(__file__).parents[1]
LAYERS = ["layout", "data", "io", "runtime", "kernels", "inference", "models", "results", "(top level)", "cli"]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / "rankjax").rglob("*.py")
}


def layer(module):
    folder = [*module.split("."), ""][1]
    return LAYERS.index(folder if folder in LAYERS else "(top level)")


def imports(module):
    """Also those inside functions, and those for the type checker."""
    nodes = [node for node in ast.walk(SOURCES[module]) if isinstance(node, ast.ImportFrom) and node.module in SOURCES]
    names = [(node.module, f"{node.module}.{alias.name}") for node in nodes for alias in node.names]
    return {inner if inner in SOURCES else outer for outer, inner in names}


def test_imports_point_down_and_form_no_circle():
    graph = {module: imports(module) for module in SOURCES if module not in ("rankjax", "rankjax.__main__")}
    assert "rankjax.models.terms.bias" in graph["rankjax.models.gibbs.structure"]
    assert [(module, other) for module in graph for other in graph[module] if layer(other) > layer(module)] == []
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_nothing_above_the_models_asks_for_a_name_or_looks_into_the_draws():
    above = {module: ast.unparse(tree) for module, tree in SOURCES.items() if layer(module) > LAYERS.index("models")}
    asks = (
        r"\.model (==|!=|in) ['(]|\.name (==|!=|in) '|' (not )?in (\w+\.)*draws\b|draws(\.values)?\['|default_backend"
    )
    assert len(above) > 20
    assert [module for module, text in above.items() if re.search(asks, text)] == []


def test_importing_loads_nothing_heavy_and_every_name_resolves():
    check = """
import sys, rankjax
assert not {"jax", "pandas", "numpyro"} & set(sys.modules)
import jax
settings = dict(jax.config.values)
[getattr(rankjax, name) for name in rankjax.__all__ if name not in ("plot", "report")]
assert not {"matplotlib", "xarray"} & set(sys.modules)
assert not jax.live_arrays() and settings.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", check], check=True)
    assert all(getattr(rj, name) for name in rj.__all__)


def test_the_manual_names_everything_public():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "figures.md"))
    modules = (rj, rj.functional, rj.distributions, rj.neural, rj.plot)
    assert [name for module in modules for name in module.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


PAGES = {path.name: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
CODE = {name: "\n".join(re.findall(r"```python\n(.*?)```", path.read_text(), re.S)) for name, path in PAGES.items()}
QUICK = ("README.md", "data.md", "figures.md")


def test_the_links_in_the_manual_lead_somewhere():
    links = [
        path.parent / link for path in PAGES.values() for link in re.findall(r"\]\(([^)#:]+)[)#]", path.read_text())
    ]
    assert len(links) > 50
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in sorted(CODE) if CODE[x] and x not in QUICK)]
)
def test_the_examples_in_the_manual_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(CODE[name], namespace := {})
    assert "rj" in namespace
