"""The tuner: how near the cost model's choice is to the best, what a cold sweep takes, and what a warm call adds."""

import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import kiln
from bench.compiling import sample_calls
from bench.gemm import drawn_cases
from bench.part import Figure, Part, Row, Setup, last_operators
from kiln import _native

COMMAND = Path(kiln.__file__).with_name("kiln")
LAUNCH_TIMER = Path(kiln.__file__).parents[2] / "bench_launch"  # built with the tests
HELD_OUT_SEED = 4060  # no cost model may be fitted to these shapes
SMALL_CALLS = ("add N=1024", "layernorm M=8 N=1024", "gemm M=16 N=256 K=256", "attention B=1 S=64 H=1 D=64")


def json_lines(*command: object, **environment: str) -> Iterator[Row]:
    arguments = [str(word) for word in command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        yield from map(json.loads, process.stdout or ())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)


def cost_model(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    shapes = [case.shape for case in drawn_cases(60, HELD_OUT_SEED)]
    if setup.rehearsal:
        shapes = [(math.isqrt(m), math.isqrt(n), math.isqrt(k)) for m, n, k in shapes[:3]]
    only = ("--device", "cpu") if setup.rehearsal else ("--operator", "sm90")
    await_turn()
    with tempfile.NamedTemporaryFile("w") as calls:
        print(*(f"gemm M={m} N={n} K={k}" for m, n, k in shapes), sep="\n", file=calls, flush=True)
        for report in json_lines(COMMAND, "bench", "--file", calls.name, "--all", "--time", 3, "--json", *only):
            chosen = report["results"][0]  # they come in the cost model's order
            best = min(report["results"], key=lambda result: result["microseconds"])
            yield {
                "name": " x ".join(str(report["sizes"][size]) for size in "MNK"),
                "static_us": chosen["microseconds"],
                "best_us": best["microseconds"],
                "ratio": chosen["microseconds"] / best["microseconds"],
                "best_rank": report["results"].index(best) + 1,
                "static": chosen["operator"],
                "best": best["operator"],
            }


def cold_calls(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    calls = sample_calls(setup)
    await_turn()
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"KILN_CACHE_DIR": cache, "KILN_TUNE_MODE": "tuned", "CUDA_CACHE_DISABLE": "1"}
        for name in ("gemm", "transformer"):
            kernels, sweeps, start = _native.compile_count(), _native.sweep_count(), time.perf_counter()
            calls[name]()
            row = {"name": name, "seconds": time.perf_counter() - start} | last_operators()
            yield row | {"kernels": _native.compile_count() - kernels, "sweeps": _native.sweep_count() - sweeps}


def warm_calls(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    for row in () if setup.rehearsal else json_lines(LAUNCH_TIMER, *SMALL_CALLS, KILN_TUNE_MODE="static"):
        yield row | {"added_us": row["kiln_us"] - row["bare_us"]}


def cost_model_figures(rows: list[Row]) -> list[Figure]:
    return [
        Figure("share within 5% of the best", statistics.mean(row["ratio"] <= 1.05 for row in rows), at_least=0.8),
        Figure("mean ratio", statistics.geometric_mean(row["ratio"] for row in rows)),
    ]


PARTS = (
    Part(
        "tuning",
        "STATIC against the best candidate, on GEMM shapes (M x N x K) that the cost model was not fitted to",
        {"name": "", "static_us": ".1f", "best_us": ".1f", "ratio": ".3f", "best_rank": "d"},
        lambda setup: {"tuning": cost_model},
        cost_model_figures,
    ),
    Part(
        "tuning_cold",
        "First calls under TUNED, with an empty cache",
        {"name": "", "seconds": ".2f", "sweeps": "d", "kernels": "d", "families": ""},
        lambda setup: {"tuning_cold": cold_calls},
        lambda rows: [Figure("seconds for a GEMM", rows[0]["seconds"], at_most=5)],
    ),
    Part(
        "tuning_warm",
        "A warm kiln_run() from C, beside the same launch made directly",
        {"name": "", "kiln_us": ".2f", "new_shape_us": ".2f", "bare_us": ".2f", "added_us": ".2f"},
        lambda setup: {"tuning_warm": warm_calls},
        lambda rows: [
            Figure("most microseconds added", max(row["added_us"] for row in rows), at_most=1.5),
            Figure("the same, for shapes not seen lately", max(row["new_shape_us"] - row["bare_us"] for row in rows)),
        ],
    ),
)
