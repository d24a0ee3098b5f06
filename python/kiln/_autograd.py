"""Autograd and autocast for every operation, by its Rule. Eager calls and torch.ops.kiln share them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln import _native
from kiln._arrays import Fields, dtype_name
from kiln._call import for_backward
from kiln._rules import RULES, Rule

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def autocast(operation: str, fields: Fields) -> None:
    for name in RULES[operation].autocast:
        tensor = fields.get(name)
        if isinstance(tensor, Tensor) and tensor.dtype in _FLOATS:
            place = "cuda" if tensor.is_cuda else "cpu"
            if torch.is_autocast_enabled(place):
                fields[name] = tensor.to(torch.get_autocast_dtype(place))


class Note(NamedTuple):
    """What a backward pass is told of its forward call, but for the tensors and the options."""

    rule: Rule
    wanted: Fields  # the name of the dtype of each input that requires a gradient
    outputs: tuple[str, ...]
    values: Fields  # what the rule saved that is not a tensor
    saved: tuple[str, ...]  # its names for the rest


class Recording(NamedTuple):
    """How python/extension/repeat.c records further calls of a kind: a note, and which fields go where."""

    note: Note
    inputs: tuple[str, ...]
    saved: tuple[str, ...]
    outputs: tuple[str, ...]


class KilnOperation(torch.autograd.Function):
    """Gives a call that has been run its place in autograd's graph."""

    forward = staticmethod(_native.forward)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        rule, wanted, outputs, values, names = ctx.note
        # Autograd takes what a forward call kept for this pass to be constant, unless it was also a result.
        if torch.is_grad_enabled() and any(name in rule.written and name not in outputs for name in names):
            raise RuntimeError(f"{rule.backward_operation}: Kiln has no second derivatives, so drop create_graph=True")
        grads = {name: grad for name, grad in zip(outputs, upstream, strict=True) if grad is not None}
        saved = values | dict(zip(names, ctx.saved_tensors, strict=True))
        found = rule.backward(saved, grads, dict(wanted), for_backward(ctx.options)) if grads else {}
        return None, *map(found.get, wanted)


apply: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, KilnOperation).apply  # without torch.func


def wants_gradient(fields: Fields) -> bool:
    return torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in fields.values())


def _inputs(operation: str, rule: Rule, fields: Fields) -> dict[str, Tensor]:
    """The tensors that require a gradient."""
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(f"{operation} cannot be used under a transform of torch.func")
    tensors = {name: value for name, value in fields.items() if isinstance(value, Tensor)}
    for name, tensor in tensors.items():
        if name in rule.written:
            raise RuntimeError(
                f"{operation}: a call that writes to {name} cannot have a tensor that requires a gradient"
            )
        if tensor.requires_grad and name not in rule.inputs:
            raise RuntimeError(
                f"{operation}: {name} requires a gradient, which Kiln does not compute; "
                "detach it, or call under torch.no_grad()"
            )
    return {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, int | float | str | torch.dtype)


def _recording(note: Note, given: Fields, fields: Fields, saved: tuple[Tensor, ...]) -> Recording | None:
    """None unless the rule only asked for outputs, and saved nothing but fields and constants."""
    names = {id(value): name for name, value in fields.items()}
    changed = (name for name in fields.keys() | given.keys() if fields.get(name) is not given.get(name))
    if (
        all(name in note.rule.written for name in changed)
        and all(id(tensor) in names for tensor in saved)
        and all(map(_is_constant, note.values.values()))
    ):
        return Recording(note, tuple(note.wanted), tuple(names[id(tensor)] for tensor in saved), note.outputs)
    return None


def record(
    execute: Callable[[str, Fields, Mapping[str, Any]], None],
    operation: str,
    fields: Fields,
    options: Mapping[str, Any],
) -> Recording | None:
    """Runs a call in which a tensor requires a gradient, by `execute`, and tells autograd of it."""
    rule = options.get("_rule") or RULES[operation]
    given, inputs = dict(fields), _inputs(operation, rule, fields)
    rule.keep(fields)
    execute(operation, fields, options)
    values = rule.save(fields)
    names = tuple(name for name, value in values.items() if isinstance(value, Tensor))
    saved = tuple(map(values.pop, names))
    outputs = {name: fields[name] for name in rule.outputs if fields.get(name) is not None}
    note = Note(
        rule, {name: dtype_name(tensor.dtype) for name, tensor in inputs.items()}, tuple(outputs), values, names
    )
    results = apply((note, options, saved, tuple(outputs.values())), *inputs.values())
    fields.update(zip(outputs, results, strict=True))
    return _recording(note, given, fields, saved)
