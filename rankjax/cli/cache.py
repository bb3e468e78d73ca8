"""The cache of compiled code, which only the command line opens."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_dir

from rankjax.runtime import programs

#: Past this many bytes, the entries in our own folder that were used longest ago are deleted.
MAX_BYTES = 500_000_000
_FAILED = r"Error (reading|writing) persistent compilation cache entry for '([^']*)'"


def open_cache(*, traced: bool) -> None:
    """With `traced`, programs are also kept as they were traced. Call within `warnings.catch_warnings`."""
    if (folder := jax.config.values["jax_compilation_cache_dir"]) is None:
        jax.config.update("jax_compilation_cache_dir", folder := user_cache_dir("rankjax"))
        trim(Path(folder), MAX_BYTES)
    if traced and folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]:
        # JAX's own bound would fail on these entries, so they have a folder to themselves.
        trim(own := Path(folder, "traced"), MAX_BYTES // 10)
        programs.keep_in(own)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX only warns of an entry that was cut off, and never replaces it. Once it is gone, JAX writes it anew."""
        if not (failed := re.match(_FAILED, str(message))):
            show(message, *details, **more)
        elif failed[1] == "reading":
            for entry in Path(folder).glob("*-cache"):
                if entry.name.startswith(f"{failed[2]}-"):
                    with suppress(OSError):
                        entry.unlink()

    warnings.filterwarnings("always", _FAILED)
    warnings.showwarning = mend  # type: ignore[assignment]


def trim(folder: Path, size: int) -> None:
    """JAX's own bound reads the whole folder at every write, and fails on entries that were made without it."""
    with suppress(OSError), os.scandir(folder) as listed:
        entries = [(entry.stat(), entry.path) for entry in listed if entry.name.endswith("-cache")]
        for facts, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            if (size := size - facts.st_size) < 0:
                os.unlink(path)
