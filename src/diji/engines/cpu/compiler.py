"""Compiles the kernels on first use, and keeps them on disk."""

import logging
import threading
from collections.abc import Callable
from functools import cache

import numba

from diji.engines.cpu.kernels import interpreter
from diji.engines.cpu.kernels.target import PROCESSOR, TARGET
from diji.storage import cache_folder, digest, source_digest

log = logging.getLogger(__name__)
_lock = threading.Lock()
SIGNATURE = (numba.int64,) * 3


def entry_point() -> Callable[[int, int, int], int]:
    """`interpreter.enter`, compiled. It runs without the interpreter lock."""
    with _lock:
        return _compiled()


@cache
def _compiled() -> Callable[[int, int, int], int]:
    # Numba notices a change only in the file of the cached function, so the folder's name covers the rest.
    folder = cache_folder("kernels") / digest(
        source_digest("engines/cpu/kernels", "search"), PROCESSOR, numba.__version__
    )
    if not any(folder.rglob("*.nbc")):
        log.info("compiling the CPU kernels for %s; this takes a few seconds, once", TARGET.name)
    usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        function = numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(
            interpreter.enter
        )
    finally:
        numba.config.CACHE_DIR = usual_folder
    compiled: Callable[[int, int, int], int] = function.compile(SIGNATURE)
    return compiled
