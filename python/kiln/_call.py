"""The options of every call, and the one way into the library."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from kiln import _native
from kiln._arrays import CPU, GpuLibrary, library_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Accuracy(TypedDict, total=False):
    precision: Literal["ieee", "tf32", "fp16", "bf16"] | None
    atol: float | None
    rtol: float | None


class Options(Accuracy, total=False):
    stream: object


_defaults: ContextVar[Options | None] = ContextVar("kiln.options", default=None)


@contextmanager
def options(**given: Unpack[Options]) -> Iterator[None]:
    """Sets the options of the calls in a block, for this thread or task. A call's own options come first.

    stream: a torch.cuda.Stream or a stream's handle; by default, PyTorch's current stream.
    precision: the coarsest format that the float32 operands of a matrix product may be rounded to.
    atol, rtol: each element may be off by max(atol, rtol * |exact|), which lets Kiln choose that format.
    """
    for name in given.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {name!r}")
    token = _defaults.set(with_defaults(given))
    try:
        yield
    finally:
        _defaults.reset(token)


def with_defaults(given: Options) -> Options:
    defaults = _defaults.get()
    return {**defaults, **given} if defaults else given


def on_stream(array: object, stream: object) -> AbstractContextManager[object]:
    """Makes `stream` current for the array's library, so that what is allocated meanwhile belongs to it too."""
    library = library_of(array)
    device = library.device(array)
    return nullcontext() if stream is None or device == CPU else cast(GpuLibrary, library).on_stream(stream, device)


def run(operation: str, first: object, fields: dict[str, Any], given: Options) -> dict[str, Any]:
    """Runs an operation on arrays of `first`'s library, and gives back `fields` with the outputs in it."""
    library, given = library_of(first), with_defaults(given)
    if "stream" in given:
        with on_stream(first, given["stream"]):
            _native.run(operation, library, fields, given)
    else:
        _native.run(operation, library, fields, given)
    return fields
