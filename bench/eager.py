"""What an eager call costs the host, beside the matching call of torch.nn.functional."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

import kiln
from bench.part import Figure, Part, Row, Setup, last_operators
from bench.timing import Call

CALLS, ROUNDS = 100, 15  # a round's launches fit in the driver's queue, so the host never waits for the GPU


def pairs(setup: Setup, gradients: bool) -> dict[str, tuple[Call, Call]]:
    width = 16 if setup.rehearsal else 1024
    x, w, b = (
        setup.normal(*shape, dtype=torch.bfloat16).requires_grad_(gradients)
        for shape in ((4, width), (width,), (width,))
    )
    ids, shape = torch.arange(4, device=setup.device), (width,)
    return {
        "rmsnorm": (lambda: kiln.rmsnorm(x, w), lambda: F.rms_norm(x, shape, w, 1e-6)),
        "layernorm": (lambda: kiln.layernorm(x, w, b), lambda: F.layer_norm(x, shape, w, b)),
        "softmax": (lambda: kiln.softmax(x), lambda: F.softmax(x, -1)),
        "cross_entropy": (lambda: kiln.cross_entropy(x, ids), lambda: F.cross_entropy(x, ids)),
        "activation": (lambda: kiln.activation(x, "silu"), lambda: F.silu(x)),
        "add": (lambda: kiln.add(x, x), lambda: torch.add(x, x)),
        "embedding": (lambda: kiln.embedding(ids, x), lambda: F.embedding(ids, x)),
    }


def host_microseconds(setup: Setup, call: Call) -> float:
    if not setup.rehearsal:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    torch.set_grad_enabled(True)
    for _, theirs in pairs(setup, gradients=False).values():
        theirs()  # loads PyTorch's kernels
    await_turn()
    for gradients in (False, True):
        for name, (ours, theirs) in pairs(setup, gradients).items():
            results: Any = [ours(), theirs()]
            row = {"name": name, "autograd": "records" if gradients else "idle", **last_operators()}
            if not torch.allclose(results[0].float(), results[1].float(), rtol=2**-6, atol=2**-6):
                yield {**row, "failed": "the result differs from PyTorch's"}
                continue
            times = [(host_microseconds(setup, ours), host_microseconds(setup, theirs)) for _ in range(ROUNDS)]
            kiln_us, peer_us = map(statistics.median, zip(*times, strict=True))
            ratio = statistics.median(peer / mine for mine, peer in times)
            yield {**row, "kiln_us": kiln_us, "peer_us": peer_us, "ratio": ratio}


def figures(rows: list[Row]) -> list[Figure]:
    return [
        Figure(
            f"lowest ratio, autograd {state}", min(row["ratio"] for row in rows if row["autograd"] == state), at_least=1
        )
        for state in ("idle", "records")
    ]


PART = Part(
    name="eager",
    title="The host's time for an eager call, against torch.nn.functional",
    columns={"name": "", "autograd": "", "kiln_us": ".2f", "peer_us": ".2f", "ratio": ".2f"},
    jobs=lambda setup: {"eager": job},
    figures=figures,
)
