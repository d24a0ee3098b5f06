"""Norms, softmax, cross entropy, rotary and activations: as a share of the memory's speed, and beside torch.compile."""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kiln
from bench import add, errors, timing
from bench.compiled import enable_training
from bench.part import Figure, Job, Part, Row, Setup, last_operators
from bench.row_calls import OPERATIONS

Function = Callable[..., Tensor]

REDUCTIONS = ("rmsnorm", "layernorm", "softmax", "cross_entropy")
WIDTHS = (1024, 4096, 32768, 131072, 262144)
WIDEST_NORM_BACKWARD = 32768
LARGE_BYTES = 256 << 20
JOBS = 15  # each compiles its share of the peers
TOLERANCE = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float32: 1e-5}

# Compiling the peer and tuning it takes seconds a shape, so by default it runs on these alone.
COMPARED = {("bfloat16", 4096), ("float32", 1024), ("bfloat16", 131072)}
AWKWARD_WIDTHS = (768, 3584, 50257)
OTHER_WIDTHS = (1023, 5001, 20000, 50257, 1 << 20)  # between the listed ones and beyond, with no peer
FEW_ROWS = {"norm": ((1, 4096), (16, 3584), (64, 768)), "logits": ((1, 50257), (16, 4096), (64, 50257))}


class Case(NamedTuple):
    operation: str
    dtype: str
    rows: int
    width: int
    group: str

    @property
    def name(self) -> str:
        return f"{self.operation} {self.dtype} {self.rows} x {self.width}"

    @property
    def passes(self) -> tuple[str, ...]:
        widest = max(WIDTHS) if self.group == "other" else WIDEST_NORM_BACKWARD
        too_wide = "norm" in self.operation and self.width > widest
        return ("forward",) if too_wide else ("forward", "backward")

    def compared(self, setup: Setup) -> bool:
        usual = self.group != "listed" or (self.dtype, self.width) in COMPARED
        return setup.compiled_peer and self.group != "other" and (usual or setup.every_peer)


def all_cases() -> Iterator[Case]:
    def large(operation: str, dtype: str, width: int, group: str) -> Case:
        return Case(operation, dtype, math.ceil(LARGE_BYTES / getattr(torch, dtype).itemsize / width), width, group)

    for operation in OPERATIONS:
        if operation not in REDUCTIONS:
            yield large(operation, "bfloat16", 4096, "elementwise")
            continue
        yield from (large(operation, dtype, width, "listed") for dtype in ("bfloat16", "float32") for width in WIDTHS)
        yield from (large(operation, "bfloat16", width, "awkward") for width in AWKWARD_WIDTHS)
        if "norm" in operation:
            yield from (large(operation, "float16", width, "other") for width in OTHER_WIDTHS)
        shapes = FEW_ROWS["norm" if "norm" in operation else "logits"]
        yield from (Case(operation, "bfloat16", *shape, "few rows") for shape in shapes)


def draw(setup: Setup, case: Case) -> list[Tensor]:
    shape = (min(case.rows, 4), 2 * math.isqrt(case.width)) if setup.rehearsal else (case.rows, case.width)
    x = setup.normal(*shape, dtype=getattr(torch, case.dtype)).requires_grad_()
    return [x, *OPERATIONS[case.operation].operands(setup, x)]


def gradients(out: Tensor, inputs: list[Tensor], upstream: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(out, [x for x in inputs if x.requires_grad], upstream, retain_graph=True)


def prepare(setup: Setup, case: Case, my_turn: list[bool]) -> Function | None:
    """Compiles the kernels of both contenders. Each tunes them later, when it has the GPU to itself."""

    def inductor_for_later(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples)
        return lambda *inputs: (compiled if my_turn else graph)(*inputs)

    operation, inputs = OPERATIONS[case.operation], draw(setup, case)
    with kiln.options(rtol=1):  # winners are kept by tolerance, so no real call meets those of a shared GPU
        out = operation.ours(*inputs)
        if "backward" in case.passes:
            gradients(out, inputs, torch.empty_like(out))
    if not case.compared(setup):
        return None
    peer = torch.compile(operation.theirs, backend=inductor_for_later, fullgraph=True, dynamic=False)
    with torch.set_grad_enabled(case.passes[-1] == "backward"):
        peer(*inputs)
    return peer


def check(case: Case, inputs: list[Tensor]) -> dict[str, Row]:
    """For each pass, what Kiln ran and the largest relative error, in norm, of its results."""
    operation = OPERATIONS[case.operation]
    wide = [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    exact, out = operation.theirs(*wide), operation.ours(*inputs)
    found = {"forward": {"error": errors.in_norm(out, exact), **last_operators()}}
    if "backward" in case.passes:
        upstream = torch.randn_like(out)
        error = errors.worst_in_norm(gradients(out, inputs, upstream), gradients(exact, wide, upstream.double()))
        found["backward"] = {"error": error, **last_operators()}
    return found


def measure(setup: Setup, case: Case, peer: Function | None, ceiling: float, stream: Any) -> Iterator[Row]:
    operation, first = OPERATIONS[case.operation], draw(setup, case)
    sets = [first, *(draw(setup, case) for _ in range(timing.set_count(setup.device, first[0].nbytes) - 1))]

    def calls(function: Function, which: str) -> list[timing.Call]:
        if which == "forward":
            return [partial(function, *inputs) for inputs in sets]
        outs = [function(*inputs) for inputs in sets]
        return [partial(gradients, out, inputs, torch.randn_like(out)) for out, inputs in zip(outs, sets, strict=True)]

    for which, checked in check(case, first).items():
        row = {"name": case.name, **case._asdict(), "pass": which, **checked, "operator": checked["operators"][0]}
        if not row["error"] <= TOLERANCE[first[0].dtype]:
            yield {**row, "failed": f"its relative error is {row['error']:.3g}"}
            continue
        with torch.set_grad_enabled(case.passes[-1] == "backward"):  # so both keep what a backward pass needs
            contenders = [calls(function, which) for function in (operation.ours, peer) if function]
            ours, *theirs = (timing.graphed(setup.device, each * max(4 // len(each), 1), stream) for each in contenders)
        row |= timing.compare(setup.device, ours, *theirs) if peer else {"kiln_us": timing.measure(setup.device, ours)}
        if case.group != "few rows":
            moved = first[0].nbytes * (operation.forward_passes if which == "forward" else operation.backward_passes)
            row |= {"ceiling_gb_per_s": ceiling, "share": moved / row["kiln_us"] / 1e3 / ceiling}
        yield row


def measure_ceiling(setup: Setup) -> float:
    """In GB/s."""
    a, b, out = (setup.normal(1000 if setup.rehearsal else add.ELEMENTS) for _ in range(3))
    batch = timing.graphed(setup.device, [partial(torch.add, a, b, out=out)] * 2)
    return 3 * a.nbytes / timing.measure(setup.device, batch) / 1e3


def job(cases: list[Case], setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    enable_training()
    torch.autograd.set_multithreading_enabled(False)  # the latest operator is kept for each thread
    torch._dynamo.config.recompile_limit = len(cases)
    torch._functorch.config.donated_buffer = False  # a backward pass is repeated
    stream = None if setup.rehearsal else torch.cuda.Stream()  # a backward pass is captured on its forward's stream
    my_turn: list[bool] = []
    with nullcontext() if stream is None else torch.cuda.stream(stream):
        peers = []
        for case in cases:
            peers.append(prepare(setup, case, my_turn))
            torch.cuda.empty_cache()
        await_turn()
        my_turn.append(True)
        ceiling = measure_ceiling(setup)
        for case, peer in zip(cases, peers, strict=True):
            yield from measure(setup, case, peer, ceiling, stream)


def jobs(setup: Setup) -> dict[str, Job]:
    """Neighbouring cases share a job, and each job has about as much to compile."""
    cases = [case for case in all_cases() if any(text in case.name for text in setup.match)]
    costs = [4 if case.compared(setup) else 1 for case in cases]
    count, shares = 1 if setup.rehearsal else JOBS, dict[int, list[Case]]()
    for at, case in enumerate(cases):
        shares.setdefault(sum(costs[:at]) * count // sum(costs), []).append(case)
    return {f"from {share[0].name}": partial(job, share) for share in shares.values()}


def figures(rows: list[Row]) -> list[Figure]:
    found = []
    for which, mean, lowest in (("forward", 0.92, 0.82), ("backward", 0.85, 0.70)):
        if shares := [row["share"] for row in rows if (row["group"], row["pass"]) == ("listed", which)]:
            found.append(Figure(f"mean share, {which}", statistics.geometric_mean(shares), at_least=mean))
            found.append(Figure(f"lowest share, {which}", min(shares), at_least=lowest))
    if compared := [row for row in rows if "ratio" in row]:
        behind = sum(row["kiln_us"] - row["peer_us"] > max(0.05 * row["peer_us"], 0.5) for row in compared)
        found.append(Figure("mean ratio", statistics.geometric_mean(row["ratio"] for row in compared)))
        found.append(Figure("calls behind the peer by both 5% and 0.5 us", behind, at_most=0))
    return found


PART = Part(
    name="rows",
    title="Row operations, as a share of a float32 add's bandwidth and against torch.compile",
    columns={
        "operation": "",
        "dtype": ">8",
        "rows": "d",
        "width": "d",
        "pass": ">8",
        "kiln_us": ".1f",
        "share": ".3f",
        "peer_us": ".1f",
        "ratio": ".3f",
        "operator": "",
    },
    jobs=jobs,
    figures=figures,
)
