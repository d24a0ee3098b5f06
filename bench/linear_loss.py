"""A language model's head and loss, forward and backward in bfloat16: time and peak memory against torch.compile."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import kiln
from bench import errors, timing
from bench.compiled import compile_peer, enable_training
from bench.part import Figure, Part, Row, Setup

TOKENS, WIDTH, CLASSES = 16384, 2048, 128256
EXACT_ROWS = 2048  # at a time, for the float32 result that both are checked against


class Head(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return nn.functional.cross_entropy(nn.functional.linear(x, self.weight).float(), target)

    def through_kiln(self, x: Tensor, target: Tensor) -> Tensor:
        return kiln.linear_cross_entropy(x, self.weight, target)


def step(head: Head, forward: Callable[[Tensor, Tensor], Tensor], x: Tensor, target: Tensor) -> list[Tensor]:
    loss = forward(x, target)
    return [loss.detach(), *torch.autograd.grad(loss, [x, head.weight])]


def exact_step(head: Head, x: Tensor, target: Tensor) -> list[Tensor]:
    wide, x = Head(head.weight.detach().float()), x.detach().float().requires_grad_()
    loss = torch.zeros((), device=x.device)
    for first in range(0, len(x), EXACT_ROWS):
        rows = slice(first, first + EXACT_ROWS)
        share = wide(x[rows], target[rows]) * len(target[rows]) / len(target)
        share.backward()
        loss += share.detach()
    assert x.grad is not None
    assert wide.weight.grad is not None
    return [loss, x.grad, wide.weight.grad]


def extra_bytes(device: str, call: Callable[[], list[Tensor]]) -> float:
    """The call's peak memory, beyond what was there before and what it returns."""
    results, peak = timing.peak_bytes(device, call)
    return peak - sum(result.nbytes for result in results)


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    tokens, width, classes = (128, 32, 500) if setup.rehearsal else (TOKENS, WIDTH, CLASSES)
    enable_training()
    head = Head(setup.normal(classes, width, dtype=torch.bfloat16) / math.sqrt(width))
    x = setup.normal(tokens, width, dtype=torch.bfloat16).requires_grad_()
    target = torch.randint(classes, (tokens,), device=setup.device)
    peer = compile_peer(head, [x, target], await_turn) if setup.compiled_peer else head
    await_turn()

    ours, theirs = (partial(step, head, way, x, target) for way in (head.through_kiln, peer))
    exact = exact_step(head, x, target)
    row: Row = {"name": f"{tokens} x {width} x {classes}", "peer": setup.peer_name}
    row |= errors.judge(errors.worst_in_norm(ours(), exact), errors.worst_in_norm(theirs(), exact))
    if "failed" in row:
        yield row
        return
    row |= {"kiln_gb": extra_bytes(setup.device, ours) / 1e9, "peer_gb": extra_bytes(setup.device, theirs) / 1e9}
    row |= timing.compare(setup.device, timing.eager([ours] * 2), timing.eager([theirs] * 2))
    yield {
        **row,
        "memory": row["kiln_gb"] / row["peer_gb"],
        "tflop_per_s": 6 * x.numel() * classes / row["kiln_us"] / 1e6,
    }


PART = Part(
    name="linear_loss",
    title="A language model's head and loss, forward and backward",
    columns={
        "name": "",
        "kiln_us": ".0f",
        "peer_us": ".0f",
        "ratio": ".3f",
        "tflop_per_s": ".0f",
        "kiln_gb": ".2f",
        "peer_gb": ".2f",
        "error": ".4f",
        "peer_error": ".4f",
        "peer": "",
    },
    jobs=lambda setup: {"linear_loss": job},
    figures=lambda rows: [
        Figure("ratio", rows[0]["ratio"], at_least=1.0),
        Figure("share of the peer's memory", rows[0]["memory"], at_most=1 / 3),
    ],
)
