"""Kernels that need a grid: __global__ functions in a .cu file, and Triton's."""

import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kiln import _native
from kiln._nvrtc import wheel_folders
from kiln.bench._expressions import Params, evaluate, names_in, split, whole
from kiln.bench._runtimes import current_stream

Extent = int | str | Sequence[int | str] | None

# A parameter's kind and size, as a format that fills 8 bytes.
_FORMATS = {("float", 4): "f4x", ("float", 8): "d"}
_FORMATS |= {("int", 1): "b7x", ("int", 2): "h6x", ("int", 4): "i4x", ("int", 8): "q"}
_FORMATS |= {("uint", 1): "B7x", ("uint", 2): "H6x", ("uint", 4): "I4x", ("uint", 8): "Q"}


def _items(extent: Extent) -> Sequence[int | str]:
    return () if extent is None else split(str(extent)) if isinstance(extent, int | str) else extent


def _dimensions(extent: Extent, params: Params, what: str) -> tuple[int, ...]:
    sizes = [whole(evaluate(item, params), what, 1) for item in _items(extent)]
    if not 1 <= len(sizes) <= 3 or max(sizes) >= 2**31:
        raise ValueError(f"the kernel needs {what}: one to three sizes, each under 2^31")
    return (*sizes, 1, 1)[:3]


def _wheel_includes() -> list[str]:
    """The toolkit's headers, where pip has put them beside NVRTC: in one package for CUDA 13, and several for 12."""
    twelve = (torch.version.cuda or "").startswith("12")
    packages = ("cuda_runtime", "cuda_nvcc", "cuda_cccl") if twelve else ("cu13",)
    folders = (Path(folder).parents[1] / package / "include" for folder in wheel_folders() for package in packages)
    return [f"-I{each}" for folder in folders for each in (folder, folder / "cccl") if each.is_dir()]


@dataclass(frozen=True)
class Launch:
    """Sizes and values may be expressions in the swept names."""

    grid: Extent = None
    block: Extent = None
    shared: int | str = 0
    defines: Mapping[str, object] = field(default_factory=dict)

    def names(self, params: Mapping[str, object]) -> set[str]:
        values = [value for value in self.defines.values() if self._is_expression(value, params)]
        return set().union(*map(names_in, [*_items(self.grid), *_items(self.block), self.shared, *values]))

    def values(self, params: Params) -> dict[str, object]:
        """A define that is no expression in the swept names, such as `float`, stays as it is."""
        values = dict(self.defines)
        for name, value in values.items():
            if self._is_expression(value, params):
                with suppress(*(() if names_in(value) else (ValueError,))):
                    values[name] = evaluate(value, params)
        return values

    @staticmethod
    def _is_expression(value: object, params: Mapping[str, object]) -> bool:
        try:
            return names_in(value) <= params.keys()
        except ValueError:
            return False


class CudaFunction:
    def __init__(self, path: Path, name: str, launch: Launch, params: Params, arch: int) -> None:
        self._name = name
        shared = min(whole(evaluate(launch.shared, params), "--shared"), 2**31 - 1)
        self._shape = _dimensions(launch.grid, params, "--grid"), _dimensions(launch.block, params, "--block"), shared
        defines = {
            key: int(value) if isinstance(value, bool) else value for key, value in launch.values(params).items()
        }
        options = [f"-D{key}={value}" for key, value in defines.items()] + _wheel_includes()
        self._guest, self._parameters = _native.compile_guest(os.fsencode(path), name, options, arch)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        if keywords:
            raise TypeError(f"{self._name} is a CUDA kernel, which takes no keywords; use -D")
        _native.launch_guest(self._guest, current_stream(), self._shape, self.pack(arguments))

    def pack(self, arguments: Sequence[Any]) -> bytes:
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, not {len(arguments)}")
        return b"".join(map(self._pack_one, range(len(arguments)), arguments))

    def _pack_one(self, index: int, value: Any) -> bytes:
        pointer, kind, size = self._parameters[index]
        if pointer and value is None:
            return bytes(8)
        if pointer and isinstance(value, torch.Tensor) and value.is_cuda and fits(value.dtype, kind, size):
            return struct.pack("<Q", value.data_ptr())
        if not pointer and (kind, size) in _FORMATS and isinstance(value, int | float):
            number = int(value) if kind != "float" and value % 1 == 0 else value
            try:
                return struct.pack("<" + _FORMATS[kind, size], number)
            except (struct.error, OverflowError):
                pass
        wanted = f"{kind}{8 * size}" if size else "a type that is no plain number"
        given = f"a {value.dtype} tensor on {value.device}" if isinstance(value, torch.Tensor) else repr(value)
        raise TypeError(f"parameter {index + 1} of {self._name} is {'a pointer to ' * pointer}{wanted}, not {given}")


def fits(dtype: torch.dtype, kind: str, size: int) -> bool:
    """A wrong dtype would have the kernel run off its tensor. Structs, bytes and floats' raw bits are let through."""
    if kind == "float":
        return dtype.is_floating_point and dtype.itemsize == size
    return size <= 1 or dtype.itemsize == size or (dtype.is_floating_point and kind == "uint")


class CudaModule:
    """A .cu file at one point of the sweep. Each function is compiled when it is first asked for."""

    def __init__(self, path: Path, launch: Launch, params: Params) -> None:
        major, minor = torch.cuda.get_device_capability()
        self._compile = partial(CudaFunction, path, launch=launch, params=params, arch=10 * major + minor)

    def __getattr__(self, name: str) -> CudaFunction:
        try:
            function = self._compile(name)
        except RuntimeError as error:
            if "has no __global__ function" in str(error):
                raise AttributeError(str(error)) from None
            raise
        setattr(self, name, function)
        return function


def is_triton_kernel(function: object) -> bool:
    return any(kind.__name__ == "KernelInterface" for kind in type(function).__mro__)


class TritonModule:
    """A module whose Triton kernels can be called directly: they get the grid, and the defines that they name."""

    def __init__(self, module: object, launch: Launch, params: Params) -> None:
        self._module, self._launch, self._params = module, launch, params

    def __getattr__(self, name: str) -> object:
        function = getattr(self._module, name)
        if is_triton_kernel(function):
            accepted = {*function.arg_names, "num_warps", "num_stages", "num_ctas"}
            constants = {key: value for key, value in self._launch.values(self._params).items() if key in accepted}
            function = _TritonLaunch(function, _dimensions(self._launch.grid, self._params, "--grid"), constants)
        setattr(self, name, function)
        return function


@dataclass(frozen=True)
class _TritonLaunch:
    kernel: Any
    grid: tuple[int, ...]
    constants: dict[str, object]

    def __call__(self, *arguments: object, **keywords: object) -> None:
        self.kernel[self.grid](*arguments, **self.constants, **keywords)

    def __getitem__(self, grid: object) -> object:
        return self.kernel[grid]
