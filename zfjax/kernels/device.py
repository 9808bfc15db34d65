"""What the default device is, and which number format is fastest on it."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from zfjax.cores import cpu_cores

GPU_OPTIONS: dict[str, Any] = {
    # Small kernels that do not depend on each other run side by side. Convolutions stay out of the CUDA graphs,
    # where they run faster, but fail when a program comes from the compilation cache.
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    # Trying out more kernels than cuDNN's and cuBLAS's takes longer than most runs.
    "xla_gpu_autotune_level": 1,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
}
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}

if os.environ.get("ZFJAX_FLOAT32") == "1":  # an accelerator would round float32 products to TF32 or bfloat16
    jax.config.update("jax_default_matmul_precision", "highest")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe_device() -> str:
    if on_cpu():
        return f"CPU, {cpu_cores()} cores"
    return f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"


def release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def usual_preset() -> str:
    return "quick" if on_cpu() else "full"


def sorts_faster_than_numpy() -> bool:
    return not on_cpu()


def cuda_generation() -> int:
    """The major compute capability of an NVIDIA GPU (9 is Hopper); 0 for any other device."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0


@functools.cache
def _cpu_has(flag: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and flag in cpuinfo.read_text()


def fast_int8() -> bool:
    """Whether int8 products beat `fast_dtype`'s. XLA uses a CPU's instructions for them from JAX 0.12 on."""
    wanted = os.environ.get("ZFJAX_FLOAT32") != "1"
    return wanted and on_cpu() and jax.__version_info__ >= (0, 12) and _cpu_has("avx512_vnni")


@functools.cache
def fast_dtype() -> DTypeLike:
    """bfloat16 where the hardware multiplies it natively, else float32. ZFJAX_FLOAT32=1 forces float32."""
    if os.environ.get("ZFJAX_FLOAT32") == "1":
        return jnp.float32
    native = _cpu_has("avx512_bf16") if on_cpu() else jax.default_backend() == "tpu" or cuda_generation() >= 8
    return jnp.bfloat16 if native else jnp.float32


def activation_dtype() -> DTypeLike:
    """The format of values between layers. On a CPU only the inputs of a product gain from bfloat16."""
    return jnp.float32 if on_cpu() else fast_dtype()


def unfused(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x`, which an accelerator's compiler must compute apart from what reads it."""
    return x if on_cpu() else jax.lax.optimization_barrier(x)


def compiled(function: Callable, least_memory: bool = False, **arguments: Any) -> Callable:
    """`jax.jit` with the device's options. The result cannot be called from inside another `jit`.

    With `least_memory`, a CPU orders the work so that few buffers are alive at once.
    """

    @functools.cache
    def jitted() -> Callable:
        for_cpu = CPU_OPTIONS | (
            {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if least_memory else {}
        )
        options = GPU_OPTIONS if cuda_generation() else for_cpu if on_cpu() else None
        return jax.jit(function, compiler_options=options, **arguments)

    return functools.wraps(function)(lambda *inputs, **named: jitted()(*inputs, **named))


def matmul(a: Float[Array, "..."], b: Float[Array, "..."], dtype: DTypeLike) -> Float[Array, "..."]:
    """`a @ b` with inputs rounded to `dtype`, summed in float32."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def unfolded(matrix: Shaped[Array, "rows columns"]) -> Shaped[Array, "rows columns"]:
    """Stored row by row. XLA would fold a transpose into the product beside it, which then has no fast CPU kernel."""
    return jax.lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
