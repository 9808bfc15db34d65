"""The Mosaic GPU kernel that multiplies and max-pools on Hopper without storing the product."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, BFloat16, Float32

from zfjax.ops.packed_maxima import pack, row_mask

TILE_POINTS = 128
TILE_CHANNELS = 128


def packed_maxima(
    hidden: BFloat16[Array, "clouds points depth"], kernel: BFloat16[Array, "depth channels"]
) -> Float32[Array, "clouds channels"]:
    """The maximum of `hidden @ kernel` over points, packed with the winning point's row."""
    # Repeating a point changes no maximum. A padding row that wins stands for the last real row.
    hidden = jnp.pad(hidden, ((0, 0), (0, -hidden.shape[1] % TILE_POINTS), (0, 0)), mode="edge")
    clouds, points, depth = hidden.shape
    mask = row_mask(points)
    swizzled = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))

    def body(hidden_ref: Any, kernel_ref: Any, out_ref: Any, kernel_smem: Any, kernel_ready: Any) -> None:
        cloud = jax.lax.axis_index("cloud")
        mine = pl.ds(jax.lax.axis_index("channels") * TILE_CHANNELS, TILE_CHANNELS)
        plgpu.copy_gmem_to_smem(kernel_ref.at[mine], kernel_smem, kernel_ready)
        plgpu.barrier_wait(kernel_ready)

        def tile(step: Any, hidden_smem: Any, best: Array) -> Array:
            def multiply(accumulator: Any) -> Array:
                plgpu.wgmma(accumulator, kernel_smem, hidden_smem.transpose((1, 0)))
                return accumulator[...]

            scores = pl.run_scoped(multiply, plgpu.ACC((TILE_CHANNELS, TILE_POINTS), jnp.float32))
            row = plgpu.broadcasted_iota(jnp.int32, scores.shape, 1, layout=plgpu.Layout.WGMMA)
            top = jax.lax.bitcast_convert_type(pack(scores, row, mask).max(1), jnp.int32)
            return jnp.maximum(best, jax.lax.bitcast_convert_type(top | (step[0] * TILE_POINTS), jnp.float32))

        lowest = jnp.full(TILE_CHANNELS, -jnp.inf, jnp.float32)
        best = plgpu.emit_pipeline(
            tile,
            grid=(points // TILE_POINTS,),
            in_specs=[plgpu.BlockSpec((TILE_POINTS, depth), lambda i: (i, 0), transforms=swizzled)],
            max_concurrent_steps=2,
            init_carry=plgpu.layout_cast(lowest, plgpu.Layout.WGMMA.reduce(1)),
        )(hidden_ref.at[cloud])
        out_ref[cloud, mine] = jax.lax.bitcast_convert_type(best, jnp.int32)

    bits = plgpu.kernel(
        body,
        out_type=jax.ShapeDtypeStruct((clouds, kernel.shape[1]), jnp.int32),
        scratch_types=[plgpu.SMEM((TILE_CHANNELS, depth), hidden.dtype, transforms=swizzled), plgpu.Barrier()],
        grid=(clouds, kernel.shape[1] // TILE_CHANNELS),
        grid_names=("cloud", "channels"),
    )(hidden, kernel.T)
    return jax.lax.bitcast_convert_type(bits, jnp.float32)
