"""The parts that the CNNs share."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from zfjax.kernels import device
from zfjax.kernels.channels import mean_and_square, scale_and_shift
from zfjax.kernels.convolution import convolve
from zfjax.kernels.fixed_layers import convolution, dense, fixed_layer

MOMENTUM = 0.9
# The collection that holds a trained network's layers as `fixed_layer` makes them. They then replace its "params".
FIXED = "fixed"


def fixed_layers(params: dict[str, Any]) -> dict[str, Any]:
    """That collection. The first layer, with its few channels, and the output keep their precision."""
    if "kernel" not in params:
        parts = {name: part for name, part in params.items() if isinstance(part, dict) and name != "output"}
        return {name: fixed_layers(part) for name, part in parts.items()}
    kernel = np.asarray(params["kernel"])
    bias = np.asarray(params.get("bias", np.zeros(kernel.shape[-1], np.float32)))
    return fixed_layer(kernel, bias, few_rows=kernel.ndim == 2) if kernel.shape[-2] > 3 else {}


def _range(x: Array) -> tuple[float, Array]:
    """Of each image's values after a ReLU, which every fixed layer reads."""
    return 0.0, x.max(tuple(range(1, x.ndim)), keepdims=True)


class Conv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ _"]) -> Float[Array, "images _ _ features"]:
        if fixed := self.variables.get(FIXED):
            return convolution(x, dict(fixed), self.stride, *_range(x))
        shape = (self.size, self.size, x.shape[-1], self.features)
        x = convolve(x, self.param("kernel", nn.initializers.he_uniform(), shape), self.stride)
        if self.use_bias:
            x = scale_and_shift(x, jnp.ones(self.features), self.param("bias", nn.initializers.zeros, (self.features,)))
        return x


class BatchNorm(nn.Module):
    """As Flax's, with a leaner gradient."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ channels"], train: bool) -> Float[Array, "images _ _ channels"]:
        shape = x.shape[-1:]
        kept = (
            self.variable("batch_stats", "mean", jnp.zeros, shape),
            self.variable("batch_stats", "var", jnp.ones, shape),
        )
        mean, variance = (statistic.value for statistic in kept)
        if train and not self.is_initializing():
            mean, square = mean_and_square(x)
            variance = jnp.maximum(square - mean * mean, 0)
            for statistic, now in zip(kept, (mean, variance), strict=True):
                statistic.value = MOMENTUM * statistic.value + (1 - MOMENTUM) * now
        scale = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + self.epsilon)
        return scale_and_shift(x, scale, self.param("bias", nn.initializers.zeros, shape) - mean * scale)


class NormedConv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ _"], train: bool) -> Float[Array, "images _ _ features"]:
        x = Conv(self.features, self.size, self.stride, use_bias=False, name="conv")(x)
        return BatchNorm(self.epsilon, name="norm")(x, train)


def linear_output(outputs: int) -> nn.Dense:
    """It starts at zero, so that the first steps do not wreck pretrained layers."""
    return nn.Dense(outputs, kernel_init=nn.initializers.zeros, name="output")


class AverageHead(nn.Module):
    """Global average pooling, then one linear layer."""

    outputs: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ _"], train: bool) -> Float[Array, "images outputs"]:
        pooled = x.astype(jnp.float32).mean((1, 2))
        return linear_output(self.outputs)(nn.Dropout(self.dropout, deterministic=not train)(pooled))


class DenseHead(nn.Module):
    """Fully connected layers on the flattened maps, each followed by dropout."""

    outputs: int
    widths: tuple[int, ...]
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ _"], train: bool) -> Float[Array, "images outputs"]:
        x = x.reshape(len(x), -1)
        for n, width in enumerate(self.widths, 1):
            layer = nn.Dense(
                width, dtype=device.activation_dtype(), kernel_init=nn.initializers.he_uniform(), name=f"fc{n}"
            )
            fixed: Any = self.get_variable(FIXED, f"fc{n}")
            x = dense(x, dict(fixed), *_range(x), few_rows=True) if fixed else layer(x)
            x = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(x))
        return linear_output(self.outputs)(x.astype(jnp.float32))
