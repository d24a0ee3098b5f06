"""GEMM in bfloat16 against cuBLAS, with a as [M, K] and the weights as [N, K]."""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch

import kiln
from bench import timing
from bench.part import Figure, Part, Row, Setup, last_operators

Shape = tuple[int, int, int]  # M, N, K

SHAPES: dict[str, list[Shape]] = {
    "large": [(8192, 8192, 8192), (4096, 4096, 4096), (8192, 6144, 4096), (8192, 28672, 4096), (8192, 4096, 14336)],
    "middle": [(2048, 2048, 2048), (1024, 1024, 1024), (8192, 2304, 768)],
    "few rows": [(256, 4096, 4096), (16, 4096, 4096), (16, 28672, 4096), (1, 4096, 14336)],
    "awkward": [(1000, 1000, 1000), (8192, 50257, 768)],
}


def error(out: torch.Tensor, exact: torch.Tensor) -> float:
    """The worst element's, relative to its exact value or to the typical one, whichever is larger."""
    return ((out - exact).abs() / exact.abs().clamp_min(exact.square().mean().sqrt())).max().item()


def measure(setup: Setup, group: str, shape: Shape) -> Row:
    m, n, k = (math.isqrt(size) for size in shape) if setup.rehearsal else shape
    normal = partial(setup.normal, dtype=torch.bfloat16)
    sets = [
        (normal(m, k), normal(n, k).T, normal(m, n)) for _ in range(timing.set_count(setup.device, 2 * k * (m + n)))
    ]
    a, b, out = sets[0]
    kiln.gemm(a, b, out.fill_(math.nan))
    exact = a.float() @ b.float()
    row = {"name": f"{m} x {n} x {k}", "group": group, **last_operators()}
    row |= {"error": error(out, exact), "peer_error": error(a @ b, exact), "operator": row["operators"][0]}
    if not row["error"] <= 2 * row["peer_error"]:
        return {**row, "failed": f"its error is {row['error']:.3g}, and the peer's {row['peer_error']:.3g}"}
    ours = timing.graphed(setup.device, [partial(kiln.gemm, a, b, out) for a, b, out in sets] * 2)
    peer = timing.graphed(setup.device, [partial(torch.mm, a, b, out=out) for a, b, out in sets] * 2)
    times = timing.compare(setup.device, ours, peer)
    return {**row, **times, "tflop_per_s": 2 * m * n * k / times["kiln_us"] / 1e6}


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    return (measure(setup, group, shape) for group, shapes in SHAPES.items() for shape in shapes)


def figures(rows: list[Row]) -> list[Figure]:
    ratios = {group: [row["ratio"] for row in rows if row["group"] == group] for group in SHAPES}
    means = [Figure(f"mean ratio, {group}", statistics.geometric_mean(ratios[group])) for group in SHAPES]
    return [Figure("lowest ratio, large", min(ratios["large"]), at_least=0.95), *means]


PART = Part(
    name="gemm",
    title="GEMM in bfloat16 (M x N x K), against cuBLAS",
    columns={"name": "", "kiln_us": ".1f", "peer_us": ".1f", "ratio": ".3f", "tflop_per_s": ".0f", "operator": ""},
    jobs=lambda setup: {"gemm": job},
    figures=figures,
)
