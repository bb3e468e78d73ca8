"""Traced programs that are kept on disk."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import rankjax as rj
from rankjax.kernels.priors import Prior
from rankjax.models import priors
from rankjax.runtime import programs


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_folder", tmp_path)
    return lambda: len(list(tmp_path.glob("*-cache")))


def densities(source):
    prior = Prior(source, "location", positive=False)
    found = jax.jit(lambda: programs.kept(Prior.fingerprint)(prior))()
    np.testing.assert_allclose(found, prior.fingerprint(), rtol=1e-6)


@pytest.mark.slow
def test_a_stored_program_gives_the_same_fit_without_tracing(stored, monkeypatch):
    data = rj.Rankings.from_orders([[0, 1, 2], [2, 1, 0], [1, 0, 2]])
    jax.clear_caches()
    first = rj.fit(rj.PlackettLuce(), data)
    jax.clear_caches()
    monkeypatch.setattr(jax.export, "export", None)
    assert rj.fit(rj.PlackettLuce(), data).items.equals(first.items)
    assert stored()
    jax.clear_caches()


def test_other_arguments_and_settings_get_programs_of_their_own(stored):
    for source in (priors.learnt_spread, priors.learnt_spread, dist.Normal(0.0, 1.0), dist.Normal(0.0, 2.0)):
        densities(source)
    assert stored() == 3
    with jax.enable_x64():
        densities(priors.learnt_spread)
    assert stored() == 4


def own_prior():
    return dist.Normal(0.0, 3.0)


class OwnNormal(dist.Normal):
    pass


@pytest.mark.parametrize("source", [own_prior, lambda: dist.Normal(0.0, 4.0), OwnNormal(0.0, 1.0)])
def test_a_program_with_the_users_code_is_never_stored(stored, source):
    densities(source)
    assert not stored()


def test_a_source_file_that_changed_during_the_run_turns_the_store_off(stored, tmp_path, monkeypatch):
    densities(priors.learnt_spread)
    monkeypatch.setattr(programs, "_SOURCE", tmp_path)
    (tmp_path / "edited.py").write_text("")
    monkeypatch.setattr(programs, "_read", None)
    densities(priors.learnt_spread)
    assert stored() == 1
