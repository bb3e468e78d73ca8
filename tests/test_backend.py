"""What differs between a CPU and an accelerator, with the accelerator's programs lowered here and run on the CPU."""

import re
from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import on_devices
import pytest
from oracles import assert_same_posterior

import rankjax as rj
from rankjax import functional
from rankjax.data import to_lattice
from rankjax.inference import maximum_likelihood
from rankjax.runtime import backend
from rankjax.runtime.backend import ACCELERATOR, CPU, Backend
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import Stream

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::rankjax.FitWarning")


def lowered(function, *arguments, platforms=("cuda", "tpu")):
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    traced = jax.jit(lambda arrays: function(*eqx.combine(arrays, rest))).trace(arrays)
    return [traced.lower(lowering_platforms=(name,)).as_text() for name in platforms]


@pytest.fixture
def accelerator(monkeypatch, request):
    """Take the paths of an accelerator, and lower every compiled call for CUDA and TPU before it runs here.

    A parameter names a function that is only lowered.
    """
    texts, compile = {}, Backend.compile

    def lowering(self, function, **options):
        def call(*arguments):
            names = tuple(x.__name__ for x in jax.tree.leaves(arguments) if hasattr(x, "__name__"))
            if names not in texts:
                texts[names] = lowered(function, *arguments)
            if getattr(request, "param", None) in names:
                raise InterruptedError
            return compile(CPU, function, **options)(*arguments)

        assert self is ACCELERATOR
        return call

    monkeypatch.setattr(Backend, "of", lambda device: ACCELERATOR)
    monkeypatch.setattr(Backend, "compile", lowering)
    return texts


def assert_fit_for_accelerators(texts, loops):
    assert loops <= {name for names in texts for name in names}
    for text in (text for pair in texts.values() for text in pair):
        assert "callback" not in text
        assert not re.search(r"[<x]f64>", text)
        assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


def test_the_back_end_follows_the_devices_in_use_not_the_default_ones(monkeypatch):
    cpu, gpu = jax.devices("cpu")[0], SimpleNamespace(platform="gpu", process_index=0, device_kind="A card")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu if backend == "cpu" else gpu])
    assert (Placement.of().backend, Placement.of().name, Backend.default()) == (ACCELERATOR, "A card", ACCELERATOR)
    assert (Placement.of([cpu]).backend, Placement.of([cpu]).mesh) == (CPU, None)
    with jax.default_device(cpu):
        assert Placement.of().backend == CPU


def test_only_the_program_for_a_cpu_has_its_barriers_and_strips(monkeypatch):
    monkeypatch.setattr(to_lattice, "STRIP_SLOTS", 200)
    posterior = rj.Thurstonian().posterior(rj.simulate(KEY, 128, 10).data)
    state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), eqx.filter_eval_shape(functional.gibbs_init, KEY, posterior)
    )
    cpu, cuda = lowered(functional.gibbs_step, KEY, state, posterior, platforms=("cpu", "cuda"))
    whole, strip = r"optimization_barrier.*tensor<10x128xf32>", r"tensor<10x16xf32>"
    assert (strip in cpu, strip in cuda) == (True, False)
    # An accelerator keeps only the barriers around random numbers and accepted moves.
    assert len(re.findall(whole, cuda)) <= 1 < len(re.findall(whole, cpu))


def test_a_compiler_option_that_xla_has_dropped_is_left_out(monkeypatch):
    kept = backend._cpu_options(one_core=True)
    monkeypatch.setitem(backend.CPU_OPTIONS, "xla_cpu_option_of_yesterday", True)
    assert backend._cpu_options(one_core=True) == kept
    assert "xla_disable_hlo_passes" in dict(kept)
    assert rj.fit(rj.PlackettLuce(), on_devices.plain()).converged


def test_a_stream_stops_before_its_numbers_would_repeat():
    def draw(key, calls):
        stream = Stream(key)
        return [stream.fork(turn).uniform(200) for turn in (0, 1) for _ in range(calls)] + [stream.uniform()]

    assert len(jax.eval_shape(lambda key: draw(key, 63), KEY)) == 127
    with pytest.raises(RuntimeError, match="127 times"):
        jax.eval_shape(lambda key: draw(key, 64), KEY)


def test_a_batch_of_chains_skips_the_collapsed_move_instead_of_discarding_it():
    posterior = rj.Thurstonian(noise="shared").posterior(on_devices.plain())

    def conditions(batch):
        def chain(key):
            return functional.gibbs_step(key, functional.gibbs_init(key, posterior), posterior, batch=batch)

        equations = jax.make_jaxpr(jax.vmap(chain, axis_name="chain"))(jax.random.split(KEY)).eqns
        return sum(x.primitive.name == "cond" and not x.params.get("branches_platforms") for x in equations)

    assert (conditions("chain"), conditions(None)) == (1, 0)


@pytest.mark.parametrize("accelerator", ["advance"], indirect=True)
def test_the_sweep_lowers_for_accelerators(accelerator):
    with pytest.raises(InterruptedError):
        rj.fit(rj.Thurstonian.johnson2002(), on_devices.mixed(), chains=2, warmup=0, draws=8)
    assert_fit_for_accelerators(accelerator, {"start", "advance"})


def test_the_likelihood_fits_lower_for_accelerators(accelerator, monkeypatch):
    found = rj.fit(rj.NormalRUM("mcem"), on_devices.plain())
    monkeypatch.setattr(maximum_likelihood, "MAX_DENSE", 5)
    luce = rj.fit(rj.PlackettLuce(), on_devices.plain())
    assert_fit_for_accelerators(accelerator, {"_advance", "search", "curvature", "covariances"})
    monkeypatch.undo()
    for fit, model in ((found, rj.NormalRUM()), (luce, rj.PlackettLuce())):
        columns = ["location", "location_sd"]
        np.testing.assert_allclose(fit.items[columns], rj.fit(model, on_devices.plain()).items[columns], atol=0.015)


@pytest.mark.slow
def test_an_accelerator_runs_many_short_chains_that_agree_with_four_long_ones(accelerator, monkeypatch):
    data = rj.simulate(KEY, 100, 10).data
    many = rj.fit(rj.Thurstonian(), data)
    assert (many.converged, many.diagnostics["chains"]) == (True, 128)
    assert many.diagnostics["sweeps"] <= 600
    monkeypatch.undo()
    assert_same_posterior(many, rj.fit(rj.Thurstonian(), data), ["location", "noise", "diversity"])


def test_an_idle_gpu_and_a_full_device_are_explained(monkeypatch, tmp_path):
    data = on_devices.plain()
    monkeypatch.setattr(backend, "_DEVICE_FILES", tmp_path)
    assert not rj.fit(rj.PlackettLuce(), data).warnings
    (tmp_path / "nvidia0").touch()
    if Backend.default().is_host and not jax.config.values["jax_platforms"]:
        assert "jax[cuda13]" in rj.fit(rj.PlackettLuce(), data).warnings[0]
    monkeypatch.setattr(Placement, "call", lambda *_, **__: jax.numpy.ones(2**45).block_until_ready())
    with pytest.raises(rj.InputError, match=r"ran out of memory.*--chains"):
        rj.fit(rj.Thurstonian(), data)
