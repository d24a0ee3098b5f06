"""The Transformer stack in PyTorch: its test matrix, the plain reference, and the fastest stock version."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

ATOL, RTOL = 2e-3, 2e-2


class Case(NamedTuple):
    batch: int = 64
    length: int = 128
    width: int = 128
    heads: int = 4
    layers: int = 4
    ffn_ratio: int = 1
    causal: bool = True


CASES = {
    1: Case(),
    2: Case(batch=1),
    3: Case(batch=4),
    4: Case(batch=16),
    5: Case(batch=128),
    6: Case(batch=10000),
    7: Case(width=32),
    8: Case(width=1024),
    9: Case(heads=1),
    10: Case(heads=2),
    11: Case(heads=16),
    12: Case(length=32),
    13: Case(length=1024),
}
LONG_CASE = Case(batch=32, length=100_000, width=1024, heads=16, layers=2)

# Between and around the matrix.
SHAPES = [
    Case(batch, length, width, heads, ffn_ratio=4, causal=causal)
    for batch, length, width, heads, causal in [
        (64, 50, 64, 4, False),
        (64, 50, 192, 3, False),
        (8, 50, 256, 8, True),
        (256, 100, 128, 4, False),
        (32, 197, 64, 2, True),
        (64, 197, 192, 3, False),
        (4, 197, 256, 8, False),
        (16, 512, 64, 1, False),
        (32, 512, 256, 4, False),
    ]
]


def budget_used(out: Tensor, reference: Tensor) -> float:
    """The worst element's error as a share of max(ATOL, RTOL * |reference|); infinite if one is not finite."""
    share = (out - reference).abs() / (RTOL * reference.abs()).clamp_min(ATOL)
    return share.nan_to_num(nan=math.inf, posinf=math.inf).max().item()


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, h: Tensor, visible: Tensor) -> Tensor:
        by_head = (*h.shape[:2], self.heads, -1)
        q, k, v = (project(h).view(by_head).transpose(1, 2) for project in (self.q_proj, self.k_proj, self.v_proj))
        scores = torch.where(visible, q @ k.mT / math.sqrt(q.shape[-1]), -math.inf)
        mixed: Tensor = self.out_proj((scores.softmax(-1) @ v).transpose(1, 2).reshape(h.shape))
        return mixed


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, ffn_width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.ffn_in, self.ffn_out = nn.Linear(width, ffn_width), nn.Linear(ffn_width, width)

    def forward(self, x: Tensor, visible: Tensor, kept: Tensor) -> Tensor:
        x = x + torch.where(kept, self.attention(self.norm1(x), visible), 0)
        return torch.where(kept, x + self.ffn_out(functional.gelu(self.ffn_in(self.norm2(x)))), 0)


class Reference(nn.Module):
    """Its state dict has the names that Kiln loads. Weights and biases start uniform in +-1 / sqrt(fan-in)."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.causal = case.causal
        self.layers = nn.ModuleList(
            Layer(case.width, case.heads, case.ffn_ratio * case.width) for _ in range(case.layers)
        )
        self.final_norm = nn.LayerNorm(case.width)

    def perturb_norms(self) -> None:
        for name, parameter in self.named_parameters():
            if "norm" in name:
                parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        visible, kept = valid[:, None, None, :], valid[:, :, None]
        if self.causal:
            position = torch.arange(x.shape[1], device=x.device)
            visible = visible & (position <= position[:, None])
        for layer in self.layers:
            x = layer(x, visible, kept)
        return torch.where(kept, self.final_norm(x), 0)


class PeerLayer(nn.Module):
    def __init__(self, layer: Layer, causal: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.causal, self.dtype = causal, dtype
        attention = layer.attention
        self.heads, self.norm1, self.norm2 = attention.heads, layer.norm1, layer.norm2
        self.qkv = self._pack(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out_proj, self.ffn_in, self.ffn_out = map(self._pack, (attention.out_proj, layer.ffn_in, layer.ffn_out))

    def _pack(self, *parts: nn.Linear) -> nn.Linear:
        weight = torch.cat([part.weight for part in parts])
        packed = nn.Linear(weight.shape[1], weight.shape[0], device=weight.device, dtype=self.dtype)
        packed.load_state_dict({"weight": weight, "bias": torch.cat([part.bias for part in parts])})
        return packed

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x).to(self.dtype)).view(*x.shape[:2], 3, self.heads, -1)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out_proj(mixed.transpose(1, 2).reshape(x.shape))
        out: Tensor = x + self.ffn_out(functional.gelu(self.ffn_in(self.norm2(x).to(self.dtype))))
        return out


def peer_of(reference: Reference, dtype: torch.dtype = torch.float16) -> nn.Module:
    """For torch.compile: float16 matrices, one projection for q, k and v, and fused attention. It takes no mask."""
    layers = [PeerLayer(layer, reference.causal, dtype) for layer in reference.layers if isinstance(layer, Layer)]
    return nn.Sequential(*layers, reference.final_norm)
