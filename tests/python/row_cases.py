"""Calls of the row operations, each beside the same thing in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

import kiln

ACTIVATIONS = {
    "relu": F.relu,
    "relu_sq": lambda x: F.relu(x).square(),
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
GATES = {"swiglu": F.silu, "geglu": F.gelu, "reglu": F.relu}


@dataclass
class Case:
    operation: str
    ours: Callable
    theirs: Callable
    inputs: str  # a letter each: x for rows, w for a weight, t for targets, c for class weights

    def make(self, rows, width, dtype, device):
        makers = {
            "x": lambda: torch.randn(rows, width).to(device, dtype).requires_grad_(),
            "w": lambda: torch.randn(width).to(device, dtype).requires_grad_(),
            "c": lambda: (torch.rand(width) + 0.5).to(device, dtype),
            "t": lambda: torch.randint(width, (rows,)).masked_fill(torch.arange(rows) % 4 == 3, -100).to(device),
        }
        return [makers[letter]() for letter in self.inputs]


def norm(function, x, weight, bias, residual, offset=0):
    total = x + residual
    return function(total, x.shape[-1:], weight + offset, eps=1e-3) + bias, total


def capped_loss(x, target):
    x = 3 * torch.tanh(x / 3)
    penalty = x.logsumexp(-1).square() * (target != -100)
    return F.cross_entropy(x, target, reduction="none") + 0.01 * penalty


def turn(rotary, x, interleaved=False, reverse=False):
    """Rotates the first 8 pairs of each row, taken as two heads."""
    steps = torch.arange(x.shape[0], device=x.device)
    angles = steps[:, None] * torch.arange(1, 9, device=x.device) / 8
    cos, sin = (table.bfloat16().to(x.dtype) for table in (angles.cos(), angles.sin()))
    return rotary(
        x.unflatten(1, (2, -1)), cos, sin, interleaved=interleaved, positions=steps.flip(0) if reverse else None
    )


def plain_rotary(x, cos, sin, interleaved, positions):
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    cos, sin, turned = cos[:, None], sin[:, None], x[..., :16]
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pairs = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return torch.cat([pairs.flatten(-2), x[..., 16:]], -1)


def gated(function, x):
    gate, up = x.chunk(2, -1)
    return function(gate) * up


def ids_for(table):
    return torch.arange(6, device=table.device).view(2, 3) * 3 % table.shape[0]


CASES = {
    "rmsnorm": Case("rmsnorm", kiln.rmsnorm, lambda x, w: F.rms_norm(x, x.shape[-1:], w, 1e-6), "xw"),
    "rmsnorm_bare": Case("rmsnorm", kiln.rmsnorm, lambda x: F.rms_norm(x, x.shape[-1:], None, 1e-6), "x"),
    "rmsnorm_prenorm": Case(
        "rmsnorm",
        lambda *inputs: kiln.rmsnorm(*inputs, eps=1e-3, prenorm=True, weight_offset=1),
        lambda *inputs: norm(F.rms_norm, *inputs, offset=1),
        "xwwx",
    ),
    "layernorm": Case("layernorm", kiln.layernorm, lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b), "xww"),
    "layernorm_residual": Case(
        "layernorm",
        lambda *inputs: kiln.layernorm(*inputs, eps=1e-3),
        lambda *inputs: norm(F.layer_norm, *inputs)[0],
        "xwwx",
    ),
    "softmax": Case("softmax", kiln.softmax, lambda x: x.softmax(-1), "x"),
    "cross_entropy": Case("cross_entropy", kiln.cross_entropy, F.cross_entropy, "xt"),
    "cross_entropy_smoothed": Case(
        "cross_entropy",
        lambda x, t, c: kiln.cross_entropy(x, t, weight=c, label_smoothing=0.1, reduction="sum"),
        lambda x, t, c: F.cross_entropy(x, t, weight=c, label_smoothing=0.1, reduction="sum"),
        "xtc",
    ),
    "cross_entropy_capped": Case(
        "cross_entropy",
        lambda x, t: kiln.cross_entropy(x, t, softcap=3, z_loss=0.01, reduction="none"),
        capped_loss,
        "xt",
    ),
    "rotary": Case("rotary", lambda x: turn(kiln.rotary, x), partial(turn, plain_rotary), "x"),
    "rotary_positions": Case(
        "rotary", lambda x: turn(kiln.rotary, x, True, True), lambda x: turn(plain_rotary, x, True, True), "x"
    ),
    **{name: Case("activation", partial(kiln.activation, name=name), f, "x") for name, f in ACTIVATIONS.items()},
    **{
        name: Case("activation", partial(kiln.activation, name=name), partial(gated, f), "x")
        for name, f in GATES.items()
    },
    "swiglu_apart": Case(
        "activation", lambda x, up: kiln.activation(x, "swiglu", up), lambda x, up: F.silu(x) * up, "xx"
    ),
    "add": Case("add", kiln.add, torch.add, "xx"),
    "embedding": Case(
        "embedding", lambda w, p: kiln.embedding(ids_for(w), w, p), lambda w, p: w[ids_for(w)] + p[:3], "xx"
    ),
}


def results(function, inputs):
    """The outputs, and then the inputs' gradients under upstream ones that any float dtype holds exactly."""
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    generator = torch.Generator().manual_seed(1)
    upstream = [(torch.randn(out.shape, generator=generator) * 32).round().div(32).to(out) for out in outputs]
    return outputs + list(torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], upstream))


def in_float64(inputs):
    return [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
