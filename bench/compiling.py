"""What first calls cost: in a process whose cache is empty, then in a second one that shares the cache."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import kiln
from bench import stack
from bench.part import Figure, Part, Row, Setup, last_operators
from kiln import _native


def sample_calls(setup: Setup) -> dict[str, Callable[[], object]]:
    """Their inputs are made here, and Kiln does not run until one is called."""
    size = 128 if setup.rehearsal else 4096
    matrix = setup.normal(size, size, dtype=torch.bfloat16)
    q = matrix.view(1, size, -1, 128)
    case = stack.CASES[2 if setup.rehearsal else 1]
    state, x = stack.Reference(case).to(setup.device).state_dict(), setup.normal(case.batch, case.length, case.width)
    return {
        "add": partial(kiln.add, matrix, matrix),  # this one also opens NVRTC
        "layernorm": partial(kiln.layernorm, matrix),
        "gemm": partial(kiln.gemm, matrix, matrix.T),
        "attention": partial(kiln.attention, q, q, q, causal=True),
        "transformer": lambda: kiln.Transformer.from_state_dict(state, heads=case.heads, causal=True)(x),
    }


def first_calls(setup: Setup) -> list[Row]:
    rows = []
    for name, call in sample_calls(setup).items():
        compiled, start = _native.compile_count(), time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        rows.append({"name": name, "seconds": seconds, "kernels": _native.compile_count() - compiled})
        rows[-1] |= last_operators()
    return rows


def in_new_process(setup: Setup) -> list[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(first_calls, setup).result()


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KILN_CACHE_DIR"] = cache
        os.environ["KILN_TUNE_MODE"] = "static"  # compiling is timed here, not tuning
        os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own
        for cold, warm in zip(first_calls(setup), in_new_process(setup), strict=True):
            yield {**cold, "second_seconds": warm["seconds"], "second_kernels": warm["kernels"]}


def figures(rows: list[Row]) -> list[Figure]:
    return [
        Figure("most seconds for a kernel", max(row["seconds"] / max(row["kernels"], 1) for row in rows)),
        Figure("kernels compiled by the second process", sum(row["second_kernels"] for row in rows), at_most=0),
    ]


PART = Part(
    name="compile",
    title="First calls with an empty cache, then in a second process",
    columns={
        "name": "",
        "seconds": ".2f",
        "kernels": "d",
        "second_seconds": ".3f",
        "second_kernels": "d",
        "families": "",
    },
    jobs=lambda setup: {"compile": job},
    figures=figures,
)
