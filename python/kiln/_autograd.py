"""Autograd and autocast for every operation, by its Rule. Eager calls and torch.ops.kiln share them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln._arrays import Fields
from kiln._call import for_backward
from kiln._rules import RULES, Rule

Execute = Callable[[str, Fields, Mapping[str, Any]], None]

_FLOATS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def autocast(operation: str, fields: Fields) -> None:
    for name in RULES[operation].autocast:
        tensor = fields.get(name)
        if isinstance(tensor, Tensor) and tensor.dtype in _FLOATS:
            place = "cuda" if tensor.is_cuda else "cpu"
            if torch.is_autocast_enabled(place):
                fields[name] = tensor.to(torch.get_autocast_dtype(place))


class KilnOperation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        operation, fields, options, execute, rule, wanted, outputs = call
        execute(operation, fields, options)
        values = rule.save(fields)
        names = [name for name, value in values.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*map(values.pop, names))
        ctx.set_materialize_grads(False)
        outputs += [name for name in rule.outputs if fields.get(name) is not None]
        ctx.call = rule, options, wanted, outputs, values, names
        return tuple(map(fields.get, outputs))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        rule, options, wanted, outputs, values, names = ctx.call
        grads = {name: grad for name, grad in zip(outputs, upstream, strict=True) if grad is not None}
        saved = values | dict(zip(names, ctx.saved_tensors, strict=True))
        found = rule.backward(saved, grads, wanted, for_backward(options)) if grads else {}
        return None, *map(found.get, wanted)


_apply = super(torch.autograd.Function, KilnOperation).apply  # type: ignore[attr-defined]  # skips torch.func's checks


def record(operation: str, fields: Fields, options: Mapping[str, Any], execute: Execute) -> None:
    """Runs a call in which a tensor requires a gradient."""
    rule: Rule = options.get("rule") or RULES[operation]
    wanted = {}
    for name in rule.all_inputs:
        tensor = fields.get(name)
        if getattr(tensor, "requires_grad", False):
            if name not in rule.inputs:
                raise RuntimeError(
                    f"{operation}: {name} requires a gradient, which Kiln does not compute; "
                    "detach it, or call under torch.no_grad()"
                )
            wanted[name] = _FLOATS.get(fields[name].dtype)
    for name in rule.written:
        if isinstance(fields.get(name), Tensor):
            raise RuntimeError(
                f"{operation}: a call that writes to {name} cannot have a tensor that requires a gradient"
            )
    rule.keep(fields)
    outputs: list[str] = []
    results = _apply((operation, fields, options, execute, rule, wanted, outputs), *map(fields.get, wanted))
    fields.update(zip(outputs, results, strict=True))
