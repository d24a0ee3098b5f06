"""The Transformer's test matrix: the budget used against eager PyTorch, and the time beside the compiled peer."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kiln
from bench import stack, timing
from bench.part import Figure, Part, Row, Setup, last_operators

SEEDS = range(5)


def draw(setup: Setup, case: stack.Case, seed: int, padded: bool) -> tuple[Tensor, Tensor]:
    """An input, and a mask that is all true or, if padded, a prefix of each sequence."""
    torch.manual_seed(seed)
    x = setup.normal(case.batch, case.length, case.width)
    lengths = torch.randint(1 if padded else case.length, case.length + 1, (case.batch, 1), device=setup.device)
    return x, torch.arange(case.length, device=setup.device) < lengths


def compile_peer(peer: torch.nn.Module, x: Tensor, await_turn: Callable[[], None]) -> Callable[[Tensor], Tensor]:
    """Compiles now, but waits to run: the first run tunes its kernels, and a shared GPU would mislead that."""

    def inductor_then_wait(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)
        await_turn()
        return compiled

    peer(x)  # loads the vendor's libraries
    compiled: Callable[[Tensor], Tensor] = torch.compile(
        peer, backend=inductor_then_wait, fullgraph=True, dynamic=False
    )
    compiled(x)
    return compiled


def job(number: int, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    case, device = stack.CASES[number], setup.device
    if setup.rehearsal:
        case = stack.Case(min(case.batch, 2), case.length // 16, 8 * case.heads, case.heads, layers=1)
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.manual_seed(1000 + number)
    reference = stack.Reference(case).to(device)
    x, valid = draw(setup, case, 0, padded=False)
    expected = reference(x, valid)
    peer = compile_peer(stack.peer_of(reference), x, await_turn) if setup.compiled_peer else None
    await_turn()

    model = kiln.Transformer.from_state_dict(reference.state_dict(), heads=case.heads, causal=True)
    row: Row = {"name": f"case {number}", **case._asdict()}
    for key, padded in (("budget_padded", True), ("budget", False)):
        inputs = (draw(setup, case, seed, padded) for seed in SEEDS)
        row[key] = max(stack.budget_used(model(x, valid), reference(x, valid)) for x, valid in inputs)
    row |= last_operators()
    if max(row["budget"], row["budget_padded"]) > 1:
        yield {**row, "failed": "it is outside the budget"}
        return

    rotating = [torch.randn_like(x) for _ in range(timing.set_count(device, x.nbytes))]
    calls = [partial(model, x, valid) for x in rotating]
    ours = timing.graphed(device, calls)
    if peer is not None:
        row["peer_budget"] = stack.budget_used(peer(x), expected)
        row |= timing.compare(device, ours, timing.graphed(device, [partial(peer, x) for x in rotating]))
    else:
        row["kiln_us"] = timing.measure(device, ours)
    row["kiln_eager_us"] = timing.measure(device, timing.eager(calls))
    row["eager_us"] = timing.measure(device, timing.eager([partial(reference, x, valid)]))
    yield {**row, "eager_ratio": row["eager_us"] / row["kiln_us"]}


def figures(rows: list[Row]) -> list[Figure]:
    def mean(key: str) -> float:
        return statistics.geometric_mean(row[key] for row in rows)

    budget = Figure("most budget used", max(max(row["budget"], row["budget_padded"]) for row in rows), at_most=1.0)
    peer = [Figure("mean ratio to the compiled peer", mean("ratio"), at_least=1.0)] if "ratio" in rows[0] else []
    return [budget, *peer, Figure("mean ratio to eager PyTorch", mean("eager_ratio"))]


PART = Part(
    name="transformer",
    title="The Transformer stack, against torch.compile in a CUDA graph and against eager PyTorch",
    columns={
        "name": "",
        "budget": ".2f",
        "budget_padded": ".2f",
        "kiln_us": ".1f",
        "peer_us": ".1f",
        "ratio": ".3f",
        "kiln_eager_us": ".1f",
        "eager_us": ".0f",
        "families": "",
    },
    jobs=lambda setup: {f"case {number}": partial(job, number) for number in setup.cases},
    figures=figures,
)
