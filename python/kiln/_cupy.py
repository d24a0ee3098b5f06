"""CuPy as a GpuLibrary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from kiln._arrays import GpuLibrary, type_name


class CuPy(GpuLibrary):
    def export(self, array: Any, name: str, written: bool, /) -> object:
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"{name} must be a CuPy array in this call, not {type_name(type(array))}")
        with array.device:
            return array.__dlpack__(stream=-1)  # the call joins CuPy's own stream, so there is nothing to wait for

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        with cupy.cuda.Device(device):
            array = cupy.empty(shape, dtype)
        return array, array.data.ptr

    def device(self, array: Any, /) -> int:
        return int(array.device.id)

    def current_stream(self, device: int, /) -> int:
        with cupy.cuda.Device(device):
            return int(cupy.cuda.get_current_stream().ptr)

    @contextmanager
    def on_stream(self, stream: Any, device: int, /) -> Iterator[None]:
        if isinstance(stream, int):
            stream = cupy.cuda.ExternalStream(stream, device)
        if not isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
            raise TypeError(f"stream must be a cupy.cuda.Stream or a stream's handle, not {type_name(type(stream))}")
        with cupy.cuda.Device(device), stream:
            yield

    def capturing(self) -> bool:
        return bool(cupy.cuda.get_current_stream().is_capturing())


LIBRARY = CuPy()
