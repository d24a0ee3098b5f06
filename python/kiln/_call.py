"""The options of every call, and the one way into the library."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from kiln import _native
from kiln._arrays import CPU, Fields, GpuLibrary, library_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Accuracy(TypedDict, total=False):
    precision: Literal["ieee", "tf32", "fp16", "bf16"] | None
    atol: float | None
    rtol: float | None


class Options(Accuracy, total=False):
    stream: object
    tune_mode: str | None
    determinism: Literal["repeatable", "batch_invariant", "free"] | None
    num_sms: int | None


class _Block(threading.local):
    """Not a context variable, which torch.compile could neither trace nor guard on."""

    def __init__(self) -> None:
        self.options: Options = {}


_block = _Block()
_blocks_used = False  # by any thread so far; until then an eager call need not look for one
_NO_OPTIONS = dict.fromkeys(sorted(Options.__optional_keys__))


@contextmanager
def options(**given: Unpack[Options]) -> Iterator[None]:
    """Sets the options of the calls in a block, for this thread. A call's own options come first.

    stream: a stream of the arrays' library, or a stream's handle; by default, the library's current stream.
    precision: the coarsest format that the float32 operands of a matrix product may be rounded to.
    atol, rtol: each element may be off by max(atol, rtol * |exact|), which lets Kiln choose that format.
    tune_mode: a TuneMode, which says when a call may measure its candidates.
    determinism: with "batch_invariant", a row's bits do not depend on the other rows in the call.
    num_sms: the SMs that persistent kernels may occupy; by default, as set_num_sms() says.
    """
    for name in given:
        if name not in _NO_OPTIONS:
            raise TypeError(f"unexpected keyword argument {name!r}")
    global _blocks_used
    _blocks_used = True
    outer = _block.options
    _block.options = {**outer, **given}
    try:
        yield
    finally:
        _block.options = outer


def with_defaults(given: Options) -> Options:
    return {**_block.options, **given}


def for_backward(forward: Mapping[str, Any]) -> Options:
    """A forward call's options, with none left open to a block. Autograd makes the call's stream current by itself."""
    return cast("Options", {**_NO_OPTIONS, **forward, "stream": None, "_rule": None})


def on_stream(array: object, stream: object) -> AbstractContextManager[object]:
    """Makes `stream` current for the array's library, so that what is allocated meanwhile belongs to it too."""
    library = library_of(array)
    device = library.device(array)
    return nullcontext() if stream is None or device == CPU else cast(GpuLibrary, library).on_stream(stream, device)


def _ask_torch() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


# A program that imports PyTorch first spares each call the look for it.
_is_compiling = sys.modules["torch"].compiler.is_dynamo_compiling if sys.modules.get("torch") else _ask_torch


def run(operation: str, first: object, fields: Fields, given: Options) -> Fields:
    """Runs an operation on arrays of `first`'s library, and gives back `fields` with the outputs in it."""
    compiling = _is_compiling()
    if (compiling or _blocks_used) and _block.options:
        given = with_defaults(given)
    if compiling:
        from kiln.torch_ops import trace

        if trace(operation, first, fields, given):
            return fields
    elif _native.run_if_ordinary(operation, first, fields, given):
        return fields
    if given.get("stream") is not None:
        with on_stream(first, given["stream"]):
            library_of(first).run(operation, fields, given)
    else:
        library_of(first).run(operation, fields, given)
    return fields
