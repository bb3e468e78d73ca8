import gc
import os
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from rankjax.cli import main

os.environ["MPLBACKEND"] = "agg"
# JAX's caches hold millions of objects, which each collection would search.
gc.set_threshold(1_000_000)
jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.default_backend() != "cpu":
    # Small fits would otherwise stay on the CPU.
    jax.config.update("jax_default_device", jax.devices()[0])
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """In the slow tests each worker keeps to its own cores, or its waiting threads would slow the others down."""
    if (
        (worker := getattr(config, "workerinput", None))
        and config.option.markexpr == "slow"
        and sys.platform == "linux"
    ):
        cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache(tmp_path_factory):
    """One cache for the workers and the commands that they start, and not the one that the user's commands keep."""
    folder = str(tmp_path_factory.getbasetemp().parent / "compiled") if "PYTEST_XDIST_WORKER" in os.environ else ""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder or str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(autouse=True)
def _free_compiled_code():
    """Every compiled kernel is mapped into memory, and Linux allows a process only 65,530 maps."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def shared():
    """The folder of real rankings, which may not be redistributed."""
    folder = Path(os.environ.get("RANKJAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set RANKJAX_DATA to the folder of real rankings")
    return folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in a folder with a small file of ranks."""
    monkeypatch.chdir(tmp_path)
    Path("ranks.csv").write_text("A,B,C\n1,2,3\n2,1,3\n1,3,2\n3,1,2\n1,2,3\n")

    def run(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run
