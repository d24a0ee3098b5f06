"""A server's day: after warm_up(), requests of random shape from several threads."""

import contextlib
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

import kiln
from bench import stack, transformer
from bench.part import Figure, Part, Row, Setup
from kiln import _native

THREADS, REQUESTS = 4, 1000
Request = tuple[Tensor, Tensor]


def serve(setup: Setup, model: kiln.Transformer, requests: list[Request]) -> list[tuple[Tensor, float]]:
    """Each request's result, and the microseconds until it was ready."""
    stream = None if setup.rehearsal else torch.cuda.Stream()
    served = []
    with contextlib.nullcontext() if stream is None else torch.cuda.stream(stream):
        for x, valid in requests:
            start = time.perf_counter()
            out = model(x, valid)
            if stream is not None:
                stream.synchronize()
            served.append((out, (time.perf_counter() - start) * 1e6))
    return served


def memory_outside_torch(setup: Setup) -> int:
    """Results and scratch come from PyTorch's allocator, which allocated() accounts for."""
    if setup.rehearsal:
        return 0
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def allocated(setup: Setup) -> int:
    return 0 if setup.rehearsal else torch.cuda.memory_allocated()


def stored_files(cache: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in cache.rglob("*") if path.is_file()}


def measure(setup: Setup, cache: Path) -> Row:
    case = stack.Case(2, 6, 32, 2, layers=1) if setup.rehearsal else stack.Case(batch=8, length=192)
    reference = stack.Reference(case).to(setup.device)
    model = transformer.load(reference, case)
    start = time.perf_counter()
    model.warm_up(case.batch, case.length, masked=True)
    row: Row = {"name": f"up to {case.batch} x {case.length}", "warm_up_s": time.perf_counter() - start}

    draw = random.Random(0).randint
    shapes = [case._replace(batch=draw(1, case.batch), length=draw(1, case.length)) for _ in range(REQUESTS)]
    requests = [transformer.draw(setup, shape, seed, padded=True) for seed, shape in enumerate(shapes)]
    serve(setup, model, [])  # PyTorch makes its streams on first use
    compiles, files = _native.compile_count(), stored_files(cache)
    outside, inside = memory_outside_torch(setup), allocated(setup)
    with ThreadPoolExecutor(THREADS) as pool:
        shares = list(pool.map(lambda i: serve(setup, model, requests[i::THREADS]), range(THREADS)))
    row["compiled"], row["stored"] = _native.compile_count() - compiles, len(stored_files(cache) - files)
    growth = memory_outside_torch(setup) - outside

    # Every result is read only now, so one that a later call had overwritten would show.
    served = [shares[i % THREADS][i // THREADS] for i in range(REQUESTS)]
    percentiles = statistics.quantiles([taken for _, taken in served], n=100)
    results = [out.cpu() for out, _ in served]
    del served, shares
    row["growth_mib"] = (growth + allocated(setup) - inside) / 2**20
    pairs = zip(results, requests, strict=True)
    row["budget"] = max(stack.budget_used(out, reference(*request).cpu()) for out, request in pairs)
    return {**row, "p50_us": percentiles[49], "p99_us": percentiles[98]}


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KILN_CACHE_DIR"] = cache
        row = measure(setup, Path(cache))
    yield {**row, "failed": "it is outside the budget"} if row["budget"] > 1 else row


PART = Part(
    name="serving",
    title=f"{REQUESTS} requests of random shape from {THREADS} threads, by the wall clock, after a cold warm_up()",
    columns={
        "name": "",
        "warm_up_s": ".1f",
        "budget": ".2f",
        "p50_us": ".0f",
        "p99_us": ".0f",
        "compiled": "d",
        "stored": "d",
        "growth_mib": ".1f",
    },
    jobs=lambda setup: {"serving": job},
    figures=lambda rows: [
        Figure("kernels compiled and winners stored", rows[0]["compiled"] + rows[0]["stored"], at_most=0)
    ],
)
