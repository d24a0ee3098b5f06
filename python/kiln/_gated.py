"""A gated activation of one PyTorch tensor's halves. Autograd would join the halves' gradients with a copy."""

from typing import Any

import torch
from torch import Tensor

from kiln._call import Options, for_backward, run


class GatedHalves(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, options: Options) -> Tensor:
        ctx.save_for_backward(x)
        ctx.activation, ctx.options = name, options
        gate, up = x.chunk(2, -1)
        out: Tensor = run("activation", x, {"x": gate, "up": up, "activation": name}, options)["out"]
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        grad, half = x.new_empty(x.shape), x.shape[-1] // 2
        gate, up = x.chunk(2, -1)
        fields = {"x": gate, "up": up, "grad_out": grad_out, "grad_x": grad[..., :half], "grad_up": grad[..., half:]}
        run("activation_backward", x, {**fields, "activation": ctx.activation}, for_backward(ctx.options))
        return grad, None, None
