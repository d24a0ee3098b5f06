"""Attention in bfloat16 against cuDNN and PyTorch's other backends: forward, backward, decoding and accuracy."""

import math
import os
import random
import statistics
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import kiln
from bench import timing
from bench.gemm import mean_and_lowest
from bench.part import Figure, Part, Row, Setup, last_operators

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
    Case(batch, 32, keys, 128, group=4) for batch, keys in ((64, 4096), (1, 32768), (8, 8192), (20, 1536), (1, 4096))
]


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


@torch.enable_grad()
def errors(case: Case, inputs: list[Tensor], grad: Tensor | None, *contenders: Attend) -> list[list[float]]:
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
        [((corner(got) - want).norm() / want.norm()).item() for got, want in zip(found, wanted, strict=True)]
        for found in (results(attend, inputs, grad) for attend in contenders)
    ]


def judged(name: object, mine: list[float], theirs: list[float]) -> Row:
    ratio = max(own / other if own == own else math.inf for own, other in zip(mine, theirs, strict=True))
    row = {"name": str(name), "error": max(mine), "error_ratio": ratio}
    return row if ratio <= 2 else {**row, "failed": f"its errors are {mine}, and the peer's {theirs}"}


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
    row = judged(case, *errors(case, sets[0], None, attend, others[best])) | last_operators()
    row |= timing.compare(setup.device, batch(attend), batches[best])
    return {**row, "peer": best, "peers": list(others), "tflop_per_s": case.flops() / row["kiln_us"] / 1e6}


@torch.enable_grad()
def backward(setup: Setup, case: Case, backend: str = "cuDNN") -> Row:
    """The calls are eager, since autograd picks their stream. Each is long, and its inputs are larger than L2."""
    case = case.sized(setup)
    inputs = [tensor.requires_grad_() for tensor in case.inputs(setup)]
    grad, peer = torch.randn_like(inputs[0]), peers(setup, case)[backend]
    default, free = ours(case, setup.device), partial(ours(case, setup.device), determinism="free")  # type: ignore[call-arg]
    mine, freed, theirs = errors(case, inputs, grad, default, free, peer)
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
        return float((out[-1] - want).norm() / want.norm())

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
    mine, *theirs = errors(case, [q * spread, k, v], torch.randn_like(q), ours(case, setup.device), *others)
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
