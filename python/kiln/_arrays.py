"""What Kiln needs from an array library. A library is imported only once one of its arrays has been seen."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from kiln import _native

CPU = -1  # any other device is a CUDA ordinal


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

    @property
    def dtype(self) -> Any: ...


Array = TypeVar("Array", bound=SupportsDLPack)


# A call's arguments, by the names in its operation's table. None leaves one at its default. An output is an array to
# write to, or the name of the dtype to make one with.
Fields = dict[str, Any]


class Library(ABC):
    def run(self, operation: str, fields: Fields, options: Mapping[str, Any], /) -> None:
        """Runs an operation on the current stream, and stores its outputs in `fields`."""
        _native.run(operation, self, fields, options)

    @abstractmethod
    def export(self, array: Any, name: str, written: bool, /) -> object:
        """Checks an argument, and gives its DLPack capsule."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        """A dense array, and its address."""

    @abstractmethod
    def device(self, array: Any, /) -> int: ...

    def detach(self, array: Any, /) -> Any:
        """The same values, cut off from any gradient."""
        return array


class GpuLibrary(Library):
    """What else is asked of a library once one of its arrays is on a GPU."""

    @abstractmethod
    def current_stream(self, device: int, /) -> int: ...

    @abstractmethod
    def on_stream(self, stream: Any, device: int, /) -> AbstractContextManager[object]:
        """Makes a stream, or the stream with this handle, the current one."""

    @abstractmethod
    def capturing(self) -> bool:
        """Whether the current stream is being captured into a CUDA graph."""


def type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


_ARRAY_TYPES = {"torch": "Tensor", "numpy": "ndarray", "cupy": "ndarray", "jax": "Array"}


def _find_library(array: object) -> Library:
    for module, kind in _ARRAY_TYPES.items():
        if isinstance(array, getattr(sys.modules.get(module), kind, ())):
            library: Library = importlib.import_module(f"kiln._{module}").LIBRARY
            return library
    raise TypeError(f"Kiln takes the arrays of PyTorch, NumPy, CuPy and JAX, not {type_name(type(array))}")


_libraries: dict[type, Library] = {}


def library_of(array: object) -> Library:
    kind = type(array)
    return _libraries.get(kind) or _libraries.setdefault(kind, _find_library(array))


def dtype_name(dtype: object) -> str | None:
    """Such as "float16", from any library's dtype or scalar type, or from the name itself."""
    if dtype is None:
        return None
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
