"""What every entry point does around its command: logging, the compilation cache, and errors."""

import atexit
import contextlib
import ctypes
import gc
import io
import logging
import os
import platform
import sys
from collections.abc import Iterator
from typing import NoReturn

from zfjax.cli.spelling import FlagFormatter, as_flags
from zfjax.errors import InputError, ZfjaxError
from zfjax.invocation import invocation


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"zfjax: {as_flags(message)}", file=sys.stderr)
    raise SystemExit(status)


def keep_freed_memory(one_heap: bool = True) -> None:
    """XLA allocates a step's buffers anew at each call, and glibc would map them afresh.

    A thread's own heap keeps no buffer over 64 MB, so training a CNN wants `one_heap`, set before any thread starts.
    Its lock slows small steps by up to half.
    """
    if platform.libc_ver()[0] == "glibc":
        heaps, mapped_blocks, map_threshold, trim_threshold, never = -8, -4, -3, -1, -1
        set_option = ctypes.CDLL(None).mallopt
        # A kept gigabyte is soon split by small blocks, and the next step takes another.
        if not set_option(map_threshold, 1 << 30):  # glibc before 2.35 takes no such threshold
            set_option(mapped_blocks, 0)
        set_option(trim_threshold, never)
        if one_heap:
            set_option(heaps, 1)


def _join_cluster() -> None:
    import jax

    try:
        count, number = (os.environ.get(name) for name in ("ZFJAX_PROCESSES", "ZFJAX_PROCESS"))
        if count and number:
            jax.distributed.initialize(None, int(count), int(number), cluster_detection_method="deactivate")
        else:
            jax.distributed.initialize()
    except (ValueError, TypeError) as error:
        raise InputError(
            f"ZFJAX_DISTRIBUTED is set, but no cluster was found ({str(error).rstrip('.')}). Unset it; or on each "
            "host set JAX_COORDINATOR_ADDRESS=HOST:PORT, ZFJAX_PROCESSES to their number, and ZFJAX_PROCESS to its "
            "own, from 0."
        ) from error


@contextlib.contextmanager
def entry_point(command_line: str = "") -> Iterator[None]:
    """Enter it before NumPy and JAX are imported, which read these settings."""
    import platformdirs

    keep_freed_memory(one_heap=False)
    # Importing and tracing make millions of lasting objects, which the collector would search again and again,
    # and for a third of a second at the end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # The work runs in zfjax's own threads, and idle BLAS threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing Arrow would start a thread, which would take a heap of its own.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot take every name
        sys.stdout.reconfigure(errors="backslashreplace")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("zfjax") / "compiled")
        # A limit also makes JAX lock the cache. It would evict from a user's own, and fail on entries made without it.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2 << 30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    called = invocation.set(command_line)
    log, handler = logging.getLogger("zfjax"), logging.StreamHandler()
    handler.setFormatter(FlagFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        if os.environ.get("ZFJAX_DISTRIBUTED") == "1":
            _join_cluster()
        yield
    except ZfjaxError as error:
        _fail(str(error))
    except KeyboardInterrupt:
        _fail("Interrupted. The same command takes up training from its last checkpoint.", 130)
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free disk space, and run the command again.")
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)):
            raise
        _fail("Out of memory. Lower --batch, --points, --image-px, --views or --folds, or give less input at once.")
    finally:
        invocation.reset(called)
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True
