"""The Transformer's test matrix: the budget used against eager PyTorch, and the time beside the compiled peer."""

import copy
import dataclasses
import os
import statistics
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import kiln
from bench import stack, timing
from bench.compiled import compile_peer
from bench.part import Figure, Job, Part, Row, Setup, last_operators

SEEDS = range(5)
BUDGETS = ("budget", "padded", "perturbed")


def draw(setup: Setup, case: stack.Case, seed: int, padded: bool) -> tuple[Tensor, Tensor]:
    """An input, and a mask that is all true or, if padded, a prefix of each sequence."""
    torch.manual_seed(seed)
    x = setup.normal(case.batch, case.length, case.width)
    lengths = torch.randint(1 if padded else case.length, case.length + 1, (case.batch, 1), device=setup.device)
    return x, torch.arange(case.length, device=setup.device) < lengths


def load(reference: stack.Reference, case: stack.Case) -> kiln.Transformer:
    return kiln.Transformer.from_state_dict(reference.state_dict(), heads=case.heads, causal=case.causal)


def most_budget(
    setup: Setup, case: stack.Case, model: kiln.Transformer, reference: stack.Reference, padded: bool
) -> float:
    inputs = (draw(setup, case, seed, padded) for seed in SEEDS)
    return max(stack.budget_used(model(x, valid), reference(x, valid)) for x, valid in inputs)


def job(name: str, case: stack.Case, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    device = setup.device
    if setup.rehearsal:
        case = case._replace(batch=min(case.batch, 2), length=case.length // 16, width=8 * case.heads, layers=1)
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.manual_seed(zlib.crc32(name.encode()))
    reference = stack.Reference(case).to(device)
    perturbed = copy.deepcopy(reference)
    perturbed.perturb_norms()
    x, valid = draw(setup, case, 0, padded=False)
    expected = reference(x, valid)
    peer = compile_peer(stack.peer_of(reference), [x], await_turn) if setup.compiled_peer else None
    await_turn()

    model, other = load(reference, case), load(perturbed, case)
    row: Row = {"name": name, **case._asdict(), "escalated": " ".join(model.escalated or other.escalated) or "no"}
    row["perturbed"] = max(most_budget(setup, case, other, perturbed, padded) for padded in (False, True))
    row["padded"] = most_budget(setup, case, model, reference, padded=True)
    row["budget"] = most_budget(setup, case, model, reference, padded=False)
    row |= last_operators()
    row["plan"] = row["operators"][0]
    if max(row[key] for key in BUDGETS) > 1:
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
    _, prefixes = draw(setup, case, 0, padded=True)
    row["valid_share"] = prefixes.float().mean().item()
    row["padded_us"] = timing.measure(device, timing.graphed(device, [partial(model, x, prefixes) for x in rotating]))
    row["kiln_eager_us"] = timing.measure(device, timing.eager(calls))
    row["eager_us"] = timing.measure(device, timing.eager([partial(reference, x, valid)]))
    yield {**row, "eager_ratio": row["eager_us"] / row["kiln_us"]}


def forced_job(name: str, case: stack.Case, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    """The same model and inputs on another architecture's kernels. Its peer is the one that `job` times."""
    os.environ["KILN_FORCE_ARCH"] = str(setup.force_arch)  # Kiln has not yet run in this process
    for row in job(name, case, dataclasses.replace(setup, compiled_peer=False), await_turn):
        yield {**row, "name": f"{name} as {setup.force_arch}", "forced": setup.force_arch, "twin": name}


def forced_figures(forced: list[Row], rows: list[Row]) -> list[Figure]:
    arch, peers = forced[0]["forced"], {row["name"]: row["peer_us"] for row in rows if "peer_us" in row}
    found = [Figure(f"most budget used as {arch}", max(row[key] for row in forced for key in BUDGETS), at_most=1.0)]
    if ratios := [peers[row["twin"]] / row["kiln_us"] for row in forced if row["twin"] in peers]:
        found.append(Figure(f"mean ratio to the compiled peer as {arch}", statistics.geometric_mean(ratios), 1.0))
        found.append(Figure(f"lowest ratio to the compiled peer as {arch}", min(ratios)))
    return found


def figures(target: float, all_rows: list[Row]) -> list[Figure]:
    rows, forced = ([row for row in all_rows if ("forced" in row) == kind] for kind in (False, True))

    def mean(key: str) -> float:
        return statistics.geometric_mean(row[key] for row in rows)

    found = [Figure("most budget used", max(row[key] for row in rows for key in BUDGETS), at_most=1.0)]
    if "ratio" in rows[0]:
        found.append(Figure("mean ratio to the compiled peer", mean("ratio"), at_least=target))
        found.append(Figure("lowest ratio to the compiled peer", min(row["ratio"] for row in rows), at_least=1.2))
    found.append(Figure("mean ratio to eager PyTorch", mean("eager_ratio")))
    return found + (forced_figures(forced, rows) if forced else [])


def jobs_of(setup: Setup, cases: dict[str, stack.Case]) -> dict[str, Job]:
    jobs: dict[str, Job] = {name: partial(job, name, case) for name, case in cases.items()}
    if setup.force_arch:
        jobs |= {f"{name} as {setup.force_arch}": partial(forced_job, name, case) for name, case in cases.items()}
    return jobs


def name_of(case: stack.Case) -> str:
    return f"{case.batch} x {case.length} x {case.width}{', causal' * case.causal}"


COLUMNS = {
    "name": "",
    **dict.fromkeys(BUDGETS, ".2f"),
    "kiln_us": ".1f",
    "peer_us": ".1f",
    "ratio": ".3f",
    "padded_us": ".1f",
    "kiln_eager_us": ".1f",
    "eager_us": ".0f",
    "escalated": "s",
    "plan": "",
}

PARTS = (
    Part(
        name="transformer",
        title="The Transformer stack, against torch.compile in a CUDA graph and against eager PyTorch",
        columns=COLUMNS,
        jobs=lambda setup: jobs_of(setup, {f"case {number}": stack.CASES[number] for number in setup.cases}),
        figures=partial(figures, 3.5),
    ),
    Part(
        name="transformer_shapes",
        title="Other shapes (batch x length x width), with a feed-forward width of 4 times the width",
        columns=COLUMNS,
        jobs=lambda setup: jobs_of(setup, {name_of(case): case for case in stack.SHAPES}),
        figures=partial(figures, 2.0),
    ),
)
