"""Whether kiln.bench can be trusted: its times beside the profiler's, and its verdicts in many processes."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.part import Figure, Job, Part, Row, Setup
from kiln.bench import Bench, CUDARuntime, ScalarSpec, TensorSpec
from kiln.bench._contenders import Loader
from kiln.bench._specs import Arguments

KERNELS = str(Path(__file__).with_suffix(".cu"))
PROCESSES = 20
BLOCKS, THREADS = 1024, 256

Case = tuple[Bench, str]  # and the kernel to give it


def _case(name: str, kernel: str, specs: list[TensorSpec | ScalarSpec], **launch: Any) -> Case:
    bench = Bench(name, specs, [], **launch)
    bench.fn(lambda function, *arguments, **keywords: function(*arguments, **keywords))
    return bench, kernel


def _own_kernel(function: str, elements: int, amount: int, blocks: int) -> Case:
    x = TensorSpec("x", shape=(elements,), dtype=torch.float32)
    y = TensorSpec("y", shape=(elements,), dtype=torch.float32, role="output")
    specs: list[TensorSpec | ScalarSpec] = [x, y, ScalarSpec("amount", amount)]
    return _case(f"{function} {amount}", f"{KERNELS}:{function}<100>", specs, grid=blocks, block=THREADS)


def chain(steps: int) -> Case:
    return _own_kernel("chain", 64 * THREADS, steps, 64)


def copy(vectors: int) -> Case:
    return _own_kernel("copy", vectors // 100 * 104 * 4, vectors, BLOCKS)


def binary(kernel: str, *shape: int) -> Case:
    a, b = (TensorSpec(name, shape=shape, dtype=torch.bfloat16) for name in "ab")
    out = TensorSpec("out", shape=shape, dtype=torch.bfloat16, role="output", keyword=True)
    return _case(f"{kernel} {'x'.join(map(str, shape))}", kernel, [a, b, out])


def eager_call(case: Case) -> Callable[[], object]:
    bench, kernel = case
    function: Any = Loader(True, False, None, {}).load_all([kernel])[0].kernel(bench.launch, {})
    arguments = Arguments(bench.inputs, {}, "cuda", 0)
    return partial(function, *arguments.positional, **arguments.keywords)


def event_pair_us(call: Callable[[], object]) -> float:
    """kernels-bench's method: a pair of events around about a millisecond of calls."""
    timed = partial(CUDARuntime().time_calls, call, [])
    calls = max(1, round(1e-3 / (timed(10) / 10)))
    return 1e6 * statistics.median(timed(calls) / calls for _ in range(30))


def profiler_us(call: Callable[[], object]) -> float:
    """Each of these calls is one kernel."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(100):
            call()
        torch.cuda.synchronize()
    return float(statistics.median(each.device_time for each in profiler.events() if each.device_type.name == "CUDA"))


def agreement(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    cases = [chain(steps) for steps in (300, 2000, 10_000, 100_000, 900_000)]
    cases += [binary("torch:add", count) for count in (1 << 19, 1 << 22, 1 << 25, 10**9)]
    cases += [binary("torch:mm", size, size) for size in (256, 1024, 2048)]
    cases += [binary("kiln:add", 1 << 20), copy(1 << 24)]
    calls = list(map(eager_call, cases))
    await_turn()
    # The profiler goes last, since it slows every launch after it.
    ours = [bench.run([kernel], collect_metrics=False).kernel_results[0] for bench, kernel in cases]
    theirs = list(map(event_pair_us, calls))
    for (bench, _), call, result, event_pair in zip(cases, calls, ours, theirs, strict=True):
        kiln_us, exact = result.median_ms * 1e3, profiler_us(call)
        row = {"name": bench.name, "kiln_us": kiln_us, "cupti_us": exact, "kernels_bench_us": event_pair}
        yield row | {"margin_used": abs(kiln_us - exact) / max(1, 0.03 * exact)}


def verdict(bench: Bench, kernel: str) -> Row:
    """The kernel is compiled and loaded twice, as two rivals would be."""
    result = bench.run([kernel, kernel, kernel.replace("<100>", "<103>")], collect_metrics=False).to_dict()
    first, same, slower = result["results"]
    row = {"name": bench.name, "kiln_us": first["median_ms"] * 1e3}
    row |= {"itself": same["verdict"]["outcome"], "itself_ratio": same["verdict"]["ratio"]}
    return row | {"longer": slower["verdict"]["outcome"], "longer_ratio": slower["verdict"]["ratio"]}


def verdicts(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    return (verdict(*case) for case in (chain(300), chain(10_000), copy(1 << 24)))


def patience(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    bench, kernel = chain(300)
    await_turn()
    start = time.perf_counter()
    result = bench.run([kernel, kernel], validate=True)
    row = {"name": "two small kernels", "seconds": time.perf_counter() - start}
    yield row if result.validation and result.validation.all_passed else row | {"failed": "validation did not pass"}


def timing_figures(rows: list[Row]) -> list[Figure]:
    return [Figure("most of the margin, 3% or 1 us, used", max(row["margin_used"] for row in rows), at_most=1)]


def verdict_figures(rows: list[Row]) -> list[Figure]:
    figures = []
    for name in dict.fromkeys(row["name"] for row in rows):
        its = [row for row in rows if row["name"] == name]
        times = [row["kiln_us"] for row in its]
        figures += [
            Figure(
                f"{name}: no difference from itself", sum(row["itself"] == "no difference" for row in its), at_least=19
            ),
            Figure(f"{name}: 3% more work found", sum(row["longer"] == "slower" for row in its), at_least=19),
            Figure(f"{name}: slowest process over fastest", max(times) / min(times)),
        ]
    return figures


def _on_gpu(jobs: dict[str, Job]) -> Callable[[Setup], dict[str, Job]]:
    return lambda setup: {} if setup.rehearsal else jobs


PARTS = (
    Part(
        name="timing",
        title="kiln.bench's times, beside the profiler's and kernels-bench's method",
        columns={"name": "", "kiln_us": ".2f", "cupti_us": ".2f", "kernels_bench_us": ".2f", "margin_used": ".2f"},
        jobs=_on_gpu({"timing": agreement}),
        figures=timing_figures,
    ),
    Part(
        name="verdicts",
        title=f"kiln.bench's verdicts in {PROCESSES} processes, on a kernel against itself and against 3% more work",
        columns={
            "name": "",
            "kiln_us": ".2f",
            "itself": "",
            "itself_ratio": ".4f",
            "longer": "",
            "longer_ratio": ".4f",
        },
        jobs=_on_gpu({f"verdicts {number}": verdicts for number in range(PROCESSES)}),
        figures=verdict_figures,
    ),
    Part(
        name="patience",
        title="kiln.bench's wall time to compile, time and validate two small kernels",
        columns={"name": "", "seconds": ".2f"},
        jobs=_on_gpu({"patience": patience}),
        figures=lambda rows: [Figure("seconds", rows[0]["seconds"], at_most=5)],
    ),
)
