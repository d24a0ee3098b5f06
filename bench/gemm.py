"""GEMM against cuBLAS: in bfloat16, forward and backward, and in float8, TF32 and float32."""

import math
import os
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

import kiln
from bench import errors, timing
from bench.part import Figure, Part, Row, Setup, last_operators, mean_and_lowest

Shape = tuple[int, int, int]  # M, N, K
Product = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]  # a, b, out

SHAPES: dict[str, list[Shape]] = {
    "large": [(8192, 8192, 8192), (4096, 4096, 4096), (8192, 6144, 4096), (8192, 28672, 4096), (8192, 4096, 14336)],
    "middle": [(2048, 2048, 2048), (1024, 1024, 1024), (8192, 2304, 768)],
    "few rows": [(256, 4096, 4096), (16, 4096, 4096), (16, 28672, 4096), (1, 4096, 14336)],
    "awkward": [(1000, 1000, 1000)],
    "odd vocabulary": [(8192, 50257, 768)],
}
LAYERS: list[Shape] = [
    (4096, 4096, 4096),
    (8192, 6144, 4096),
    (8192, 4096, 14336),
    (2048, 2048, 2048),
    (8192, 2304, 768),
]
FORCED = {"sm_80": "gemm_sm80", "sm_86": "gemm_sm80", "sm_120": "gemm_sm120"}  # and the family that each must get
COLUMNS = {
    "name": "",
    "group": "",
    "kiln_us": ".1f",
    "peer_us": ".1f",
    "ratio": ".3f",
    "tflop_per_s": ".0f",
    "operator": "",
}


@dataclass(frozen=True)
class Case:
    group: str
    shape: Shape
    dense: str = "KK"  # the dimension that a is dense along, and then b
    kind: str = "bfloat16"


def drawn_cases(count: int = 24, seed: int = 6) -> list[Case]:
    """The projections of models of usual widths, for 1 to 16384 tokens, evenly spread on a logarithmic scale."""
    draw = random.Random(seed)
    cases = []
    for i in range(count):
        width = draw.choice((768, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 7168))
        hidden = round(width * draw.choice((8 / 3, 3.5, 4)) / 256) * 256
        n, k = draw.choice(((width, width), (3 * width, width), (hidden, width), (width, hidden)))
        cases.append(Case("drawn", (round(2 ** (14 * (i + draw.random()) / count)), n, k)))
    return cases


def contenders(setup: Setup, kind: str) -> tuple[Product, Product]:
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    if kind == "float8_e4m3fn":
        one = torch.ones((), device=setup.device)
        return (
            lambda a, b, out: kiln.gemm(a, b, out, scale_a=one, scale_b=one),
            lambda a, b, out: torch._scaled_mm(a, b, one, one, out_dtype=out.dtype, out=out),
        )
    return partial(kiln.gemm, precision="tf32" if kind == "tf32" else None), lambda a, b, out: torch.mm(a, b, out=out)


def measure(setup: Setup, case: Case) -> Row:
    m, n, k = (math.isqrt(size) for size in case.shape) if setup.rehearsal else case.shape
    dtype = torch.float32 if case.kind == "tf32" else getattr(torch, case.kind)
    wide = torch.bfloat16 if dtype.itemsize == 1 else dtype

    def operand(rows: int, dense: str) -> torch.Tensor:
        """With K last."""
        shape = (rows, k) if dense == "K" else (k, rows)
        stored = setup.normal(*shape, dtype=wide).to(dtype)
        return stored if dense == "K" else stored.T

    count = timing.set_count(setup.device, dtype.itemsize * k * (m + n))
    sets = [
        (operand(m, case.dense[0]), operand(n, case.dense[1]).T, setup.normal(m, n, dtype=wide)) for _ in range(count)
    ]
    products = contenders(setup, case.kind)
    a, b, out = sets[0]
    rows = slice(None, None, max(m // 512, 1))
    exact = a.to(wide)[rows].double() @ b.double()

    def error(product: Product) -> float:
        product(a, b, out.fill_(math.nan))
        return errors.worst_element(out[rows], exact) if out.isfinite().all() else math.nan

    row = {"name": f"{m} x {n} x {k}", "group": case.group, **errors.judge(*map(error, products)), **last_operators()}
    row["operator"] = row["operators"][0]
    if "failed" in row:
        return row
    ours, peer = (
        timing.graphed(setup.device, [partial(product, *given) for given in sets] * 2) for product in products
    )
    times = timing.compare(setup.device, ours, peer)
    return {**row, **times, "tflop_per_s": 2 * m * n * k / times["kiln_us"] / 1e6}


def part(name: str, title: str, cases: list[Case], figures: Callable[[list[Row]], list[Figure]]) -> Part:
    return Part(name, title, COLUMNS, lambda setup: {name: partial(job, cases)}, figures)


def job(cases: list[Case], setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    return (measure(setup, case) for case in cases)


def forced_job(arch: str, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    os.environ["KILN_FORCE_ARCH"] = arch  # the job has a process to itself, in which Kiln has not yet run
    for row in job([Case(arch, shape) for shape in SHAPES["large"]], setup, await_turn):
        expected = setup.rehearsal or row["families"] == FORCED[arch]
        yield row if expected else {**row, "failed": f"it ran on {row['families']}"}


def ratios(rows: list[Row], *groups: str) -> list[float]:
    return [row["ratio"] for row in rows if row["group"] in groups]


def listed_figures(rows: list[Row]) -> list[Figure]:
    usual = ("large", "middle", "few rows")
    return [
        *mean_and_lowest(ratios(rows, *usual), 1.0, 0.92),
        *(Figure(f"mean ratio, {group}", statistics.geometric_mean(ratios(rows, group))) for group in usual),
        Figure("ratio, odd vocabulary", min(ratios(rows, "odd vocabulary")), at_least=3),
    ]


PARTS = (
    part(
        "gemm",
        "GEMM in bfloat16 (M x N x K), against cuBLAS",
        [Case(group, shape) for group, shapes in SHAPES.items() for shape in shapes],
        listed_figures,
    ),
    part(
        "gemm_drawn",
        "GEMM in bfloat16 on shapes drawn at random, against cuBLAS",
        drawn_cases(),
        lambda rows: mean_and_lowest(ratios(rows, "drawn"), 0.97, 0.88),
    ),
    part(
        "gemm_backward",
        "The two products of a backward pass in bfloat16, against cuBLAS",
        [Case("input", (m, k, n), "KN") for m, n, k in LAYERS]
        + [Case("weight", (n, k, m), "MN") for m, n, k in LAYERS],
        lambda rows: [Figure("mean ratio", statistics.geometric_mean(ratios(rows, "input", "weight")), at_least=0.97)],
    ),
    part(
        "gemm_formats",
        "GEMM in float8 against torch._scaled_mm, and in TF32 and float32 against cuBLAS",
        [
            Case(kind, (side, side, side), kind=kind)
            for kind, side in (("float8_e4m3fn", 8192), ("tf32", 4096), ("float32", 4096))
        ],
        lambda rows: [Figure("ratio, float8", rows[0]["ratio"], at_least=0.95)],
    ),
    Part(
        "gemm_forced",
        "GEMM in bfloat16 with the kernels of other GPUs, against cuBLAS with this GPU's own",
        COLUMNS,
        lambda setup: {arch: partial(forced_job, arch) for arch in FORCED},
        lambda rows: [Figure(f"lowest ratio, {arch}", min(ratios(rows, arch)), at_least=0.55) for arch in FORCED],
    ),
)
