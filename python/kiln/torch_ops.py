"""Importing this defines torch.ops.kiln: an operator for each operation, made from its table of fields.

torch.compile and torch.export see Kiln's calls as these, and import this module by themselves. Import it before loading
an exported program. NAME takes the inputs, the scalars, a dtype for each output and the options, and returns all the
outputs, with None for those not made. NAME_into also takes outputs to write to.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kiln import _native
from kiln._arrays import Fields, dtype_name
from kiln._autograd import autocast, record, wants_gradient
from kiln._rules import RULES
from kiln._tables import TABLES, Field
from kiln._torch import LIBRARY

__all__: list[str] = []  # importing this module is its whole interface

_TYPES = {"input": "Tensor", "real": "float", "integer": "SymInt", "flag": "bool", "text": "str"}
_OPTIONS = {
    "precision": "str",
    "atol": "float",
    "rtol": "float",
    "tune_mode": "str",
    "determinism": "str",
    "num_sms": "SymInt",
}
_UNKNOWN_SIZE = 128  # stands in, while a call is checked, for a size that depends on data

_definitions = torch.library.Library("kiln", "DEF")


def _run_directly(operation: str, fields: Fields, options: Mapping[str, Any]) -> None:
    _native.run(operation, LIBRARY, fields, options)


def _example(value: Any) -> Any:
    """A plain value for one that may be symbolic, taken without specialising on it."""
    if isinstance(value, Tensor):
        return dtype_name(value.dtype), [_example(size) for size in value.shape]
    if isinstance(value, torch.SymInt):
        return _UNKNOWN_SIZE if value.node.hint is None else int(value.node.hint)
    return value


def _input_sizes(table: tuple[Field, ...], fields: Fields) -> dict[str, Any]:
    """The size of each dimension that an input has, or a tuple where it stands for any other number of axes than 1."""
    sizes: dict[str, Any] = {}
    for field in table:
        if field.kind == "input" and field.shape and not field.broadcasts and fields.get(field.name) is not None:
            shape = tuple(fields[field.name].shape)
            leading = len(shape) - len(field.shape) + 1
            for (name, _), size in zip(
                field.shape, (shape[0] if leading == 1 else shape[:leading], *shape[leading:]), strict=True
            ):
                if name not in sizes or (isinstance(sizes[name], tuple) and not sizes[name]):
                    sizes[name] = size
    return sizes


def _specialise(table: tuple[Field, ...], sizes: dict[str, Any], token_counts_too: bool) -> None:
    for name, counts_tokens in {dimension for field in table for dimension in field.shape}:
        if name in sizes and (token_counts_too or not counts_tokens):
            for size in sizes[name] if isinstance(sizes[name], tuple) else (sizes[name],):
                int(size)  # adds a guard


def _make_fake_outputs(operation: str, fields: Fields, options: Mapping[str, Any]) -> None:
    table = TABLES[operation]
    outlines = _native.shape_outputs(operation, {name: _example(value) for name, value in fields.items()})
    first = next(value for value in fields.values() if isinstance(value, Tensor))
    sizes = _input_sizes(table, fields)
    RULES[operation].derive(fields, sizes)
    for field in table:
        if field.name not in outlines or isinstance(fields.get(field.name), Tensor):
            continue
        dtype, example = outlines[field.name]
        shape: list[Any] = []
        for at, (name, counts_tokens) in enumerate(field.shape):
            if name not in sizes:
                _specialise(table, sizes, counts_tokens)
            size = sizes.get(name, example[len(shape) : len(example) - len(field.shape) + at + 1])
            shape += size if isinstance(size, tuple) else [size]
        fields[field.name] = first.new_empty(shape, dtype=getattr(torch, dtype))


class Operator:
    """One operation's two definitions, and the translation between their arguments and its fields."""

    def __init__(self, operation: str) -> None:
        table = TABLES[operation]
        self.operation = operation
        self.outputs = tuple(field.name for field in table if field.kind == "output")
        self._required = tuple(field.name for field in table if field.kind == "output" and not field.optional)
        self._flags = tuple(field.name for field in table if field.kind == "flag")
        given = {
            field.name: f"Tensor(w{at}!)" if field.written else _TYPES[field.kind]
            for at, field in enumerate(table)
            if field.kind != "output"
        }
        given |= {f"{name}_dtype": "ScalarType" for name in self.outputs} | _OPTIONS
        into = given | {name: f"Tensor(o{at}!)" for at, name in enumerate(self.outputs)}
        self._arguments = tuple(into)
        self._functional = self._define(operation, given)
        self._into = self._define(f"{operation}_into", into)

    def _define(self, name: str, arguments: dict[str, str]) -> Any:
        listed = ", ".join(f"{kind}? {argument}=None" for argument, kind in arguments.items())
        schema = f"{name}({listed}) -> ({', '.join(['Tensor'] * len(self.outputs))})"
        _definitions.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _definitions.impl(name, partial(self._kernel, _run_directly), "CompositeExplicitAutograd")
        _definitions.impl(name, partial(self._kernel, self._differentiate), "Autograd")
        torch.library.register_fake(f"kiln::{name}", partial(self._kernel, _make_fake_outputs), lib=_definitions)
        return getattr(torch.ops.kiln, name).default

    def _kernel(self, execute: Any, *arguments: Any) -> Any:
        fields = {name: value for name, value in zip(self._arguments, arguments, strict=False) if value is not None}
        options = {name: fields.pop(name) for name in _OPTIONS if name in fields}
        made = set(self._required).difference(fields)
        for name in self.outputs:
            if f"{name}_dtype" in fields:
                fields[name] = dtype_name(fields.pop(f"{name}_dtype"))
                made.add(name)
        execute(self.operation, fields, options)
        results = tuple(fields[name] if name in made else None for name in self.outputs)
        return results if len(results) > 1 else results[0] if results else None

    def _differentiate(self, operation: str, fields: Fields, options: Mapping[str, Any]) -> None:
        if wants_gradient(fields):
            record(self._below_autograd, operation, fields, options)
        else:
            self._below_autograd(operation, fields, options)

    def _below_autograd(self, operation: str, fields: Fields, options: Mapping[str, Any]) -> None:
        with torch._C._AutoDispatchBelowAutograd():
            self.dispatch(fields, options)

    def dispatch(self, fields: Fields, options: Mapping[str, Any]) -> None:
        """Runs a call through PyTorch's dispatcher. torch.compile traces this."""
        arguments = {
            name: getattr(value, "value", value)  # an enumeration's
            for name, value in options.items()
            if name not in ("stream", "_rule") and value is not None
        }
        operator = self._functional
        for name, value in fields.items():
            if isinstance(value, Tensor) and type(value).__name__ == "DTensor":
                raise TypeError(f"{name} is a DTensor, which Kiln does not shard; pass its to_local() or full_tensor()")
            if name in self.outputs and isinstance(value, str):
                arguments[f"{name}_dtype"] = getattr(torch, value)
            elif value is not None:
                arguments[name] = bool(value) if name in self._flags else value
                if name in self.outputs:
                    operator = self._into
        results = operator(**arguments)
        for at, name in enumerate(self.outputs):
            result = results[at] if len(self.outputs) > 1 else results
            if result is not None:
                fields[name] = result


# A handle, such as a model, has no place in a schema.
OPERATORS = {name: Operator(name) for name, table in TABLES.items() if all(field.kind != "handle" for field in table)}


def trace(operation: str, first: object, fields: Fields, options: Mapping[str, Any]) -> bool:
    """What a call does under torch.compile. False if it must be left out of the graph."""
    if operation not in OPERATORS or not isinstance(first, Tensor) or options.get("stream") is not None:
        return False
    autocast(operation, fields)
    OPERATORS[operation].dispatch(fields, options)
    return True
