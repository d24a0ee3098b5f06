"""Encoders and their inputs, for the tests on a real device and for those on the simulator."""

import torch
import transformers
from torch import nn

ENCODERS = [
    {},
    {"final_norm": True, "activation": "gelu", "causal": True, "length": 130},
    {"norm_first": True, "bias": False, "layer_norm_eps": 0.01, "width": 40},
    {"norm_first": True, "final_norm": True, "activation": nn.GELU("tanh")},
    {"width": 40, "activation": torch.relu},
]

SENTENCES = [
    "The kiln is fired for three days, and the potter does not sleep until it has begun to cool.",
    "Rain again.",
    "Which train leaves for the coast first on Sunday morning?",
    "She fixed the leak with a spare washer.",
]

PAIRS = (
    ["How hot does a pottery kiln get?"] * 4,
    [
        "Stoneware is usually fired at about 1,200 degrees Celsius.",
        "A kiln is an oven for pottery.",
        "The museum opens at nine.",
        "Bread bakes best in a very hot oven.",
    ],
)


def perturbed(module):
    for name, parameter in module.eval().requires_grad_(False).named_parameters():
        parameter += (0.1 if "norm" in name.lower() else 0.02) * torch.randn_like(parameter)
    return module


def encoder_and_input(width=64, length=20, final_norm=False, causal=False, **settings):
    """Also the mask, with holes where the input is NaN, and the result in float64."""
    layer = nn.TransformerEncoderLayer(width, 2, 96, batch_first=True, **settings)
    norm = nn.LayerNorm(width) if final_norm else None
    encoder = perturbed(nn.TransformerEncoder(layer, 2, norm, enable_nested_tensor=False))
    x, valid = torch.randn(2, length, width), torch.rand(2, length) < 0.7
    valid[:, 0] = True
    later = torch.ones(length, length, dtype=torch.bool).triu(1) if causal else None
    torch.backends.mha.set_fastpath_enabled(False)  # it takes every GELU for the exact one
    expected = encoder.double()(x.double(), later, ~valid) * valid[..., None]
    return encoder.float(), x.masked_fill(~valid[..., None], torch.nan), valid, expected


def tiny_bert():
    """A classifier, and its ids, mask and token types."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 80}
    config = transformers.BertConfig(vocab_size=99, num_labels=3, **sizes)
    mask = (torch.arange(11) < torch.tensor([[11], [4]])).long()
    inputs = torch.randint(99, (2, 11)), mask, (torch.arange(11) > 2).long().repeat(2, 1)
    return perturbed(transformers.BertForSequenceClassification(config)), inputs
