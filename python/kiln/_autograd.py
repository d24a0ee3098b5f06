"""Autograd and autocast for every operation, by its Rule. Eager calls and torch.ops.kiln share them."""

from typing import Any

import torch
from torch import Tensor

from kiln import _native
from kiln._arrays import Fields
from kiln._call import for_backward
from kiln._rules import RULES

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def autocast(operation: str, fields: Fields) -> None:
    for name in RULES[operation].autocast:
        tensor = fields.get(name)
        if isinstance(tensor, Tensor) and tensor.dtype in _FLOATS:
            place = "cuda" if tensor.is_cuda else "cpu"
            if torch.is_autocast_enabled(place):
                fields[name] = tensor.to(torch.get_autocast_dtype(place))


class KilnOperation(torch.autograd.Function):
    """_native.record() applies it, and python/extension/autograd.c has its forward method."""

    forward = staticmethod(_native.forward)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        rule, options, wanted, outputs, values, names = ctx.call
        grads = {name: grad for name, grad in zip(outputs, upstream, strict=True) if grad is not None}
        saved = values | dict(zip(names, ctx.saved_tensors, strict=True))
        found = rule.backward(saved, grads, wanted, for_backward(options)) if grads else {}
        return None, *map(found.get, wanted)
