"""The level below the calls: finding operators, and compiling and running a chosen one."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

from kiln import _native
from kiln._arrays import CPU, dtype_name, library_of
from kiln._call import Options, on_stream, with_defaults

if TYPE_CHECKING:
    from kiln._native import _Artifact, _Call, _Operator

Metadata = Mapping[str, str]
Target = str | int | None  # "sm_90", 90 or "cpu"; None means where the arrays are


def _target_name(target: Target) -> str | None:
    return f"sm_{target}" if isinstance(target, int) else target


class Arguments:
    """One call of an operation: its fields as `kiln list OPERATION` names them, and any options.

    An output that is left out, or given as a dtype's name, is made on first use; read it as `arguments["out"]`.
    """

    operation: str

    def __init__(self, operation: str, /, **given: Any) -> None:
        self.operation = operation
        self._options = cast("Options", {key: given.pop(key) for key in Options.__optional_keys__ & given.keys()})
        self._fields = given
        self._first = next((value for value in given.values() if hasattr(value, "__dlpack_device__")), None)
        if self._first is None:
            raise TypeError(f"the arguments of {operation} have no array among them")

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def _call(self) -> _Call:
        return self.operation, library_of(self._first), self._fields, with_defaults(self._options)


@dataclass(frozen=True)
class Status:
    """True, or false with a reason."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class AllocationRequirement:
    size_bytes: int
    ptr_alignment: int
    leading_zero_bytes: int  # the operator needs these to be zero, and leaves them so


@dataclass
class Workspace:
    """Scratch memory on the arguments' device: a contiguous array, or an address together with `size_bytes`.

    A run zeroes the bytes that its operator needs to be zero, unless `leading_zero_bytes` says that they are.
    """

    data: Any
    leading_zero_bytes: int = 0
    size_bytes: int | None = None

    def _span(self, args: Arguments) -> tuple[int, int, int]:
        if isinstance(self.data, int):
            if self.size_bytes is None:
                raise ValueError("a workspace that is an address needs size_bytes")
            return self.data, self.size_bytes, self.leading_zero_bytes
        if library_of(self.data).device(self.data) != library_of(args._first).device(args._first):
            raise ValueError("the workspace is not on the arguments' device")
        if hasattr(self.data, "data_ptr"):
            address, contiguous = self.data.data_ptr(), self.data.is_contiguous()
        else:
            described = getattr(self.data, "__cuda_array_interface__", None) or self.data.__array_interface__
            address, contiguous = described["data"][0], described.get("strides") is None
        if not contiguous:
            raise ValueError("the workspace is not contiguous")
        return address, self.data.nbytes, self.leading_zero_bytes


class CompiledArtifact:
    """An operator compiled for a target and a kind of call: the same dtypes, layouts and weight shapes."""

    operator_obj: Operator
    compiled_for: str  # such as "sm_90", or "cpu"

    def __init__(self, handle: _Artifact, operator: _Operator, arch: int) -> None:
        """Use Operator.compile() or CompiledArtifact.load()."""
        self._handle = handle
        self.operator_obj = Operator(operator)
        self.compiled_for = f"sm_{arch}" if arch else "cpu"

    def save(self, path: str | os.PathLike[str]) -> None:
        _native.artifact_save(self._handle, os.fsencode(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], args: Arguments) -> CompiledArtifact:
        """Needs no NVRTC if the file has the kernels for `args`. Trust the file as you would a program."""
        return cls(*_native.artifact_open(os.fsencode(path), args._call()))


class Operator:
    """One complete configuration of a family of kernels."""

    name: str

    def __init__(self, handle: _Operator) -> None:
        """Use get_operators()."""
        self._handle = handle
        self.name = _native.operator_name(handle)

    def __repr__(self) -> str:
        return f"<kiln.Operator {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @functools.cached_property
    def _metadata(self) -> Metadata:
        return MappingProxyType(_native.operator_metadata(self._handle))

    @property
    def metadata(self) -> Metadata:
        """Read-only texts, under keys such as "family", "targets", "a.dtypes" and "design.tile_m"."""
        return self._metadata

    def supports(self, args: Arguments, target_sm: Target = None) -> Status:
        return Status(_native.operator_declines(self._handle, args._call(), _target_name(target_sm)))

    def compile(self, args: Arguments, target_sm: Target = None) -> CompiledArtifact:
        """With a target it needs no GPU, and arrays on the CPU can stand in for the real ones."""
        return CompiledArtifact(*_native.operator_compile(self._handle, args._call(), _target_name(target_sm)))

    def get_workspace_size(
        self, args: Arguments, compiled_artifact: CompiledArtifact | None = None
    ) -> AllocationRequirement:
        artifact = compiled_artifact or self.compile(args)
        return AllocationRequirement(*_native.artifact_workspace(artifact._handle, args._call()))

    def initialize_workspace(
        self, args: Arguments, workspace: Workspace, compiled_artifact: CompiledArtifact | None = None
    ) -> None:
        """Zeroes the workspace's leading bytes on the current stream, so that runs need not."""
        artifact = compiled_artifact or self.compile(args)
        _native.initialize_workspace(artifact._handle, args._call(), workspace._span(args))
        workspace.leading_zero_bytes = self.get_workspace_size(args, artifact).leading_zero_bytes

    def run(
        self,
        args: Arguments,
        compiled_artifact: CompiledArtifact | None = None,
        stream: object = None,
        workspace: Workspace | None = None,
        assume_supported_args: bool = False,
    ) -> None:
        """Given an artifact, it never compiles, tunes or waits. A workspace that is too small is an error."""
        call = args._call()
        with on_stream(args._first, call[3].get("stream") if stream is None else stream):
            artifact = compiled_artifact or self.compile(args)
            span = workspace._span(args) if workspace else (0, 0, 0)
            _native.operator_run(self._handle, artifact._handle, call, span, assume_supported_args)
            if workspace and workspace.leading_zero_bytes:  # it may have used more than its own zeros as scratch
                kept = self.get_workspace_size(args, artifact).leading_zero_bytes
                workspace.leading_zero_bytes = min(workspace.leading_zero_bytes, kept)

    def check(self, device: int = 0, seed: int = 0) -> None:
        """Runs it on varied calls that it accepts. A wrong result or a stray write raises ValueError."""
        _native.operator_check(self._handle, CPU if self.metadata["tier"] == "cpu" else device, seed)


def _epilogue_words(epilogue: str | Mapping[str, object] | None) -> list[str]:
    if isinstance(epilogue, str):
        return [f"epilogue={epilogue}"]
    return [
        f"{name}={value if isinstance(value, (int, float)) else dtype_name(value)}"
        for name, value in (epilogue or {}).items()
    ]


def get_operators(
    args: Arguments | str | None = None,
    metadata_filter: Callable[[Metadata], bool] | None = None,
    *,
    epilogue: str | Mapping[str, object] | None = None,
    target_sm: Target = None,
) -> list[Operator]:
    """The operators that fit all that is given.

    args: an operation's name, or arguments, whose operators come best first by the cost model.
    epilogue: an expression, or fields such as {"bias": "float32", "activation": "gelu"}.
    """
    operation, call = (None, args._call()) if isinstance(args, Arguments) else (args, None)
    found = map(Operator, _native.find_operators(operation, _target_name(target_sm), call, _epilogue_words(epilogue)))
    return [operator for operator in found if not metadata_filter or metadata_filter(operator.metadata)]


@dataclass(frozen=True)
class Timing:
    """What benchmark_operators() found of one operator."""

    operator: Operator
    seconds: float  # of one call
    error: float  # relative to the reference, in the 2-norm; NaN for the reference itself


def benchmark_operators(operators: Sequence[Operator], args: Arguments) -> list[Timing]:
    """Checks and times operators on made-up arrays like those of `args`, as `kiln bench` does."""
    results = _native.benchmark_operators([operator._handle for operator in operators], args._call())
    return [Timing(operator, *result) for operator, result in zip(operators, results, strict=True)]
