"""NumPy as a Library."""

from typing import Any

import numpy as np

from kiln._arrays import CPU, Library, type_name

_EXPORTS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class NumPy(Library):
    def export(self, array: Any, name: str, written: bool, /) -> object:
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a plain NumPy array in this call, not {type_name(type(array))}")
        try:
            if array.flags.writeable:
                return array.__dlpack__()
            if written:
                raise ValueError(f"{name} is read-only")
            return array.__dlpack__(max_version=(1, 0)) if _EXPORTS_READ_ONLY else array.copy().__dlpack__()
        except BufferError as error:
            raise TypeError(f"{name}, of dtype {array.dtype}, cannot be read: {error}") from None

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        if dtype.startswith(("bfloat16", "float8")):
            raise TypeError(f"NumPy has no {dtype}")
        array = np.empty(shape, dtype)
        return array, array.ctypes.data

    def device(self, array: Any, /) -> int:
        return CPU


LIBRARY = NumPy()
