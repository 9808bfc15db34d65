"""Clouds as random samples of points at any orientation: fresh ones at each step, and an ensemble to predict."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from zfjax.kernels import device
from zfjax.kernels.launches import clouds_per_launch, in_batches
from zfjax.models.views import Encoded, Variables, Views
from zfjax.ops import clouds
from zfjax.ops.clouds import CloudStore
from zfjax.settings import Settings, bounded

# As in the original PointNet code, where clouds also have about unit radius.
JITTER = 0.01
# Points in µm, and the number of nuclei in each one's cloud.
Samples = tuple[Float[Array, "samples points 3"], Int[Array, " samples"]]


@dataclass(frozen=True, kw_only=True)
class CloudSettings(Settings):
    points: int = bounded(512, 8, 32768)
    stretch: float = bounded(0.18, 0, 0.9)  # training clouds, by up to this share along random axes
    upright: bool = False  # turn each sample onto its principal axes


class PointSamples(Views):
    settings_class = CloudSettings

    @property
    def view_shape(self) -> tuple[int, ...]:
        return self.settings.points, 3

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        radius_um = np.array([clouds.rms_radius(cloud) for cloud in examples], np.float32)
        return Encoded({"store": clouds.store_clouds(examples), "radius_um": radius_um}, np.arange(len(examples)))

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        return {"radius_um": by_row["radius_um"][rows].mean()}

    def _samples(self, key: PRNGKeyArray, store: CloudStore, rows: Array, stretch: float = 0.0) -> Samples:
        def sample(key: PRNGKeyArray, row: Array) -> Array:
            points = clouds.sample_cloud(key, store, row, self.settings.points, stretch)
            return clouds.upright(points) if self.settings.upright else points

        return jax.vmap(sample)(jax.random.split(key, len(rows)), rows), store.count[rows]

    def draw(self, key: PRNGKeyArray, by_row: PyTree, frozen: PyTree, rows: Array, train: bool) -> Samples:
        return self._samples(key, by_row["store"], rows, self.settings.stretch if train else 0.0)

    def ensembles(self, key: PRNGKeyArray, frozen: PyTree, examples: Float[Array, "clouds room 3"]) -> Samples:
        return self._ensembles(key, clouds.store_on_device(examples), jnp.arange(len(examples)))

    def _ensembles(self, key: PRNGKeyArray, store: CloudStore, rows: Int[Array, " clouds"]) -> Samples:
        samples = jax.vmap(lambda row: self._samples(key, store, jnp.full(self.settings.samples, row)))(rows)
        return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), samples)

    def scaled(self, state: PyTree, views: Samples, key: PRNGKeyArray | None = None) -> Array:
        points = views[0] / state["radius_um"]
        if key is None:
            return points
        shake = jax.vmap(functools.partial(clouds.jitter, deviation=JITTER))
        return self.augmented(key, shake(jax.random.split(key, len(points)), points, views[1]))

    @functools.partial(device.compiled, static_argnums=0)
    def _launch_stored(self, variables: Variables, store: CloudStore, frames: Int[Array, " frames"]) -> Array:
        return self.mean_outputs(variables, self._ensembles(jax.random.key(0), store, frames), len(frames))

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "examples *outputs"]:
        if device.sorts_faster_than_numpy():
            room = clouds.padded_size(max(map(len, examples)), 1 << 15)

            def launch(frames: np.ndarray) -> Array:
                return self.launch(variables, clouds.pad_clouds([examples[n] for n in frames], room))
        else:
            store = jax.device_put(clouds.store_clouds(examples, padded=True))
            launch = functools.partial(self._launch_stored, variables, store)
        return in_batches(launch, np.arange(len(examples)), clouds_per_launch() if len(examples) > 1 else 1, "Staging")
