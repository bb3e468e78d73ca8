import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rankjax as rj

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "kernels", "inference", "models", "results", "(top level)", "cli"]


def layer(parts):
    return LAYERS.index(parts[0] if parts and parts[0] in LAYERS else "(top level)")


def test_imports_point_one_way():
    for path in (ROOT / "rankjax").rglob("*.py"):
        own = layer(path.relative_to(ROOT / "rankjax").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rankjax") and path.name != "__main__.py":
                assert layer(node.module.split(".")[1:]) <= own, f"{path} imports {node.module}"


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


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_the_examples_in_the_manual_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []
