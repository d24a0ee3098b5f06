"""Descriptions of a kernel's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kiln.bench._expressions import Params, evaluate, names_in, split, whole

ROLES = ("input", "output", "inout")
_FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")
_INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "bool")
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _FLOATS + _INTEGERS}
DTYPES |= {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}


@dataclass(frozen=True)
class TensorSpec:
    """A dimension, `low` or `high` that is a string is an expression in the swept names.

    Floats are standard normal, and integers uniform in [low, high). A kernel updates an "inout" tensor in place.
    """

    name: str
    _: KW_ONLY
    shape: tuple[int | str, ...]
    dtype: torch.dtype = torch.float16
    device: str = "cuda"
    role: str = "input"
    low: int | str = 0
    high: int | str = 100
    keyword: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.shape, int | str):  # ("128") lacks a comma, and must not be taken for 1 x 2 x 8
            object.__setattr__(self, "shape", (self.shape,))
        if not self.shape:
            raise ValueError(f"{self.name} needs at least one dimension")
        if self.role not in ROLES:
            raise ValueError(f"the role of {self.name} is {self.role!r}; it must be one of {', '.join(ROLES)}")
        if not isinstance(self.dtype, torch.dtype):
            raise ValueError(f"the dtype of {self.name} must be one of torch's, not {self.dtype!r}")
        what = f"a dimension of {self.name}"
        shape = tuple(size if names_in(size) else whole(evaluate(size, {}), what, 1) for size in self.shape)
        object.__setattr__(self, "shape", shape)
        if not names_in(self.low) | names_in(self.high):
            self._settle_range()

    def _settle_range(self) -> None:
        low, high = evaluate(self.low, {}), evaluate(self.high, {})
        what = f"the range of {self.name}, {low}..{high},"
        if not all(isinstance(end, int | float) and end % 1 == 0 for end in (low, high)):
            raise ValueError(f"{what} must be of whole numbers")
        if low >= high:
            raise ValueError(f"{what} holds no integer")
        if not (self.dtype.is_floating_point or self.dtype.is_complex or self.dtype == torch.bool):
            limits = torch.iinfo(self.dtype)
            if low < limits.min or high > min(limits.max + 1, 2**63 - 1):
                raise ValueError(f"{what} does not fit {self.dtype}")
        object.__setattr__(self, "low", int(low))
        object.__setattr__(self, "high", int(high))

    @property
    def symbolic_dims(self) -> set[str]:
        return set().union(*map(names_in, (*self.shape, self.low, self.high)))

    @property
    def nbytes(self) -> int:
        return math.prod(self._sizes()) * self.dtype.itemsize

    def resolve(self, params: Params) -> TensorSpec:
        shape = tuple(evaluate(size, params) for size in self.shape)
        return replace(self, shape=shape, low=evaluate(self.low, params), high=evaluate(self.high, params))

    def allocate(self, device: str | None = None, generator: torch.Generator | None = None) -> Tensor:
        return self.allocate_output(device) if self.role == "output" else self.allocate_input(device, generator)

    def allocate_input(self, device: str | None = None, generator: torch.Generator | None = None) -> Tensor:
        options: dict[str, Any] = {"size": self._sizes(), "device": device or self.device, "generator": generator}
        if self.dtype == torch.bool:
            return torch.randint(0, 2, dtype=self.dtype, **options)
        if not (self.dtype.is_floating_point or self.dtype.is_complex):
            return torch.randint(int(self.low), int(self.high), dtype=self.dtype, **options)
        drawn: Tensor = torch.randn(dtype=self.dtype if self.dtype.itemsize > 1 else torch.float16, **options)
        return drawn.to(self.dtype)

    def allocate_output(self, device: str | None = None) -> Tensor:
        return torch.empty(self._sizes(), dtype=self.dtype, device=device or self.device)

    def _sizes(self) -> list[int]:
        if self.symbolic_dims:
            raise RuntimeError(f"{self.name} depends on {', '.join(sorted(self.symbolic_dims))}; resolve it first")
        return [int(size) for size in self.shape]


@dataclass(frozen=True)
class ScalarSpec:
    """A value that is a string is an expression in the swept names, so text needs quotes inside it: "'tanh'"."""

    name: str
    value: object
    _: KW_ONLY
    keyword: bool = False

    @property
    def symbolic_dims(self) -> set[str]:
        return names_in(self.value)


Spec = TensorSpec | ScalarSpec


def _parse(text: str, keyword: bool) -> Spec:
    name, equals, value = text.partition("=")
    if equals and ":" not in name and name:
        names_in(value)
        return ScalarSpec(name, value, keyword=keyword)
    name, *fields = text.split(":")
    if not name or not 1 <= len(fields) <= 4:
        raise ValueError("the forms are NAME:SHAPE[:DTYPE[:ROLE[:LOW..HIGH]]] and NAME=VALUE")
    shape, dtype, role, bounds = fields + ["float16", "input", "0..100"][len(fields) - 1 :]
    if dtype not in DTYPES:
        raise ValueError(f"there is no dtype {dtype!r}; the dtypes are {', '.join(DTYPES)}")
    low, dots, high = bounds.partition("..")
    if not dots or (len(fields) == 4 and DTYPES[dtype].is_floating_point):
        raise ValueError("the last field is an integer tensor's range, LOW..HIGH")
    sizes = tuple(split(shape))
    return TensorSpec(name, shape=sizes, dtype=DTYPES[dtype], role=role, low=low, high=high, keyword=keyword)


def parse_spec(text: str, keyword: bool) -> Spec:
    try:
        return _parse(text, keyword)
    except ValueError as error:
        raise ValueError(f"{'--kwarg' if keyword else '--arg'} {text!r}: {error}") from None


class Arguments:
    """The arguments of a call at one point of the sweep. A seed always gives the same values, in new memory."""

    def __init__(self, specs: Sequence[Spec], params: Params, device: str, seed: int) -> None:
        generator = torch.Generator(device).manual_seed(seed)
        self.tensors: list[tuple[TensorSpec, Tensor]] = []
        self.positional: list[object] = []
        self.keywords: dict[str, object] = {}
        for spec in specs:
            if isinstance(spec, ScalarSpec):
                value = evaluate(spec.value, params)
            else:
                spec = spec.resolve(params)
                value = spec.allocate(device, generator)
                self.tensors.append((spec, value))
            if spec.keyword:
                self.keywords[spec.name] = value
            else:
                self.positional.append(value)

    def with_role(self, *roles: str) -> list[Tensor]:
        return [tensor for spec, tensor in self.tensors if spec.role in roles]

    def bytes(self, *roles: str) -> int:
        return sum(spec.nbytes for spec, _ in self.tensors if spec.role in (roles or ROLES))

    def copy_inputs(self, source: Arguments) -> None:
        for to, values in zip(self.with_role("input", "inout"), source.with_role("input", "inout"), strict=True):
            to.copy_(values)

    def changed_inputs(self, original: Arguments) -> list[str]:
        pairs = zip(self.tensors, original.tensors, strict=True)
        return [spec.name for (spec, now), (_, before) in pairs if spec.role == "input" and not same_bits(now, before)]


def same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))
