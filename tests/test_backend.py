"""What differs between a CPU and an accelerator, with the accelerator's programs lowered here and run on the CPU."""

import re
from functools import cache
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import on_devices
import pytest
from oracles import assert_same_posterior

import rankjax as rj
from rankjax import functional
from rankjax.cli import main
from rankjax.data import graph, to_lattice
from rankjax.inference import maximum_likelihood
from rankjax.inference.options import Options
from rankjax.kernels.log_sums import running_log_sum
from rankjax.kernels.slice_sampling import slice_sample
from rankjax.layout import slots
from rankjax.layout.memory import shaped
from rankjax.runtime import backend, idle
from rankjax.runtime.backend import ACCELERATOR, CPU, Backend
from rankjax.runtime.placement import Placement
from rankjax.runtime.random import Stream

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::rankjax.FitWarning")


@cache
def for_accelerators(function):
    return shaped(function, on_cpu=False)


def both_ways(function, *arguments):
    """The results of the programs that are shaped for a CPU and for an accelerator.

    They run once, and an accelerator's unrolled loops would take minutes to optimise for a CPU.
    """
    jit = eqx.filter_jit(compiler_options={"xla_backend_optimization_level": 0})
    return [jit(shaped(function, on_cpu=on_cpu))(*arguments) for on_cpu in (True, False)]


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
                texts[names] = lowered(for_accelerators(function), *arguments)
            if getattr(request, "param", None) in names:
                raise InterruptedError
            return compile(CPU, for_accelerators(function), **options)(*arguments)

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
    # An accelerator keeps only the one in the collapsed move.
    assert len(re.findall(whole, cuda)) == 1 < len(re.findall(whole, cpu))


def test_a_slice_is_sampled_alike_in_turn_and_at_once():
    def update(key, step):
        def log_density(x):
            return -(x[0] ** 2) / 2, jnp.where(x[1] > 0, -x[1] * jnp.exp(x[0]), -jnp.inf)

        return slice_sample(Stream(key), log_density, jnp.array([0.3, 0.01]), step, 0.5)

    # The widest steps sometimes use up all tries.
    steps = np.float32(np.geomspace([0.01, 0.01], [300, 300], 500))
    in_turn, at_once = both_ways(jax.vmap(update), jax.random.split(KEY, 500), steps)
    np.testing.assert_allclose(at_once, in_turn, rtol=1e-3, atol=1e-4)
    assert 0 < np.mean(at_once[0][:, 0] == np.float32(0.3)) < 0.1


@pytest.mark.slow
def test_a_sweep_is_the_same_in_either_shape():
    posterior = rj.Thurstonian().posterior(on_devices.votes())

    def sweep(posterior):
        return functional.gibbs_step(KEY, functional.gibbs_init(jax.random.key(1), posterior), posterior, 0.5)

    for first, second in zip(*map(jax.tree.leaves, both_ways(sweep, posterior)), strict=True):
        # Rounding may turn the odd decision of one ranker.
        assert np.isclose(first, second, rtol=3e-3, atol=3e-3).sum() >= 0.98 * first.size


@pytest.mark.parametrize("rows", [1, 2, 12, 13, 40, 145, 300])
def test_running_sums_of_logarithms_keep_every_scale(rows):
    terms = np.random.default_rng(rows).normal(0, [1, 300], (rows, 2))
    np.testing.assert_allclose(jax.jit(running_log_sum)(terms), np.logaddexp.accumulate(terms), rtol=1e-5, atol=1e-5)


def test_a_sum_that_is_spread_over_copies_is_the_same():
    rng = np.random.default_rng(0)
    values, index = rng.normal(size=5001), rng.choice(4, 5001, p=[0.9, 0, 0.05, 0.05])
    for found in both_ways(lambda *given: slots.add_up(*given, 5), values, index):
        np.testing.assert_allclose(found, np.bincount(index, values, 5), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_likelihoods_and_their_gradients_are_the_same_in_either_shape(tied):
    scores = np.random.default_rng(0).normal(size=(4, 9) if tied else (600, 4))
    data = rj.Rankings.from_scores(np.digitize(scores.argsort(), [2, 8]) if tied else scores)

    def totals(values, data):
        normal = functional.normal_log_prob(values[0], jnp.exp(values[1] / 8), data)
        return jnp.stack([normal.mean(), functional.plackett_luce_log_prob(values[0], data).mean()])

    values = np.float32(np.random.default_rng(1).normal(0, 3, (2, scores.shape[1])))
    on_cpu, elsewhere = both_ways(lambda *given: (totals(*given), jax.jacrev(totals)(*given)), values, data)
    np.testing.assert_allclose(elsewhere[0], on_cpu[0], rtol=1e-5)
    np.testing.assert_allclose(elsewhere[1], on_cpu[1], rtol=2e-3, atol=2e-3)


@pytest.fixture
def cards(monkeypatch):
    """JAX appears to have as many GPUs as are put in this list, and the CPU."""
    cards, cpu = [SimpleNamespace(platform="gpu", process_index=0, device_kind="A card")], jax.devices("cpu")[:1]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpu if backend == "cpu" else cards)
    monkeypatch.setitem(jax.config.values, "jax_platforms", None)
    with jax.default_device(None):
        yield cards


@pytest.mark.parametrize(
    "model",
    [rj.PlackettLuce(), *(pytest.param(x, marks=pytest.mark.slow) for x in (rj.Thurstonian(), rj.NormalRUM()))],
    ids=lambda x: x.name,
)
def test_a_small_fit_stays_on_the_cpu_and_a_large_one_does_not(model, cards):
    data = on_devices.plain()
    fit = rj.fit(model, data)
    assert fit.diagnostics["device"].startswith("CPU")
    assert "ran on the CPU, which should be quicker for it than the A card" in fit.warnings[-1]
    assert not rj.fit(model, data, devices=jax.devices("cpu")[:1]).warnings
    large = graph.compared(data.take(np.arange(5_000_000 if model.name == "plackett-luce" else 200_000) % 100))
    assert model.gains_from_accelerator(large, Options())


def test_many_chains_or_draws_are_worth_an_accelerator():
    part = graph.compared(on_devices.plain())
    assert rj.Thurstonian().gains_from_accelerator(part, Options(chains=1024, draws=5000))
    assert not rj.Thurstonian(method="marginal").gains_from_accelerator(part, Options(chains=1024, draws=5000))


def test_a_lone_slurm_task_takes_all_its_gpus_or_says_so(monkeypatch, cards):
    asked = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda local_device_ids: asked.append(local_device_ids))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    for tasks in ("8", "2"):
        monkeypatch.setenv("SLURM_NTASKS", tasks)
        assert main(["fit", "absent.csv", "--distributed"]) == 2
    assert asked == [None, [0, 1, 2, 3]]
    assert "Slurm gave this task 4 GPUs, and JAX took 1" in idle.notes(chosen=True, on_cpu=False)[0]
    cards *= 4
    assert "one of 4 devices" in idle.notes(chosen=False, on_cpu=False)[0]
    assert not idle.notes(chosen=True, on_cpu=False)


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


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["advance"], indirect=True)
def test_the_sweep_lowers_for_accelerators(accelerator):
    with pytest.raises(InterruptedError):
        rj.fit(rj.Thurstonian.johnson2002(), on_devices.mixed(), chains=2, warmup=0, draws=8)
    assert_fit_for_accelerators(accelerator, {"start", "advance"})


@pytest.mark.slow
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
    monkeypatch.setattr(idle, "_DEVICE_FILES", tmp_path)
    assert not rj.fit(rj.PlackettLuce(), data).warnings
    (tmp_path / "nvidia0").touch()
    if Backend.default().is_host and not jax.config.values["jax_platforms"]:
        assert "jax[cuda13]" in rj.fit(rj.PlackettLuce(), data).warnings[0]
    monkeypatch.setattr(Placement, "call", lambda *_, **__: jax.numpy.ones(2**45).block_until_ready())
    with pytest.raises(rj.InputError, match=r"ran out of memory.*--chains"):
        rj.fit(rj.Thurstonian(), data)
