"""Attention as the benchmark calls it: through Kiln, through each of PyTorch's backends, and exactly."""

import math
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import kiln
from bench.part import Setup

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # on [B, S, H, D]

BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    length: int
    width: int
    causal: bool = True
    group: int = 1
    window: int | None = None
    packed: bool = False  # the batch's tokens are cut into as many sequences, of random lengths

    def __str__(self) -> str:
        notes = {
            "causal": self.causal,
            f"groups of {self.group}": self.group > 1,
            f"window {self.window}": self.window,
            "packed": self.packed,
        }
        sizes = f"{self.batch}, {self.heads}, {self.length}, {self.width}"
        return ", ".join([sizes, *(note for note, holds in notes.items() if holds)])

    def sized(self, setup: Setup) -> "Case":
        return replace(self, batch=2, heads=self.group, length=24) if setup.rehearsal else self

    def lengths(self) -> list[int]:
        if not self.packed:
            return [self.length] * self.batch
        cuts = sorted(random.Random(7).sample(range(1, self.batch * self.length), self.batch - 1))
        return [end - start for start, end in zip([0, *cuts], [*cuts, self.batch * self.length], strict=True)]

    def flops(self) -> float:
        def pairs(length: int) -> float:
            reach = min(self.window or length, length)
            return reach * (length - reach / 2) if self.causal else length * length

        return 4 * sum(map(pairs, self.lengths())) * self.heads * self.width

    def inputs(self, setup: Setup, dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
        heads = (self.heads, self.heads // self.group, self.heads // self.group)
        return [setup.normal(self.batch, self.length, count, self.width, dtype=dtype) for count in heads]


def offsets_of(case: Case, device: str) -> Tensor:
    return torch.tensor([0, *accumulate(case.lengths())], dtype=torch.int32, device=device)


def ours(case: Case, device: str) -> Attend:
    if not case.packed:
        return partial(kiln.attention, causal=case.causal, window=(case.window, None))
    packed = partial(kiln.attention, causal=case.causal, cu_seqlens_q=offsets_of(case, device))
    return lambda q, k, v: packed(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)).view(q.shape)


def by_head(attend: Callable[..., Any]) -> Attend:
    return lambda q, k, v: attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)


def sdpa(setup: Setup, backend: str, causal: bool, mask: Tensor | None = None) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(BACKENDS["flash" if setup.rehearsal else backend]):
            grouped = q.shape[1] != k.shape[1]
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=grouped)

    return by_head(attend)


def visible(case: Case, device: str, length: int) -> Tensor:
    behind = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)
    return (behind >= (0 if case.causal else -length)) & (behind <= (case.window or length))


def peers(setup: Setup, case: Case) -> dict[str, Attend]:
    """All that PyTorch has for the case. Its public function takes neither offsets nor a window."""
    if not (case.packed or case.window):
        return {name: sdpa(setup, name, case.causal) for name in BACKENDS}
    if setup.rehearsal:
        return {"itself": ours(case, "cpu")}
    flash, cudnn = torch.ops.aten._flash_attention_forward, torch.ops.aten._cudnn_attention_forward
    if case.packed:
        lengths = (*[offsets_of(case, setup.device)] * 2, *[max(case.lengths())] * 2)
        return {
            "cuDNN": lambda *qkv: cudnn(*(x.flatten(0, 1) for x in qkv), None, *lengths, False, 0.0, case.causal)[0],
            "flash": lambda *qkv: flash(*(x.flatten(0, 1) for x in qkv), *lengths, 0.0, case.causal, False)[0],
        }
    window, lengths = case.window or 0, (None, None, case.length, case.length)
    found: dict[str, Attend] = {
        "cuDNN": sdpa(setup, "cuDNN", False, visible(case, setup.device, case.length)),
        "flash": lambda *qkv: flash(*qkv, *lengths, 0.0, True, False, window_size_left=window, window_size_right=0)[0],
    }
    if setup.compiled_peer:
        blocks = create_block_mask(lambda b, h, i, j: (i >= j) & (i - j <= window), *lengths, device=setup.device)
        found["flex"] = by_head(partial(torch.compile(flex_attention), block_mask=blocks))
    return found


def working(candidates: dict[str, Attend], inputs: list[Tensor]) -> dict[str, Attend]:
    found = {}
    for name, attend in candidates.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a backend that declines also warns why
                attend(*inputs)
        except RuntimeError:
            continue
        found[name] = attend
    return found


def exact(q: Tensor, k: Tensor, v: Tensor, seen: Tensor) -> Tensor:
    """For one sequence, [S, H, D], in float64."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("shd,thd->hst", q, k) / math.sqrt(q.shape[-1])
    return torch.einsum("hst,thd->shd", scores.masked_fill(~seen, -math.inf).softmax(-1), v)
