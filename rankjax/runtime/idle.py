"""GPUs that a fit leaves idle, and what to tell the user about them."""

import os
from pathlib import Path

import jax

_DEVICE_FILES = Path("/dev")


def gpus_of_lone_task() -> int:
    """The number of GPUs that Slurm gave this task, if it is alone on its node, and otherwise 0.

    Left to itself, `jax.distributed.initialize` takes one GPU for each task.
    """
    tasks, nodes = (os.environ.get(f"SLURM_{name}") for name in ("NTASKS", "STEP_NUM_NODES"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return len(visible.split(",")) if tasks and tasks == nodes and visible not in ("", "-1") else 0


def notes(*, chosen: bool, on_cpu: bool) -> list[str]:
    """For a fit whose devices were `chosen` by the user or not, and which ran on the CPU or not."""
    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        told = jax.config.values["jax_platforms"] or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if told or not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
            return []
        return [
            "This machine has an NVIDIA GPU, but JAX sees only the CPU. To use it, run pip install 'jax[cuda13]', "
            "or 'jax[cuda12]' for an older card or driver. JAX_PLATFORMS=cpu silences this note."
        ]
    if not on_cpu and (given := gpus_of_lone_task()) > len(devices):
        return [
            f"Slurm gave this task {given} GPUs, and JAX took {len(devices)}. For all of them, call "
            f"jax.distributed.initialize(local_device_ids=list(range({given})))."
        ]
    if chosen:
        return []
    if on_cpu:
        return [
            f"This fit ran on the CPU, which should be quicker for it than the {devices[0].device_kind}. "
            "To use that, pass --devices 1 (devices=1)."
        ]
    if len(devices) > 1:
        return [f"This fit used one of {len(devices)} devices. To use them all, pass --devices all (devices='all')."]
    return []
