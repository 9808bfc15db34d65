"""Stages from an embryo's picture: frozen DINOv2 features, the directions in which they tell stage, and a histogram."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt8

from zfjax.kernels.device import compiled
from zfjax.kernels.launches import images_per_launch, in_batches
from zfjax.models.frozen import backbone_weights, frozen_features
from zfjax.models.histogram import Histogram
from zfjax.models.model import Model
from zfjax.models.views import Encoded, Variables, Views
from zfjax.ops.embryo_views import FIELD_PX, VIEW_PX, altered_view, plain_views
from zfjax.settings import Settings, bounded

BACKBONE, EGG_PICTURE_PX = "dinov2-small", 192
BINS, STAGE_CLASSES, STAGE_AXES, USUAL_AXES = 160, 48, 32, 32
# Shrinks the scatter within a stage, as a share of its mean variance.
SHRINKAGE = 0.2
MAX_MEASURED_VIEWS = 12_000
READOUT = Histogram(fit="squares", with_distance=True, with_death=True)
Features = Float[Array, "views features"]


@dataclass(frozen=True, kw_only=True)
class AtlasSettings(Settings):
    width: int = bounded(128, 1, 4096)
    views: int = bounded(3, 0, 100)  # of each frame, as other microscopes might show it
    noise: float = bounded(1.25, 0, 100)  # added in training, in units of the scatter within a stage
    blur: float = bounded(0.02, 0.004, 0.5)  # see `Histogram`
    blur_growth: float = bounded(3.0, 1, 20)  # early stages pass faster, and are told apart more finely
    find_eggs: bool = True  # if the training images show eggs
    max_frames: int = bounded(4000, 10, 1_000_000)  # beyond this, frames are left out evenly


class StageHead(nn.Module):
    width: int

    @nn.compact
    def __call__(self, described: Float[Array, "views axes"]) -> Float[Array, "views outputs"]:
        hidden = nn.gelu(nn.Dense(self.width)(described[:, :STAGE_AXES]))
        return jnp.hstack([nn.Dense(BINS, kernel_init=nn.initializers.zeros)(hidden), described[:, STAGE_AXES:]])


def _scatter_root(centred: Float[np.ndarray, "views features"]) -> Float[np.ndarray, "features features"]:
    scatter = centred.T @ centred / len(centred)
    scatter[np.diag_indices_from(scatter)] += SHRINKAGE * scatter.diagonal().mean() + 1e-6
    return scipy.linalg.cholesky(scatter, lower=True, check_finite=False)


def with_death_axis(variables: Variables, living: np.ndarray, dead: np.ndarray) -> Variables:
    """Adds Fisher's discriminant from the features of the `living` that it was trained on to those of the `dead`."""
    mean, deviation = (np.asarray(variables.state[name]) for name in ("mean", "deviation"))
    gap = (dead.mean(0, np.float32) - mean) / deviation
    axis = scipy.linalg.cho_solve((_scatter_root((living - mean) / deviation), True), gap)
    return variables.with_state(death_axis=jnp.asarray(axis / (axis @ gap), jnp.float32))


def _stage_axes(
    z: Float[np.ndarray, "frames views features"], hpf: Float[np.ndarray, " frames"], growth: float
) -> Float[np.ndarray, "features axes"]:
    """Fisher's discriminants: where stages differ most, against how embryos, turns and microscopes differ."""
    place = (hpf - hpf.min()) / (np.ptp(hpf) or 1)
    place = np.log1p((growth - 1) * place) / np.log(growth) if growth > 1 else place
    nearness = np.exp(-0.5 * ((np.linspace(0, 1, STAGE_CLASSES) - place[:, None]) * STAGE_CLASSES) ** 2)
    nearness = nearness[:, nearness.max(0) > 0.1].astype(np.float32)
    means = (nearness / nearness.sum(0)).T @ z.mean(1)
    within = (z - (nearness / nearness.sum(1, keepdims=True) @ means)[:, None]).reshape(-1, z.shape[-1])
    root = _scatter_root(within)
    whitened = scipy.linalg.solve_triangular(root, (means - means.mean(0)).T, lower=True, check_finite=False)
    axes = np.linalg.svd(whitened, full_matrices=False)[0][:, :STAGE_AXES]
    axes = scipy.linalg.solve_triangular(root, axes, lower=True, trans="T", check_finite=False)
    return np.pad(axes, ((0, 0), (0, STAGE_AXES - axes.shape[1])))


def _usual_axes(z: Float[np.ndarray, "views features"]) -> Float[np.ndarray, "features axes"]:
    """The leading principal axes, by subspace iteration. Few frames get few, or none would be left unexplained."""
    axes = np.random.default_rng(0).standard_normal((z.shape[1], min(USUAL_AXES, 1 + len(z) // 20)), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(z.T @ (z @ axes))[0]
    return np.pad(axes, ((0, 0), (0, USUAL_AXES - axes.shape[1])))


class AtlasViews(Views):
    settings_class = AtlasSettings

    def picture_px(self, around_eggs: bool) -> int:
        return EGG_PICTURE_PX if around_eggs else FIELD_PX

    @property
    def view_shape(self) -> tuple[int, ...]:
        return (STAGE_AXES + 2,)

    @functools.partial(compiled, static_argnums=0)
    def _describe(self, backbone: PyTree, pictures: UInt8[Array, "pictures px px"], seeds: Array) -> Array:
        def views(picture: Array, seed: Array) -> Array:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), jnp.arange(self.settings.views))
            altered = jax.vmap(altered_view, (0, None))(keys, picture)
            return jnp.vstack([plain_views(picture, self.settings.samples), altered])

        seen = jax.vmap(views)(pictures / jnp.float32(255), seeds)
        return frozen_features(BACKBONE, backbone, jax.lax.collapse(seen, 0, 2)).reshape(*seen.shape[:2], -1)

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        plain, altered, backbone = self.settings.samples, self.settings.views, backbone_weights(BACKBONE)

        def describe(rows: np.ndarray) -> np.ndarray:
            pictures = np.stack([examples[n] for n in rows])
            # A picture is altered in the same ways wherever it stands in the list.
            seeds = np.array([zlib.crc32(picture) for picture in pictures], np.uint32)
            return np.asarray(self._describe(backbone, pictures, seeds), np.float16)

        size = images_per_launch((plain + altered) * VIEW_PX**2 // 2)
        features = in_batches(describe, np.arange(len(examples)), size, "Describing")
        rows = np.arange(features[..., 0].size).reshape(len(examples), -1)
        by_row = {"features": features.reshape(rows.size, -1), "hpf": np.float32(targets).repeat(rows.shape[1])}
        return Encoded(by_row, np.arange(len(examples)).repeat(rows.shape[1]), rows[:, :plain])

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        rows = rows.reshape(-1, self.settings.samples + self.settings.views)[:: 1 + len(rows) // MAX_MEASURED_VIEWS]
        z = by_row["features"][rows].astype(np.float32)
        mean, deviation = z.mean((0, 1)), z.std((0, 1)) + 1e-3
        z = (z - mean) / deviation
        axes, z = _stage_axes(z, by_row["hpf"][rows[:, 0]], self.settings.blur_growth), z.reshape(rows.size, -1)
        spread = np.float32((z @ axes).std() + 1e-6)
        found = {"axes": axes, "spread": spread, "usual_axes": _usual_axes(z), "death_axis": np.zeros_like(mean)}
        return {"mean": mean, "deviation": deviation, **found}

    def ensembles(self, key: PRNGKeyArray, frozen: PyTree, examples: Array) -> Features:
        seen = jax.vmap(lambda picture: plain_views(picture / jnp.float32(255), self.settings.samples))(examples)
        return frozen_features(BACKBONE, frozen or backbone_weights(BACKBONE), jax.lax.collapse(seen, 0, 2))

    @jax.default_matmul_precision("highest")
    def scaled(self, state: PyTree, views: Features, key: PRNGKeyArray | None = None) -> Float[Array, "views axes"]:
        """The place along the stage axes and the death axis, and how much the usual axes leave unexplained."""
        z = (views.astype(jnp.float32) - state["mean"][None]) / state["deviation"][None]
        place, death, distance = z @ state["axes"], jnp.zeros(len(z)), jnp.zeros(len(z))
        if key is None:
            death = z @ state["death_axis"]
            distance = jnp.sqrt(((z * z).sum(1) - jnp.square(z @ state["usual_axes"]).sum(1)).clip(1e-6) / z.shape[1])
        else:
            place = self.augmented(key, place + self.settings.noise * jax.random.normal(key, place.shape))
        return jnp.column_stack([place / state["spread"], death, distance])

    def for_prediction(self, variables: Variables) -> Variables:
        """The backbone is no part of a stager's own variables: it is not stored, and int8 takes no gradient."""
        return variables.with_state(frozen=backbone_weights(BACKBONE))

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "examples outputs"]:
        return self.predict_images(variables, np.stack(examples), VIEW_PX)


def _loss(outputs: Array, targets: Array, settings: Any) -> Array:
    return replace(READOUT, blur=settings.blur, blur_growth=settings.blur_growth).loss(outputs, targets)


stager = Model(
    lambda settings: StageHead(settings.width),
    takes="images",
    loss=_loss,
    readout=READOUT,
    optimizer=lambda schedule: optax.adamw(schedule, weight_decay=0.05),
    settings=AtlasSettings(batch=64, learning_rate=5e-3, steps=1500, samples=2),
    views=AtlasViews,
    name="atlas",
)
