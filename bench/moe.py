"""A mixture-of-experts layer's forward and backward passes in bfloat16, against torch.compile over _grouped_mm."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

import kiln
from bench import errors, timing
from bench.compiled import compile_peer, enable_training
from bench.part import Figure, Part, Row, Setup


class Case(NamedTuple):
    tokens: int
    width: int
    hidden: int
    experts: int
    top_k: int


CASE, REHEARSAL = Case(8192, 2048, 768, 128, 8), Case(48, 32, 16, 8, 2)

# The spread of a bias on each expert's logits. At 1, the busiest expert has about eight times the mean.
SKEWS = {"even": 0.0, "skewed": 1.0}


class Reference(nn.Module):
    def __init__(self, case: Case, setup: Setup) -> None:
        super().__init__()
        self.top_k = case.top_k
        gate_up = setup.normal(case.experts, 2 * case.hidden, case.width) / case.width**0.5
        down = setup.normal(case.experts, case.width, case.hidden) / case.hidden**0.5
        self.gate_up, self.down = nn.Parameter(gate_up.bfloat16()), nn.Parameter(down.bfloat16())

    def route(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        picked, ids = logits.topk(self.top_k)
        return picked.softmax(-1), ids

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        weights, ids = self.route(logits)
        sorted_ids, order = ids.flatten().sort(stable=True)
        experts = torch.arange(logits.shape[-1], device=x.device)
        ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
        gate, up = torch._grouped_mm(x[order // self.top_k], self.gate_up.mT, ends).chunk(2, -1)
        rows = torch._grouped_mm(nn.functional.silu(gate) * up, self.down.mT, ends)
        pairs = torch.empty_like(rows).index_copy(0, order, rows).view(*ids.shape, -1)
        return (pairs * weights[..., None]).sum(1).to(x.dtype)

    def through_kiln(self, x: Tensor, logits: Tensor) -> Tensor:
        return kiln.moe(x, logits, self.gate_up, self.down, top_k=self.top_k)

    def in_float32(self, x: Tensor, logits: Tensor) -> Tensor:
        weights, ids = self.route(logits)
        x, tokens, results = x.float(), [], []
        for expert, (gate_up, down) in enumerate(zip(self.gate_up.unbind(), self.down.unbind(), strict=True)):
            own, place = torch.where(ids == expert)
            gate, up = (x[own] @ gate_up.float().T).chunk(2, -1)
            results.append((nn.functional.silu(gate) * up) @ down.float().T * weights[own, place, None])
            tokens.append(own)
        return torch.zeros_like(x).index_add(0, torch.cat(tokens), torch.cat(results))


def step(model: Reference, forward: Callable[..., Tensor], x: Tensor, logits: Tensor, grad_out: Tensor) -> list[Tensor]:
    out = forward(x, logits)
    return [out.detach(), *torch.autograd.grad(out, [x, logits, *model.parameters()], grad_out)]


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    case = REHEARSAL if setup.rehearsal else CASE
    enable_training()
    model = Reference(case, setup)

    def draw(skew: float) -> tuple[Tensor, Tensor, Tensor]:
        x, grad_out = (setup.normal(case.tokens, case.width, dtype=torch.bfloat16) for _ in range(2))
        logits = setup.normal(case.tokens, case.experts) + skew * setup.normal(case.experts)
        return x.requires_grad_(), logits.requires_grad_(), grad_out

    peer = compile_peer(model, draw(0)[:2], await_turn) if setup.compiled_peer else model
    await_turn()
    ways = (model.through_kiln, peer)
    for name, skew in SKEWS.items():
        sets = [draw(skew) for _ in range(2)]
        exact = [tensor.float() for tensor in step(model, model.in_float32, *sets[0])]
        row: Row = {"name": name, **case._asdict(), "peer": setup.peer_name}
        row |= errors.judge(*(errors.worst_in_norm(step(model, way, *sets[0]), exact) for way in ways))
        if "failed" in row:
            yield row
            continue
        ours, theirs = (
            timing.graphed(setup.device, [partial(step, model, way, *given) for given in sets]) for way in ways
        )
        times = timing.compare(setup.device, ours, theirs)
        flops = 6 * case.tokens * case.top_k * 3 * case.hidden * case.width
        yield {**row, **times, "tflop_per_s": flops / times["kiln_us"] / 1e6}


PART = Part(
    name="moe",
    title="8192 tokens through the top 8 of 128 experts, 2048 by 768, forward and backward",
    columns={
        "name": "",
        "kiln_us": ".0f",
        "peer_us": ".0f",
        "ratio": ".3f",
        "tflop_per_s": ".0f",
        "error": ".4f",
        "peer_error": ".4f",
        "peer": "",
    },
    jobs=lambda setup: {"moe": job},
    figures=lambda rows: [Figure("lowest ratio", min(row["ratio"] for row in rows), at_least=1.25)],
)
