"""Measuring and validating all the contenders at one point of a sweep."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from kiln import _native
from kiln._arrays import CPU
from kiln.bench._contenders import Contender, describe
from kiln.bench._launch import Launch
from kiln.bench._results import Failure, KernelResult, RunMetrics, ValidationResult
from kiln.bench._runtimes import MIB, CPURuntime, Runtime, current_stream
from kiln.bench._specs import Arguments, Spec
from kiln.bench._validation import Evidence, ValidationError, Validator, misfits, results_of

if TYPE_CHECKING:
    from kiln._native import _Lap

_TIMING_SEED, _VALIDATION_SEED, _DECOY_SEED = range(3)
_HOLD_SECONDS = 0.01
_PROFILED_CALLS = 3


@dataclass(frozen=True)
class Work:
    """What every contender is to do."""

    function: Callable[..., object]
    specs: Sequence[Spec]
    launch: Launch
    params: dict[str, int]
    flops: int | None
    bytes: int | None  # None for the sum of the tensors' sizes


@dataclass(frozen=True)
class Settings:
    runtime: Runtime
    warmup: int
    iterations: int
    cold: bool
    metrics: bool
    validate: bool
    atol: float
    rtol: float

    @property
    def has_cuda(self) -> bool:
        return self.runtime.name == "CUDA"


@dataclass
class _Entrant:
    name: str
    kernel: object
    arguments: Arguments
    first_seconds: float
    metrics: RunMetrics
    shapes: list[tuple[int, ...]]
    fault: str | None = None  # one that its time gives away


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Point:
    def __init__(self, work: Work, settings: Settings) -> None:
        self._work, self._settings, self._runtime = work, settings, settings.runtime
        self.results: list[KernelResult] = []
        self.failures: list[Failure] = []
        self.comparisons: list[ValidationResult] = []

    def measure(self, contenders: Sequence[Contender], progress: Callable[[float], None]) -> None:
        """Validation comes last, so that it sees each contender in the state that it was timed in."""
        shared = self._arguments(_TIMING_SEED)
        entrants = []
        for contender in contenders:
            with self._reporting(contender.name):
                entrants.append(self._enter(contender, shared))
        if self._settings.validate:
            reasons = misfits({entrant.name: entrant.shapes for entrant in entrants})
            if len(reasons) == len(contenders):
                raise ValidationError(reasons[contenders[0].name])
            for name, reason in reasons.items():
                self.fail(name, ValueError(reason))
            entrants = [entrant for entrant in entrants if entrant.name not in reasons]
        finishers = self._race(entrants, progress) if entrants else []
        if self._settings.validate and finishers:
            self._validate(finishers)

    def profile(self, contender: Contender) -> str:
        """PyTorch's breakdown of a few calls."""
        call = self._bind(contender.kernel(self._work.launch, self._work.params), self._arguments(_TIMING_SEED))
        with torch.profiler.profile(acc_events=True) as profiler:
            for _ in range(_PROFILED_CALLS):
                call()
            self._runtime.synchronize()
        order = "device_time_total" if self._runtime.device == "cuda" else "cpu_time_total"
        return str(profiler.key_averages().table(sort_by=order, row_limit=20))

    def _arguments(self, seed: int) -> Arguments:
        return Arguments(self._work.specs, self._work.params, self._runtime.device, seed)

    def _bind(self, kernel: object, arguments: Arguments) -> Callable[[], object]:
        return partial(self._work.function, kernel, *arguments.positional, **arguments.keywords)

    def fail(self, name: str, error: BaseException) -> None:
        self.results = [result for result in self.results if result.kernel_id != name]
        self.failures.append(Failure(name, self._work.params, describe(error)))

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.fail(name, error)

    def _enter(self, contender: Contender, shared: Arguments) -> _Entrant:
        """Where a tensor lies changes its time, so all are timed on the same ones, unless they write to inputs."""
        own = self._arguments(_TIMING_SEED)
        self._runtime.synchronize()
        start = time.perf_counter()
        kernel = contender.kernel(self._work.launch, self._work.params)
        shapes = [tuple(result.shape) for result in results_of(own, self._bind(kernel, own)())]
        self._runtime.synchronize()
        seconds = time.perf_counter() - start
        metrics = self._metrics(kernel, own) if self._settings.metrics else RunMetrics()
        writes = own.with_role("inout") or own.changed_inputs(shared)
        return _Entrant(contender.name, kernel, own if writes else shared, seconds, metrics, shapes)

    def _metrics(self, kernel: object, arguments: Arguments) -> RunMetrics:
        collector = self._runtime.create_metrics_collector()
        collector.start()
        try:
            self._bind(kernel, arguments)()
            self._runtime.synchronize()
        finally:
            collector.stop()
        metrics = collector.result()
        if metrics.peak_memory_mb is None:
            return metrics
        return replace(metrics, peak_memory_mb=metrics.peak_memory_mb + arguments.bytes() / MIB)

    def _race(self, entrants: list[_Entrant], progress: Callable[[float], None]) -> list[_Entrant]:
        settings, runtime = self._settings, self._runtime
        own_clock = not (settings.has_cuda or isinstance(runtime, CPURuntime))
        with _no_garbage_collection():
            laps = _native.race(
                tuple(self._bind(entrant.kernel, entrant.arguments) for entrant in entrants),
                (lambda call, count: runtime.time_calls(call, [], count)) if own_clock else None,
                current_stream() if settings.has_cuda else (CPU, 0),
                settings.warmup,
                settings.iterations,
                settings.cold,
                settings.metrics,
                lambda rounds: progress(rounds / settings.iterations),
            )
        for entrant, lap in zip(entrants, laps, strict=True):
            if isinstance(lap, Exception):
                self.fail(entrant.name, lap)
            else:
                self._record(entrant, lap)
        return [entrant for entrant, lap in zip(entrants, laps, strict=True) if not isinstance(lap, Exception)]

    def _record(self, entrant: _Entrant, lap: "_Lap") -> None:
        work, arguments = self._work, entrant.arguments
        traffic = arguments.bytes() if work.bytes is None else work.bytes
        # A kernel need not read all of an input, but it must write all of an output.
        certain_traffic = arguments.bytes("output") if work.bytes is None else work.bytes
        width = min((each.itemsize for each in arguments.with_role("input") if each.is_floating_point()), default=2)
        device = current_stream()[0] if self._settings.has_cuda else CPU
        roofline, impossible = _native.roofline(device, work.flops or 0, traffic, certain_traffic, width)
        mean, peak, samples = lap["utilization"]
        busy: dict[str, Any] = {"util_mean": mean, "util_peak": peak, "util_samples": samples} if samples else {}
        result = KernelResult(
            entrant.name,
            work.params,
            [seconds * 1e3 for seconds in lap["seconds"]],
            replace(entrant.metrics, **busy),
            compile_ms=entrant.first_seconds * 1e3,
            flops=work.flops,
            bytes_per_iter=traffic,
            host_ms=lap["host_seconds"] * 1e3 or None,
            roofline_ms=roofline * 1e3 or None,
            clock_mhz=lap["hertz"] / 1e6 or None,
            dropped_samples=lap["dropped"],
            synchronizes=lap["waits"],
            idle=lap["idle"],
            strays=lap["strays"],
        )
        self.results.append(result)
        if lap["idle"]:
            entrant.fault = "it queues no work on the current stream, which is the one that is timed"
        elif lap["strays"]:
            entrant.fault = "it leaves work running on another stream, which is not timed"
        elif result.median_ms < impossible * 1e3:
            entrant.fault = "it is faster than the roofline allows: it skips work, or the FLOPs or bytes are overstated"

    def _validate(self, entrants: list[_Entrant]) -> None:
        settings = self._settings
        validator = Validator(
            self._arguments(_VALIDATION_SEED),
            self._arguments(_DECOY_SEED),
            partial(self._arguments, _DECOY_SEED),
            settings.atol,
            settings.rtol,
            self._runtime.synchronize,
            lambda: _native.hold_stream(current_stream(), _HOLD_SECONDS) if settings.has_cuda else None,
        )
        evidence: dict[str, Evidence] = {}
        for entrant in entrants:
            with self._reporting(entrant.name):
                evidence[entrant.name] = its = validator.examine(partial(self._bind, entrant.kernel))
                its.fault = its.fault or entrant.fault
        self.comparisons += validator.judge(evidence, self._work.params)
