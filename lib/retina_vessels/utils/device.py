"""Device selection, and the capabilities of this machine."""

import contextlib
from collections.abc import Iterator

import torch
from joblib import cpu_count

from retina_vessels.errors import GpuMemoryError, ModelError

# The CPU, without the 8-bit integers in which it otherwise runs a network.
EXACT_CPU = "cpu:float32"


def count_usable_cores() -> int:
    """Count the physical cores within the process's affinity and its container's CPU quota."""
    return int(cpu_count(only_physical_cores=True))


def choose_device(name: str = "auto") -> torch.device:
    """Resolve `auto`, `cpu`, `cpu:float32`, `cuda` or `cuda:N`, or raise `ModelError`."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name in ("cpu", EXACT_CPU):
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise ModelError(f"unknown device {name!r}: choose auto, cpu, {EXACT_CPU}, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"PyTorch finds no device {name!r} on this machine")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    """Return a one-line description of `device`."""
    cores = f"{count_usable_cores()} usable cores"
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return f"{properties.name} with {properties.total_memory / 2**30:.0f} GiB; {cores}"
    build = "finds no GPU" if torch.version.cuda else "was built without CUDA"
    unused = "" if torch.cuda.is_available() else f"; this PyTorch {build}"
    return f"CPU with {torch.backends.cpu.get_cpu_capability()}; {cores}{unused}"


@contextlib.contextmanager
def translate_gpu_oom(purpose: str) -> Iterator[None]:
    """Raise `GpuMemoryError(purpose)` in place of CUDA's out-of-memory errors."""
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        # On a full GPU, context creation raises AcceleratorError before any allocation.
        if "out of memory" not in str(error):
            raise
        raise GpuMemoryError(purpose) from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16, which is slower than float32 when emulated."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
