"""Many launches of a compiled program, side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from zfjax.cores import cpu_cores
from zfjax.kernels import device
from zfjax.progress import progress_bar


def compute_each(
    compute: Callable[[Any], Any], items: Sequence[Any] | Any, title: str, threads_per_core: int = 1
) -> Iterator[Any]:
    """`compute(item)` as NumPy for each item in order. Small programs fill a CPU only side by side.

    With a second thread, a core does not wait while the first is in Python. It takes twice the memory.
    """
    if len(items) == 1:  # starting threads would take longer than an accelerator does
        yield jax.device_get(compute(items[0]))
        return
    threads, chosen = min(threads_per_core * cpu_cores(), 8), jax.default_device.value

    def launch(item: Any) -> Any:
        with jax.default_device(chosen):  # the caller's choice does not reach other threads by itself
            return jax.device_get(compute(item))

    with ThreadPoolExecutor(threads) as pool, progress_bar(None, title, "item", total=len(items)) as bar:
        for first in range(0, len(items), 8 * threads):
            for result in pool.map(launch, items[first : first + 8 * threads]):
                bar.update()
                yield result


def in_batches(compute: Callable[[np.ndarray], Any], items: np.ndarray, size: int, title: str) -> Any:
    """`compute` over `items`, always `size` at a time so that it compiles once. It may return a tree of arrays."""
    batches = np.resize(np.arange(len(items)), (-(-len(items) // size), size))
    results = compute_each(lambda rows: compute(items[rows]), batches, title, threads_per_core=2)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(items)], *results)


def images_per_launch(pixels: int) -> int:
    """As many images of that many pixels as stay in a CPU's cache, or fill an accelerator."""
    return max(1, (200_000 if device.on_cpu() else 6_000_000) // pixels)


def clouds_per_launch() -> int:
    """One ensemble of samples fills a CPU's cache, and an accelerator needs many."""
    return 1 if device.on_cpu() else 16


def poses_at_once(poses: int) -> int:
    """Of the poses that one program scores: as many as a CPU's cache holds, or all."""
    return 32 if device.on_cpu() else poses


def views_per_launch(few: bool = False) -> int:
    """Where each cloud has `few` views, a CPU would spend more on padding than it saves on launches."""
    return (1 if few else 8) if device.on_cpu() else 32


def compute_together(
    compute: Callable[[Any], Any], items: Sequence[Array], title: str, dry_run: Callable[[Any], Any]
) -> Iterable[Any]:
    """As `compute_each`, for a pure function that returns a tuple. An accelerator takes all items in one launch.

    `dry_run` calls the same program with no work. Other threads wait for a program's first call to end.
    """
    if device.on_cpu():
        dry_run(items[0])
        return compute_each(compute, items, title)
    return zip(*jax.device_get(jax.vmap(compute)(jnp.stack(items))), strict=True)
