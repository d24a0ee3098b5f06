"""An MLP's forward and backward passes in bfloat16, against torch.compile."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

import kiln
from bench import errors, timing
from bench.compiled import compile_peer, enable_training
from bench.part import Figure, Part, Row, Setup


class Case(NamedTuple):
    activation: Literal["swiglu", "gelu"]
    tokens: int
    width: int
    hidden: int
    biased: bool


CASES = (Case("swiglu", 16384, 2048, 8192, biased=False), Case("gelu", 16384, 1024, 4096, biased=True))


class Reference(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.activation = case.activation
        self.first = nn.Linear(case.width, case.hidden * (2 if case.activation == "swiglu" else 1), case.biased)
        self.second = nn.Linear(case.hidden, case.width, case.biased)

    def forward(self, x: Tensor) -> Tensor:
        pre = self.first(x)
        if self.activation == "gelu":
            hidden = nn.functional.gelu(pre)
        else:
            gate, up = pre.chunk(2, dim=-1)
            hidden = nn.functional.silu(gate) * up
        out: Tensor = self.second(hidden)
        return out

    def through_kiln(self, x: Tensor) -> Tensor:
        first, second = self.first, self.second
        return kiln.mlp(x, first.weight, second.weight, activation=self.activation, bias1=first.bias, bias2=second.bias)


def step(model: Reference, forward: Callable[[Tensor], Tensor], x: Tensor, grad_out: Tensor) -> list[Tensor]:
    out = forward(x)
    return [out.detach(), *torch.autograd.grad(out, [x, *model.parameters()], grad_out)]


def host_microseconds(batch: timing.Batch) -> float:
    """For queueing one step. Unless this is below the step's time, the host and not the GPU was measured."""
    start = time.perf_counter()
    batch.run()
    return (time.perf_counter() - start) * 1e6 / batch.calls


def job(case: Case, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    if setup.rehearsal:
        case = case._replace(tokens=math.isqrt(case.tokens), width=case.width // 64, hidden=case.hidden // 64)
    enable_training()
    model = Reference(case).to(setup.device, torch.bfloat16)
    normal = partial(setup.normal, case.tokens, case.width, dtype=torch.bfloat16)
    sets = [(normal().requires_grad_(), normal()) for _ in range(2)]
    x, grad_out = sets[0]
    peer = compile_peer(model, [x], await_turn) if setup.compiled_peer else model
    await_turn()

    wide = Reference(case).to(setup.device, torch.float64)
    wide.load_state_dict(model.state_dict())
    exact = step(wide, wide, x.double(), grad_out.double())
    row: Row = {"name": f"{case.activation} {case.width} x {case.hidden}", **case._asdict(), "peer": setup.peer_name}
    ways = (model.through_kiln, peer)
    row |= errors.judge(*(errors.worst_in_norm(step(model, way, x, grad_out), exact) for way in ways))
    if "failed" in row:
        yield row
        return
    ours, theirs = (timing.graphed(setup.device, [partial(step, model, way, *given) for given in sets]) for way in ways)
    times = timing.compare(setup.device, ours, theirs)
    times |= {"kiln_host_us": host_microseconds(ours), "peer_host_us": host_microseconds(theirs)}
    flops = 6 * case.tokens * (model.first.weight.numel() + model.second.weight.numel())
    yield {**row, **times, "tflop_per_s": flops / times["kiln_us"] / 1e6}


PART = Part(
    name="mlp",
    title="An MLP on 16384 tokens, forward and backward",
    columns={
        "name": "",
        "kiln_us": ".0f",
        "peer_us": ".0f",
        "ratio": ".3f",
        "tflop_per_s": ".0f",
        "kiln_host_us": ".0f",
        "peer_host_us": ".0f",
        "peer": "",
    },
    jobs=lambda setup: {case.activation: partial(job, case) for case in CASES},
    figures=lambda rows: [Figure("lowest ratio", min(row["ratio"] for row in rows), at_least=1.05)],
)
