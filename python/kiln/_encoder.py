"""What a torch.nn.TransformerEncoder keeps outside its weights."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

_RELU, _SILU, _GELU, _GELU_TANH = 1, 3, 4, 5  # as in kiln_activation


class EncoderSettings(NamedTuple):
    post_norm: bool
    activation: int
    eps: float


def _require(supported: bool, option: str, value: object) -> None:
    if not supported:
        raise ValueError(f"the encoder's {option} is {value!r}, which Kiln does not support")


def _activation(function: object) -> int:
    if type(function) is nn.GELU:
        return _GELU_TANH if function.approximate == "tanh" else _GELU
    known = {
        torch.relu: _RELU,
        functional.relu: _RELU,
        nn.ReLU: _RELU,
        functional.silu: _SILU,
        nn.SiLU: _SILU,
        functional.gelu: _GELU,
    }
    key = type(function) if isinstance(function, nn.Module) else function
    found = [number for candidate, number in known.items() if candidate is key]
    _require(bool(found), "activation", function)
    return found[0]


def _eps(norm: nn.Module) -> float:
    _require(type(norm) is nn.LayerNorm and norm.elementwise_affine, "norm", norm)
    return float(norm.eps)  # type: ignore[arg-type]


def _describe_layer(layer: nn.Module) -> tuple[int, EncoderSettings]:
    if not isinstance(layer, nn.TransformerEncoderLayer) or type(layer) is not nn.TransformerEncoderLayer:
        raise ValueError(f"the encoder has a layer of type {type(layer).__name__}, which Kiln does not support")
    attention = layer.self_attn
    _require(attention.batch_first, "batch_first", attention.batch_first)
    _require(not attention.add_zero_attn, "add_zero_attn", attention.add_zero_attn)
    _require(_eps(layer.norm1) == _eps(layer.norm2), "layer_norm_eps", (layer.norm1.eps, layer.norm2.eps))
    return attention.num_heads, EncoderSettings(not layer.norm_first, _activation(layer.activation), layer.norm1.eps)


def describe(encoder: nn.TransformerEncoder) -> tuple[int, EncoderSettings]:
    """Its heads and its settings. What Kiln cannot honour is refused by name."""
    if not isinstance(encoder, nn.TransformerEncoder):
        raise TypeError(f"the encoder is a {type(encoder).__name__}, not a torch.nn.TransformerEncoder")
    kinds = {_describe_layer(layer) for layer in encoder.layers}
    if len(kinds) != 1:
        raise ValueError("the encoder must have layers, all alike in nhead, norm_first, activation and layer_norm_eps")
    heads, settings = kinds.pop()
    if encoder.norm is not None:
        _require(_eps(encoder.norm) == settings.eps, "final norm's eps", encoder.norm.eps)
    return heads, settings
