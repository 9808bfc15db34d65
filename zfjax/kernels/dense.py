"""A dense layer's product for training, whose gradients a CPU also takes in bfloat16."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from zfjax.kernels import device

# With fewer, rounding the kernel and turning it take longer than they save.
_MIN_ROWS = 512


def training_product(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"], *_: Any, **__: Any
) -> Float[Array, "rows outputs"]:
    """`x @ kernel`. It fits the `dot_general` of `nn.Dense`."""
    worthwhile = device.on_cpu() and device.fast_dtype() == jnp.bfloat16 and len(x) >= _MIN_ROWS
    return _in_bfloat16(x, kernel) if worthwhile else x @ kernel


@jax.custom_vjp
def _in_bfloat16(x: Array, kernel: Array) -> Array:
    return device.matmul(x, kernel, jnp.bfloat16)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = (device.unfolded(matrix.astype(jnp.bfloat16).T) for matrix in saved)
    return device.matmul(cotangent, kernel, jnp.bfloat16), device.matmul(x, cotangent, jnp.bfloat16)


_in_bfloat16.defvjp(lambda x, kernel: (_in_bfloat16(x, kernel), (x, kernel)), _backward)
