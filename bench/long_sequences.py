"""Case 14: sequences too long for the plain reference, beside the same computation in pieces on cuDNN and cuBLAS."""

import time
from collections.abc import Callable, Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench import stack, transformer
from bench.part import Figure, Part, Row, Setup, last_operators

CHECKED_PREFIX = 4096  # of every sequence; the last is checked whole


def seconds(setup: Setup, call: Callable[[], object]) -> float:
    wait: Callable[[], None] = (lambda: None) if setup.rehearsal else torch.cuda.synchronize
    wait()
    start = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - start


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    case = stack.Case(2, 40, 32, 2, layers=1) if setup.rehearsal else stack.LONG_CASE
    await_turn()  # it needs half of an H100's memory
    reference = stack.Reference(case).to(setup.device)
    model, peer = transformer.load(reference, case), stack.peer_of(reference)
    x = setup.normal(case.batch, case.length, case.width)
    out = model(x)
    row: Row = {"name": "case 14", **case._asdict(), **last_operators()}

    exact = stack.peer_of(reference, torch.float32)
    checked = [(x[-1:], out[-1:]), *zip(x[:, None, :CHECKED_PREFIX], out[:, None, :CHECKED_PREFIX], strict=True)]
    row["budget"] = max(stack.budget_used(found, exact(given)) for given, found in checked)
    if row["budget"] > 1:
        yield {**row, "failed": "it is outside the budget"}
        return

    def in_pieces(count: int) -> None:
        with sdpa_kernel(SDPBackend.MATH if setup.rehearsal else SDPBackend.CUDNN_ATTENTION):
            for i in range(count):
                out[i : i + 1] = peer(x[i : i + 1])

    in_pieces(1)
    row["peer_s"] = seconds(setup, lambda: in_pieces(case.batch))
    del checked
    out = out.new_empty(0)  # so that the timed call reuses its memory
    row["kiln_s"] = seconds(setup, lambda: model(x))
    yield {**row, "ratio": row["peer_s"] / row["kiln_s"]}


PART = Part(
    name="transformer_long",
    title="32 sequences of 100,000 tokens, against cuDNN and cuBLAS a sequence at a time",
    columns={"name": "", "budget": ".2f", "kiln_s": ".3f", "peer_s": ".3f", "ratio": ".3f", "families": ""},
    jobs=lambda setup: {"case 14": job},
    figures=lambda rows: [Figure("ratio", rows[0]["ratio"], at_least=1.0)],
)
