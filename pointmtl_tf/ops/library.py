"""Chooses between the compiled kernels and their plain-TensorFlow twins, and says which."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BUILTIN_ONLY = contextvars.ContextVar("builtin_only", default=False)


@dataclasses.dataclass(frozen=True)
class Status:
    """Which kernels this process runs.

    Attributes:
        loaded: Whether the compiled kernels are in use; if not, the twins are.
        path: The library's file.
        cuda: Whether it holds CUDA kernels.
        architectures: Its CUDA targets, such as `sm_75`, and `compute_90` for PTX.
        xla: Whether it lowers the ops into XLA.
        nvcc: The path and release of the CUDA compiler that built it.
    """

    loaded: bool
    path: Path | None = None
    cuda: bool = False
    architectures: tuple[str, ...] = ()
    xla: bool = False
    nvcc: str | None = None


@contextlib.contextmanager
def builtin_only() -> Iterator[None]:
    """Makes the ops run or trace their twins, which need only stock TensorFlow."""
    token = _BUILTIN_ONLY.set(True)
    try:
        yield
    finally:
        _BUILTIN_ONLY.reset(token)


def status() -> Status:
    """Describes the library."""
    return Status(loaded=False)


def can_compile() -> bool:
    """Whether a step that uses the ops should be compiled with XLA."""
    return status().xla or not status().loaded


def use_kernels() -> bool:
    """Whether an op that is called now runs its kernel."""
    return not _BUILTIN_ONLY.get() and status().loaded


def kernels() -> Any:
    """The raw ops of the library."""
    raise RuntimeError("The compiled ops are not loaded.")
