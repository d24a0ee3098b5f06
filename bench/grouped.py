"""Ragged GEMM against torch._grouped_mm: a layer of experts, and both of its gradients."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch

import kiln
from bench import errors, timing
from bench.part import Figure, Part, Row, Setup, last_operators

LAYERS = {8: (16384, 14336, 4096), 128: (65536, 1536, 2048)}  # by experts: rows, N and K
FLOORS = {8: 0.97, 128: 1.08}
ROUTINGS = ("equal", "uniform", "skewed")


def offsets_for(routing: str, experts: int, rows: int) -> torch.Tensor:
    """Every expert gets as many rows; or each row draws one, uniformly or by Zipf's law."""
    counts = torch.full((experts,), rows // experts)
    if routing != "equal":
        shares = torch.ones(experts) if routing == "uniform" else 1 / (1 + torch.randperm(experts))
        counts = torch.multinomial(shares, rows, replacement=True).bincount(minlength=experts)
    return torch.cat([torch.zeros(1), counts.cumsum(0)]).int()


def sampled_error(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, bounds: list[int]) -> float:
    """The worst element's, in about four of the groups."""
    found = 0.0
    for expert in range(0, len(bounds) - 1, max(len(bounds) // 4, 1)):
        own = slice(bounds[expert], bounds[expert + 1])
        if own.start < own.stop:
            got, left, right = (out[own], a[own], b[expert]) if b.ndim == 3 else (out[expert], a[:, own], b[own])
            found = max(found, errors.worst_element(got, left.double() @ right.double()))
    return found


def measure(setup: Setup, a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor) -> Row:
    along_m, bounds, offsets = b.ndim == 3, offsets.tolist(), offsets.to(setup.device)
    ours = partial(kiln.gemm, a, b, cu_seqlens_m=offsets) if along_m else partial(kiln.gemm, a, b, cu_seqlens_k=offsets)
    peer = partial(torch._grouped_mm, a, b, offsets[1:].clone())
    out = ours()
    error = sampled_error(out, a, b, bounds) if out.isfinite().all() else math.nan
    row = last_operators() | errors.judge(error, sampled_error(peer(), a, b, bounds))
    if "failed" in row:
        return row
    times = timing.compare(setup.device, *(timing.graphed(setup.device, [call] * 2) for call in (ours, peer)))
    flops = 2 * a.numel() * b.shape[-1]
    return {**row, **times, "operator": row["operators"][0], "tflop_per_s": flops / times["kiln_us"] / 1e6}


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    for experts, sizes in LAYERS.items():
        rows, n, k = (math.isqrt(size) // 8 * 8 for size in sizes) if setup.rehearsal else sizes
        x, weights, grad = (
            setup.normal(*shape, dtype=torch.bfloat16) for shape in ((rows, k), (experts, n, k), (rows, n))
        )
        products = {"forward": (x, weights.mT), "input's gradient": (grad, weights), "weights' gradient": (grad.T, x)}
        for routing in ROUTINGS:
            offsets = offsets_for(routing, experts, rows)
            for name, (a, b) in products.items():
                yield {"name": name, "experts": experts, "routing": routing} | measure(setup, a, b, offsets)


def figures(rows: list[Row]) -> list[Figure]:
    """A router's groups are drawn, so the floors are for those."""

    def lowest(experts: int, *routings: str) -> float:
        return float(min(row["ratio"] for row in rows if row["experts"] == experts and row["routing"] in routings))

    return [
        figure
        for experts, floor in FLOORS.items()
        for figure in (
            Figure(f"lowest ratio, {experts} experts", lowest(experts, "uniform", "skewed"), at_least=floor),
            Figure(f"lowest ratio, {experts} equal groups", lowest(experts, "equal")),
        )
    ]


PART = Part(
    "grouped",
    "Ragged GEMM in bfloat16, against torch._grouped_mm",
    {"name": "", "experts": "", "routing": "", "kiln_us": ".1f", "peer_us": ".1f", "ratio": ".3f"}
    | {"tflop_per_s": ".0f", "operator": ""},
    lambda setup: {"grouped": job},
    figures,
)
