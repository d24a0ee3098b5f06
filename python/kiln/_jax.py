"""JAX as a GpuLibrary. It does not show its streams, so a call waits for its inputs and then for its own work."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from kiln import _native
from kiln._arrays import CPU, Fields, GpuLibrary, type_name


def _check(array: object, name: str) -> None:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name} is a JAX tracer; call Kiln outside jit, grad and vmap")
    if not isinstance(array, jax.Array):
        raise TypeError(f"{name} must be a JAX array in this call, not {type_name(type(array))}")
    if len(array.devices()) != 1:
        raise ValueError(f"{name} is sharded over {len(array.devices())} devices; it must be on one")


class Jax(GpuLibrary):
    def __init__(self) -> None:
        self._place: Any = None  # the JAX device of the call's arrays
        self._made: list[object] = []

    def run(self, operation: str, fields: Fields, options: Mapping[str, Any], /) -> None:
        call = Jax()  # it holds the scratch memory until the work is done
        _native.run(operation, call, fields, options)
        if call._place.platform != "cpu":
            _native.synchronize(call._place.local_hardware_id)

    def export(self, array: Any, name: str, written: bool, /) -> object:
        _check(array, name)
        if written:
            raise ValueError(f"{name} is a JAX array, which cannot be written")
        (self._place,) = array.devices()
        return array.block_until_ready().__dlpack__()

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, /) -> tuple[Any, int]:
        # Nothing has seen the new array yet, so filling it does not break JAX's promise that arrays never change.
        kind = jax.numpy.dtype(dtype)
        if device == CPU or not shape:
            array = jax.device_put(np.empty(shape, kind), self._place)
        else:
            array = jax.numpy.empty(shape, kind, device=self._place)
        self._made.append(array.block_until_ready())
        return array, array.unsafe_buffer_pointer()

    def device(self, array: Any, /) -> int:
        _check(array, "an argument")
        (place,) = array.devices()
        return CPU if place.platform == "cpu" else int(place.local_hardware_id)

    def current_stream(self, device: int, /) -> int:
        return 0

    def on_stream(self, stream: Any, device: int, /) -> AbstractContextManager[object]:
        raise ValueError("a call on JAX arrays takes no stream")

    def capturing(self) -> bool:
        return False


LIBRARY = Jax()
