"""What Kiln needs from an array library. A library is imported only once one of its arrays has been seen."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

CPU = -1  # any other device is a CUDA ordinal


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

    @property
    def dtype(self) -> Any: ...


Array = TypeVar("Array", bound=SupportsDLPack)


class Library(Protocol):
    def export(self, array: Any, name: str, written: bool, /) -> object:
        """Checks an argument, and gives a DLPack capsule or an array whose type has DLPack's C exchange API."""

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        """A dense array, and its address."""

    def device(self, array: Any, /) -> int: ...

    def detach(self, array: Any, /) -> Any:
        """The same values, cut off from any gradient."""


class GpuLibrary(Library, Protocol):
    """What else is asked of a library once one of its arrays is on a GPU."""

    def current_stream(self, device: int, /) -> int: ...

    def on_stream(self, stream: Any, device: int, /) -> AbstractContextManager[object]:
        """Makes a stream, or the stream with this handle, the current one."""

    def capturing(self) -> bool:
        """Whether the current stream is being captured into a CUDA graph."""


def type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _find_library(kind: type) -> Library:
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
        from kiln._torch import Torch

        return Torch()
    if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
        from kiln._numpy import NumPy

        return NumPy()
    raise TypeError(f"Kiln takes PyTorch tensors and NumPy arrays, not {type_name(kind)}")


_libraries: dict[type, Library] = {}


def library_of(array: object) -> Library:
    kind = type(array)
    return _libraries.get(kind) or _libraries.setdefault(kind, _find_library(kind))


@functools.cache
def dtype_name(dtype: object) -> str | None:
    """Such as "float16", from either library's dtype or scalar type, or from the name itself."""
    if dtype is None:
        return None
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
