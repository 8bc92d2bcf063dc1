"""Compiles the kernels on first use, and keeps them on disk."""

import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba

from diji.engines import functions
from diji.engines.cpu.kernels import interpreter
from diji.engines.cpu.kernels.target import PROCESSOR, TARGET
from diji.storage import cache_folder, content_digest, digest, source_digest, write_cached

Entry = Callable[[int, int, int], int]
NUMBA_FILES = "*.nb[ci]"

log = logging.getLogger(__name__)
_lock = threading.Lock()


def entry_point(enter: Entry = interpreter.enter, purpose: str = "running models") -> Entry:
    """A function of three integers that calls kernels, compiled. It runs without the interpreter lock."""
    with _lock:
        return _compiled(enter, purpose)


@cache
def _compiled(enter: Entry, purpose: str) -> Entry:
    # Numba watches only the file of the cached function, so the folder's name covers the other sources.
    file = Path(enter.__code__.co_filename)
    sources = source_digest("engines/cpu/kernels", "search", file.parent), file, file.stat().st_mtime, enter.__name__
    numbers = Path(functions.__file__).read_bytes()  # which the kernels hold as constants
    folder = cache_folder("kernels") / digest(sources, numbers, PROCESSOR, numba.__version__, sys.version)
    seal = folder / "digest"  # Numba does not check its files, and damaged machine code would crash the process
    with suppress(OSError):
        if seal.read_bytes() == content_digest(folder, NUMBA_FILES).encode():
            return _compile(enter, folder)
    shutil.rmtree(folder, ignore_errors=True)
    log.info("compiling the %s kernels for %s; this takes a few seconds, once", TARGET.name, purpose)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            function = _compile(enter, folder)
            write_cached(seal, [content_digest(folder, NUMBA_FILES).encode()])
            return function
    return _compile(enter, None)


def _compile(enter: Entry, folder: Path | None) -> Entry:
    usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
        function = numba.njit(cache=folder is not None, **options)(enter)
    finally:
        numba.config.CACHE_DIR = usual_folder
    function.compile((numba.int64,) * 3)
    function.disable_compile()
    return function
