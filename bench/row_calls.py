"""The row operations as the benchmark calls them, and the same in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln
from bench.part import Setup

HEAD = 128


@dataclass(frozen=True)
class Operation:
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]
    operands: Callable[[Setup, Tensor], list[Tensor]] = lambda setup, x: []  # those that follow x

    # The bytes moved, in units of x's. Weights, labels and each row's statistics are left out.
    forward_passes: float = 2
    backward_passes: float = 3


def _weights(count: int) -> Callable[[Setup, Tensor], list[Tensor]]:
    return lambda setup, x: [setup.normal(x.shape[1], dtype=x.dtype).requires_grad_() for _ in range(count)]


def _their_loss(x: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(x.to(torch.promote_types(x.dtype, torch.float32)), target)


def _tables(setup: Setup, x: Tensor) -> list[Tensor]:
    angles = setup.normal(x.shape[0], min(x.shape[1], HEAD) // 2)
    return [angles.cos().to(x.dtype), angles.sin().to(x.dtype)]


def _our_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return kiln.rotary(x.unflatten(1, (-1, 2 * cos.shape[1])), cos, sin)


def _their_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (a, b), cos, sin = x.unflatten(1, (-1, 2 * cos.shape[1])).chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def _their_swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


OPERATIONS = {
    "rmsnorm": Operation(kiln.rmsnorm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), _weights(1)),
    "layernorm": Operation(kiln.layernorm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), _weights(2)),
    "softmax": Operation(kiln.softmax, lambda x: F.softmax(x, -1)),
    "cross_entropy": Operation(
        kiln.cross_entropy,
        _their_loss,
        lambda setup, x: [torch.randint(x.shape[1], x.shape[:1], device=x.device)],
        1,
        2,
    ),
    "rotary": Operation(_our_rotary, _their_rotary, _tables, 2, 2),
    "gelu": Operation(lambda x: kiln.activation(x, "gelu"), lambda x: F.gelu(x)),
    "swiglu": Operation(lambda x: kiln.activation(x, "swiglu"), _their_swiglu, forward_passes=1.5, backward_passes=2.5),
}
