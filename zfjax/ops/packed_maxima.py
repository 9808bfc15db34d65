"""A maximum that carries its own position, so that one reduction gives both."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def row_mask(rows: int) -> int:
    """The low mantissa bits that hold a row number."""
    return (1 << (rows - 1).bit_length()) - 1


def pack(scores: Float[Array, "*shape"], row: Int[Array, "*shape"], mask: int) -> Float[Array, "*shape"]:
    """`scores` with `row` in their low bits. With 4,096 rows they keep 12 bits, four more than bfloat16."""
    bits = jax.lax.bitcast_convert_type(scores, jnp.int32)
    return jax.lax.bitcast_convert_type((bits & ~mask) | row, jnp.float32)


def unpack_row(packed: Float[Array, "*shape"], mask: int) -> Int[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(packed, jnp.int32) & mask
