"""Families of kernels that users write."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from kiln import _native
from kiln._operators import Operator, get_operators

Config = Mapping[str, int]


class TensorView(NamedTuple):
    data: int  # its address, which only a kernel may read
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


class Job:
    """What one call of a family's `run` works through."""

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def launch(self, blocks: int, threads: int, params: bytes, shared_bytes: int = 0) -> None:
        """Launches the kernel on a one-dimensional grid. `params` is its one parameter, as from struct.pack()."""
        _native.job_launch(self._handle, blocks, threads, shared_bytes, params)

    def workspace(self, size_bytes: int) -> int:
        """The address of device memory with any content."""
        return _native.job_memory(self._handle, size_bytes, False)

    def zeroed(self, size_bytes: int) -> int:
        """The address of device memory that is zero, and that the kernel must leave zero."""
        return _native.job_memory(self._handle, size_bytes, True)

    @property
    def num_sms(self) -> int:
        """The SMs that a persistent grid may occupy."""
        return _native.job_num_sms(self._handle)


class Family(ABC):
    """A kernel and its configurations. In `args`, each of the operation's tensors is a TensorView or None."""

    name: str  # an identifier, which is also the kernel's name
    operation: str
    source: str  # it sees, in capitals, each knob, each flag and choice, and each tensor's dtype as in A_DTYPE
    configs: Sequence[Config] = ({},)  # each gives every knob a value
    revision = 0  # stored winners are dropped when this, the source or the configurations change
    min_arch = 0  # such as 80 for sm_80; 0 means no bound
    max_arch = 0

    def declines(self, args: Any, config: Config) -> str | None:
        """Why this configuration cannot serve the arguments, or None if it can."""
        return None

    @abstractmethod
    def run(self, job: Job, args: Any, config: Config) -> None:
        """Describes the work through `job`. It is also called to learn what to compile, so it must do nothing else."""


class _Callbacks:
    """What the library calls. An exception cannot pass through it, so it becomes a reason."""

    def __init__(self, family: Family, knobs: list[str]) -> None:
        self._family, self._knobs = family, knobs
        self._reasons: dict[str, str] = {}  # the library keeps pointers into them

    def _ask(self, method: Callable[..., object], fields: dict[str, Any], values: tuple[int, ...]) -> str | None:
        args = {name: TensorView(*value) if isinstance(value, tuple) else value for name, value in fields.items()}
        try:
            reason = method(SimpleNamespace(**args), dict(zip(self._knobs, values, strict=True)))
        except Exception as error:
            reason = f"{self._family.name} raised {error!r}"
        return self._reasons.setdefault(str(reason), str(reason)) if reason else None

    def declines(self, handle: None, fields: dict[str, Any], values: tuple[int, ...]) -> str | None:
        return self._ask(self._family.declines, fields, values)

    def run(self, handle: object, fields: dict[str, Any], values: tuple[int, ...]) -> str | None:
        job = Job(handle)
        try:
            return self._ask(lambda args, config: self._family.run(job, args, config), fields, values)
        finally:
            job._handle = None


def register_family(family: Family) -> list[Operator]:
    """Gives the family's operators. From now on calls use them where they are measured to be right and fastest."""
    if not family.configs or any(config.keys() != family.configs[0].keys() for config in family.configs):
        raise ValueError(f"{family.name} needs one configuration or more, all with the same knobs")
    knobs = list(family.configs[0])
    values = [config[knob] for config in family.configs for knob in knobs]
    if not all(isinstance(value, int) and abs(value) < 2**31 for value in values):
        raise ValueError(f"the knobs of {family.name} must be 32-bit integers")
    _native.register_family(
        family.name,
        family.operation,
        family.source,
        family.revision,
        family.min_arch,
        family.max_arch,
        knobs,
        struct.pack(f"{len(values)}i", *values),
        _Callbacks(family, knobs),
    )
    return [operator for operator in get_operators(family.operation) if operator.name.split()[0] == family.name]
