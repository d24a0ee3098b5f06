"""Device time: CUDA graphs over rotating inputs, with the contenders taking turns."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

Call = Callable[[], object]
Result = TypeVar("Result")

MOST_SETS = 256  # inputs so small that these do not fill L2 are a tiny share of their call's time
FEWEST_ROUNDS, MOST_ROUNDS = 5, 41
MICROSECONDS_PER_COMPARISON = 4e5


@dataclass(frozen=True)
class Batch:
    """Something that makes `calls` calls."""

    run: Call
    calls: int


def set_count(device: str, input_bytes: int) -> int:
    """How many sets of inputs to rotate through, so that each has left L2 before it is read again."""
    if device == "cpu":
        return 2
    l2_bytes: int = torch.cuda.get_device_properties(device).L2_cache_size
    return min(max(math.ceil(2 * l2_bytes / input_bytes) + 1, 2), MOST_SETS)


def eager(calls: Sequence[Call]) -> Batch:
    """The calls as a program would make them, so the host's cost shows wherever the GPU has to wait for it."""

    def run() -> None:
        for call in calls:
            call()

    return Batch(run, len(calls))


def graphed(device: str, calls: Sequence[Call], stream: torch.cuda.Stream | None = None) -> Batch:
    """The calls as one CUDA graph, which keeps the host's cost out. The caller keeps their tensors alive."""
    batch = eager(calls)
    if device == "cpu":
        return batch
    stream, graph = stream or torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        calls[0]()  # libraries set up each stream on first use
    with torch.cuda.graph(graph, stream=stream):
        batch.run()
    return Batch(graph.replay, len(calls))


def _microseconds(device: str, runs: Sequence[Call]) -> list[float]:
    """Times runs back to back. An untimed one goes first, so that the host is ahead of the GPU."""
    runs[-1]()
    if device == "cpu":
        stamps = [time.perf_counter()]
        for run in runs:
            run()
            stamps.append(time.perf_counter())
        return [(stamps[i + 1] - stamps[i]) * 1e6 for i in range(len(runs))]
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(runs) + 1)]
    events[0].record()
    for run, event in zip(runs, events[1:], strict=True):
        run()
        event.record()
    torch.cuda.synchronize()
    return [events[i].elapsed_time(events[i + 1]) * 1e3 for i in range(len(runs))]


def sample(device: str, *batches: Batch) -> list[list[float]]:
    """Each batch's microseconds per call, round by round. Alternating lets a drifting clock hit all alike."""
    runs = [batch.run for batch in batches]
    warm_up = sum(_microseconds(device, runs))
    rounds = min(max(int(MICROSECONDS_PER_COMPARISON / warm_up), FEWEST_ROUNDS), MOST_ROUNDS)
    times = _microseconds(device, runs * rounds)
    return [[taken / batch.calls for taken in times[i :: len(batches)]] for i, batch in enumerate(batches)]


def measure(device: str, batch: Batch) -> float:
    return statistics.median(sample(device, batch)[0])


def compare(device: str, ours: Batch, peer: Batch) -> dict[str, float]:
    """Median times, and the median and quartiles of the pairs' ratios. Above 1, Kiln is the faster."""
    our_times, peer_times = sample(device, ours, peer)
    ratios = [theirs / mine for mine, theirs in zip(our_times, peer_times, strict=True)]
    low, ratio, high = statistics.quantiles(ratios, n=4)
    medians = {"kiln_us": statistics.median(our_times), "peer_us": statistics.median(peer_times)}
    return {**medians, "ratio": ratio, "ratio_low": low, "ratio_high": high}


def peak_bytes(device: str, call: Callable[[], Result]) -> tuple[Result, float]:
    """The call's result, and the most memory that it held beyond what was there before. The CPU keeps no such count."""
    if device == "cpu":
        return call(), math.nan
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return call(), torch.cuda.max_memory_allocated() - before
