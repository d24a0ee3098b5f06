"""Attention in bfloat16 against cuDNN and PyTorch's other backends: forward, backward, decoding and accuracy."""

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import kiln
from bench import errors, timing
from bench.attention_calls import Attend, Case, exact, ours, peers, sdpa, visible, working
from bench.part import Figure, Part, Row, Setup, last_operators, mean_and_lowest

LISTED = [Case(4, 32, 8192, 128, False), Case(4, 32, 8192, 128), Case(16, 16, 2048, 128), Case(16, 32, 2048, 64)]
BETWEEN = [Case(8, 32, 4096, 64, False), Case(32, 16, 1000, 128), Case(64, 12, 512, 64, False), Case(1, 32, 3000, 128)]
VARIANTS = [
    Case(32, 16, 1024, 128, packed=True),
    Case(4, 32, 4096, 128, group=4),
    Case(2, 32, 8192, 128, window=1024),
    Case(4, 32, 4096, 96),
    Case(4, 16, 4096, 256),
]
CACHES = [
    Case(batch, 32, keys, 128, group=4)
    for batch, keys in ((64, 4096), (1, 32768), (8, 8192), (20, 1536), (1, 4096), (12, 3072), (17, 2048), (40, 1024))
]


@torch.enable_grad()
def corner_errors(case: Case, inputs: list[Tensor], grad: Tensor | None, *contenders: Attend) -> list[list[float]]:
    """Each contender's relative errors for the last key head of the last sequence: of out, and of any gradients."""
    length = case.lengths()[-1]

    def corner(tensor: Tensor) -> Tensor:
        heads = case.group if tensor.shape[-2] == case.heads else 1
        return tensor.detach().flatten(0, -3)[-length:, -heads:].double()

    def results(attend: Attend, given: list[Tensor], upstream: Tensor | None) -> list[Tensor]:
        given = [tensor.detach().requires_grad_(upstream is not None) for tensor in given]
        out = attend(*given)
        return [out] if upstream is None else [out, *torch.autograd.grad(out, given, upstream)]

    reference = partial(exact, seen=visible(case, str(inputs[0].device), length))
    wanted = results(reference, [*map(corner, inputs)], None if grad is None else corner(grad))
    return [
        [errors.in_norm(corner(got), want) for got, want in zip(found, wanted, strict=True)]
        for found in (results(attend, inputs, grad) for attend in contenders)
    ]


def judged(name: object, mine: list[float], theirs: list[float]) -> Row:
    ratio = errors.worst(own / other for own, other in zip(mine, theirs, strict=True))
    row = {"name": str(name), "error": errors.worst(mine), "error_ratio": ratio}
    return (
        row if ratio <= errors.MOST_OVER_PEER else {**row, "failed": f"its errors are {mine}, and the peer's {theirs}"}
    )


def batch_of(setup: Setup, attend: Callable[..., Tensor], sets: list[list[Tensor]]) -> timing.Batch:
    return timing.graphed(setup.device, [partial(attend, *given) for given in sets])


def forward(setup: Setup, case: Case, against_all: bool = False, backend: str = "cuDNN") -> Row:
    case = case.sized(setup)
    count = timing.set_count(setup.device, 6 * case.batch * case.length * case.heads * case.width)
    sets, attend = [case.inputs(setup) for _ in range(count)], ours(case, setup.device)
    others = working(peers(setup, case), sets[0]) if against_all else {backend: peers(setup, case)[backend]}

    def batch(contender: Attend) -> timing.Batch:
        """Not every backend can be captured in a graph. Those cases are long enough to keep the host ahead."""
        if against_all:
            return timing.eager([partial(contender, *given) for given in sets] * 2)
        return batch_of(setup, contender, sets)

    batches = {name: batch(other) for name, other in others.items()}
    best = min(batches, key=lambda name: timing.measure(setup.device, batches[name]) if len(batches) > 1 else 0)
    row = judged(case, *corner_errors(case, sets[0], None, attend, others[best])) | last_operators()
    row |= timing.compare(setup.device, batch(attend), batches[best])
    return {**row, "peer": best, "peers": list(others), "tflop_per_s": case.flops() / row["kiln_us"] / 1e6}


@torch.enable_grad()
def backward(setup: Setup, case: Case, backend: str = "cuDNN") -> Row:
    """The calls are eager, since autograd picks their stream. Each is long, and its inputs are larger than L2."""
    case = case.sized(setup)
    inputs = [tensor.requires_grad_() for tensor in case.inputs(setup)]
    grad, peer = torch.randn_like(inputs[0]), peers(setup, case)[backend]
    default, free = ours(case, setup.device), partial(ours(case, setup.device), determinism="free")  # type: ignore[call-arg]
    mine, freed, theirs = corner_errors(case, inputs, grad, default, free, peer)
    row = judged(case, [*mine, *freed], theirs * 2)
    batches = [
        timing.eager([partial(torch.autograd.grad, attend(*inputs), inputs, grad, retain_graph=True)])
        for attend in (default, free, peer)
    ]
    row |= timing.compare(setup.device, batches[0], batches[2])
    row["free_ratio"] = timing.compare(setup.device, batches[1], batches[2])["ratio"]
    return {**row, "tflop_per_s": 2.5 * case.flops() / row["kiln_us"] / 1e6}


def decode(setup: Setup, case: Case, backend: str = "cuDNN") -> Row:
    case = replace(case.sized(setup), length=256) if setup.rehearsal else case
    size = 4 * case.batch * case.length * case.heads // case.group * case.width
    sets = [case.inputs(setup) for _ in range(timing.set_count(setup.device, size))]
    sets = [[q[:, -1:].clone(), k, v] for q, k, v in sets] * 4
    lengths = torch.full((case.batch,), case.length, dtype=torch.int32, device=setup.device)
    attend, peer = partial(kiln.attention_decode, cache_lengths=lengths), sdpa(setup, backend, False)
    last_q, last_k, last_v = (tensor[-1].double() for tensor in sets[0])
    want = exact(last_q, last_k, last_v, torch.tensor(True, device=setup.device))

    def error(out: Tensor) -> float:
        return errors.in_norm(out[-1], want)

    mine, contiguous = [error(attend(*sets[0]))], batch_of(setup, attend, sets)
    row = last_operators() | timing.compare(setup.device, contiguous, batch_of(setup, peer, sets))
    for page in (16, 256):
        order = torch.randperm(case.batch * case.length // page, device=setup.device)
        paged = partial(attend, page_table=order.argsort().int().view(case.batch, -1))
        pages = [[q, *(x.view(-1, page, *x.shape[2:])[order] for x in kv)] for q, *kv in sets[: len(sets) // 4]] * 4
        mine.append(error(paged(*pages[0])))
        row[f"pages_of_{page}"] = timing.compare(setup.device, contiguous, batch_of(setup, paged, pages))["ratio"]
    name = f"{case.batch} x {case.length} keys, {case.heads} heads on {case.heads // case.group}, {case.width}"
    return {**row, **judged(name, mine, [error(peer(*sets[0]))] * 3), "gb_per_s": size / row["kiln_us"] / 1e3}


def accuracy(setup: Setup, case: Case, dtype: torch.dtype, spread: float) -> Row:
    """Scores have a standard deviation of `spread`. The peer is whichever backend is the more accurate."""
    case = case.sized(setup)
    q, k, v = case.inputs(setup, dtype)
    others = [sdpa(setup, name, case.causal) for name in ("cuDNN", "flash")]
    mine, *theirs = corner_errors(case, [q * spread, k, v], torch.randn_like(q), ours(case, setup.device), *others)
    return judged(f"{case}, {dtype}, spread {spread}", mine, [*map(min, *theirs)])


def on_mma_sync(setup: Setup, measure: Callable[..., Row], case: Case) -> Row:
    """Hopper stands in for an A100. The job has a process to itself, so Kiln first runs after this."""
    if not setup.rehearsal and torch.cuda.get_device_capability() == (9, 0):
        os.environ["KILN_FORCE_ARCH"] = "sm_80"
    return {**measure(setup, case, backend="flash"), "pass": measure.__name__}


def mma_sync_figures(rows: list[Row]) -> list[Figure]:
    def ratios(kind: str, key: str = "ratio") -> list[float]:
        return [row[key] for row in rows if row["pass"] == kind]

    return [
        Figure("mean ratio, forward", statistics.geometric_mean(ratios("forward"))),
        Figure("lowest ratio, forward", min(ratios("forward")), at_least=0.9),
        Figure("mean ratio, backward", statistics.geometric_mean(ratios("backward"))),
        Figure("mean ratio, backward, free", statistics.geometric_mean(ratios("backward", "free_ratio"))),
        Figure("mean ratio, decode", statistics.geometric_mean(ratios("decode"))),
    ]


def part(
    name: str,
    title: str,
    columns: dict[str, str],
    rows: list[Callable[[Setup], Row]],
    figures: Callable[[list[Row]], list[Figure]],
) -> Part:
    return Part(name, title, {"name": "", **columns}, lambda setup: {name: partial(job, rows)}, figures)


def job(rows: list[Callable[[Setup], Row]], setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    for measure in rows:
        row = measure(setup)
        yield {**row, "operator": row.get("operators", [""])[0]}


def column(rows: list[Row], key: str) -> list[float]:
    return [row[key] for row in rows]


TIMES = {"kiln_us": ".1f", "peer_us": ".1f", "ratio": ".3f"}
PARTS = (
    part(
        "attention",
        "Attention (B, H, S, D), against cuDNN",
        {**TIMES, "tflop_per_s": ".0f", "error_ratio": ".2f", "operator": ""},
        [partial(forward, case=case) for case in LISTED + BETWEEN],
        lambda rows: mean_and_lowest(column(rows, "ratio"), 1.0, 0.93),
    ),
    part(
        "attention_variants",
        "Other kinds of attention, against PyTorch's fastest backend for each",
        {**TIMES, "peer": "", "tflop_per_s": ".0f", "error_ratio": ".2f", "operator": ""},
        [partial(forward, case=case, against_all=True) for case in VARIANTS],
        lambda rows: [Figure("lowest ratio", min(column(rows, "ratio")), at_least=0.9)],
    ),
    part(
        "attention_backward",
        "Attention's backward pass, repeatable and free, against cuDNN",
        {**TIMES, "free_ratio": ".3f", "tflop_per_s": ".0f", "error_ratio": ".2f"},
        [partial(backward, case=case) for case in [*LISTED, *BETWEEN[:2], VARIANTS[1]]],
        lambda rows: [
            *mean_and_lowest(column(rows, "ratio"), 0.85, 0.75),
            Figure("mean ratio, free", statistics.geometric_mean(column(rows, "free_ratio")), at_least=0.95),
        ],
    ),
    part(
        "attention_decode",
        "Decoding one query, against cuDNN; and the time with a paged cache over that with a contiguous one",
        {**TIMES, "gb_per_s": ".0f", "pages_of_16": ".3f", "pages_of_256": ".3f", "error_ratio": ".2f", "operator": ""},
        [partial(decode, case=case) for case in CACHES],
        lambda rows: [
            Figure("lowest ratio", min(column(rows, "ratio")), at_least=0.95),
            Figure("most for paging", max(column(rows, "pages_of_16") + column(rows, "pages_of_256")), at_most=1.05),
        ],
    ),
    part(
        "attention_sm80",
        "Attention on mma.sync, against PyTorch's FlashAttention-2 backend, whose backward pass does not repeat",
        {"pass": "", **TIMES, "free_ratio": ".3f", "pages_of_16": ".3f", "error_ratio": ".2f", "operator": ""},
        [
            partial(on_mma_sync, measure=measure, case=case)
            for measure, cases in ((forward, LISTED + BETWEEN), (backward, LISTED), (decode, CACHES[:3]))
            for case in cases
        ],
        mma_sync_figures,
    ),
    part(
        "attention_accuracy",
        "The error of attention and its gradients against float64, over that of PyTorch's more accurate backend",
        {"error": ".2e", "error_ratio": ".2f"},
        [
            partial(accuracy, case=Case(1, 2, 2000, 128, group=2), dtype=dtype, spread=spread)
            for dtype in (torch.bfloat16, torch.float16)
            for spread in (1, 8, 64)
        ],
        lambda rows: [Figure("largest ratio", max(column(rows, "error_ratio")), at_most=2)],
    ),
)
