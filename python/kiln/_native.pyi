from collections.abc import Callable, Mapping
from typing import Any, NewType, TypeAlias

from kiln._arrays import Library

_Model = NewType("_Model", object)

# The device, the heads (0: as the checkpoint says), causal (-1: likewise), and a dict of precision, atol and rtol.
_LoadOptions: TypeAlias = tuple[int, int, int, Mapping[str, object]]

def version() -> str: ...
def add_nvrtc_folder(folder: bytes, /) -> None: ...
def run(operation: str, library: Library, fields: dict[str, Any], options: Mapping[str, object], /) -> None:
    """Runs an operation on the library's current stream, and stores the outputs that it made in `fields`.

    None leaves a field at its default. An output is an array to write to, or the name of the dtype to make one with.
    """

def shape_outputs(operation: str, fields: dict[str, Any], /) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Checks a call whose inputs are each a dtype's name and a list of sizes, and outlines its outputs likewise."""

def tables() -> dict[str, list[tuple[Any, ...]]]: ...
def synchronize(device: int, /) -> None:
    """Waits for a GPU's default stream."""

def adopt_torch(
    library: Library,
    tensor_type: type,
    parameter_type: type,
    dtypes: dict[str, Any],
    grad_enabled: Callable[[], bool],
    current_gpu: Callable[[], int] | None,
    empty_on_cpu: Callable[..., Any] | None,
    empty_on_current_gpu: Callable[..., Any] | None,
    exchange_api: object,
    /,
) -> None:
    """Lets run() read and make this library's ordinary tensors by itself. The `empty`s take shape, strides, dtype."""

def torch_route(fields: dict[str, Any], /) -> int:
    """2 if a tensor has a __torch_dispatch__ of its own, else 1 if autograd must record the call, else 0."""

def last_operators() -> list[str]:
    """The operator that this thread's latest call ran, then its children: each a family's name and its knobs."""

def compile_count() -> int:
    """How many kernels this process has compiled, rather than found in the cache."""

def load_model(path: bytes, options: _LoadOptions, /) -> _Model: ...
def create_model(library: Library, weights: list[tuple[str, Any]], options: _LoadOptions, /) -> _Model: ...
def model_property(model: _Model, key: str, /) -> int: ...
def check_tokens(model: _Model, library: Library, name: str, ids: object, /) -> None: ...
