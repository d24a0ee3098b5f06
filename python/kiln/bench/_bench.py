"""A benchmark: arguments, a function that calls a kernel with them, and the values to sweep over."""

import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from kiln.bench._contenders import Contender, Loader, describe
from kiln.bench._expressions import Params, evaluate, names_in, whole
from kiln.bench._launch import Extent, Launch
from kiln.bench._point import Point, Settings, Work
from kiln.bench._progress import Progress
from kiln.bench._results import BenchResult, ValidationReport
from kiln.bench._runtimes import Runtime, detect_runtime
from kiln.bench._specs import ScalarSpec, Spec, TensorSpec

MAX_RESULTS, MAX_PARAMS, MAX_ITERATIONS = 10_000, 16, 100_000

Amount = int | str | Callable[[dict[str, int]], int] | None
Function = TypeVar("Function", bound=Callable[..., object])


def _amount(amount: Amount, params: Params, what: str) -> int | None:
    value = amount(dict(params)) if callable(amount) else evaluate(amount, params)
    if isinstance(value, float) and math.isfinite(value):
        value = round(value)
    return None if value is None else whole(value, what)


def _as_output(spec: Spec) -> Spec:
    return replace(spec, role="output") if isinstance(spec, TensorSpec) and spec.role == "input" else spec


class Bench:
    """`flops` and `bytes_per_iter` are numbers, expressions, or functions of a dict of the params.

    `grid`, `block`, `shared` and `defines` launch .cu and Triton kernels. Their strings are expressions too.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        params: Mapping[str, Sequence[int]] | None = None,
        flops: Amount = None,
        bytes_per_iter: Amount = None,
        *,
        grid: Extent = None,
        block: Extent = None,
        shared: int | str = 0,
        defines: Mapping[str, object] | None = None,
    ) -> None:
        self.name, self.inputs, self.outputs = name, list(inputs), list(outputs)
        self.params = {key: list(values) for key, values in (params or {}).items()}
        self.flops, self.bytes_per_iter = flops, bytes_per_iter
        self.launch = Launch(grid, block, shared, defines or {})
        self._fn: Callable[..., object] | None = None
        self._moved: Mapping[str, str] = {}  # in a remote job, where the local paths of kernels now are
        self._check()

    def _check(self) -> None:
        names = [spec.name for spec in self.inputs + self.outputs]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"duplicate argument name {name!r}")
        used = self.launch.names(self.params).union(*(spec.symbolic_dims for spec in self.inputs + self.outputs))
        if missing := (used | names_in(self.flops) | names_in(self.bytes_per_iter)) - self.params.keys():
            raise ValueError(f"{', '.join(sorted(missing))}: used, but not provided in params or by --sweep")
        if unused := self.params.keys() - used:
            raise ValueError(f"{', '.join(sorted(unused))}: swept, but not used by any argument, launch or define")
        if len(self.params) > MAX_PARAMS:
            raise ValueError(f"at most {MAX_PARAMS} names can be swept")
        for name, values in self.params.items():
            if not values or not all(type(value) in (int, float) and abs(value) < 2**63 for value in values):
                raise ValueError(f"{name} must be swept over one or more numbers, not {values}")

    def fn(self, function: Function) -> Function:
        """Registers the function that is timed. It is called as function(kernel, *inputs, *outputs)."""
        self._fn = function
        return function

    def run(
        self,
        kernels: Sequence[str],
        warmup: int = 10,
        iterations: int = 100,
        validate: bool = False,
        atol: float = 1e-3,
        rtol: float = 1e-3,
        runtime: Runtime | None = None,
        collect_metrics: bool = True,
        profile: bool = False,
        console: Any = None,
        *,
        cold: bool = False,
        trust_remote_code: bool = False,
        function: str | None = None,
    ) -> BenchResult:
        """Measures the kernels at every point. One that raises there is listed in the result's failures.

        console: a rich Console, whose file gets the progress.
        function: the bench's function is given each kernel's function of this name, in place of its module.
        """
        if not 1 <= iterations <= MAX_ITERATIONS or not 0 <= warmup <= MAX_ITERATIONS:
            raise ValueError(f"iterations must be from 1 to {MAX_ITERATIONS}, and warmup from 0 to the same")
        if not (0 <= atol < math.inf and 0 <= rtol < math.inf):
            raise ValueError("atol and rtol must be finite and not negative")
        if math.prod(map(len, self.params.values())) * len(kernels) > MAX_RESULTS:
            raise ValueError(f"the sweep would give more than {MAX_RESULTS} results")
        runtime = runtime or detect_runtime()
        settings = Settings(runtime, warmup, iterations, cold, collect_metrics, validate, atol, rtol)
        works = self._works()
        if cold and not settings.has_cuda:
            raise ValueError("only a CUDA GPU can be measured with a cold cache")
        device = runtime.get_device_info()
        contenders = Loader(settings.has_cuda, trust_remote_code, function, self._moved).load_all(kernels)
        if validate and len(contenders) == 1:
            print("kiln: with one kernel, validation has no other results to compare it with", file=sys.stderr)

        points = [Point(work, settings) for work in works]
        _measure(points, contenders, Progress(console.file if console else sys.stderr, len(points)))
        if profile:  # last, since the profiler slows every launch after it
            _profile(points, contenders)
        comparisons = [comparison for point in points for comparison in point.comparisons]
        return BenchResult(
            self.name,
            [each for one in contenders for point in points for each in point.results if each.kernel_id == one.name],
            device,
            ValidationReport(comparisons) if comparisons else None,
            [failure for point in points for failure in point.failures],
            "cold" if cold else "warm",
        )

    def _works(self) -> list[Work]:
        """Each is worked out now, so that a mistake at the last point does not waste the others."""
        if self._fn is None:
            raise RuntimeError("the bench has no benchmark function; register one with @bench.fn")
        specs = [*self.inputs, *map(_as_output, self.outputs)]
        names, works = sorted(self.params), []
        for values in itertools.product(*(dict.fromkeys(self.params[name]) for name in names)):
            params = dict(zip(names, values, strict=True))
            for spec in specs:
                if isinstance(spec, ScalarSpec):
                    evaluate(spec.value, params)
                else:
                    spec.resolve(params)
            flops, traffic = _amount(self.flops, params, "flops"), _amount(self.bytes_per_iter, params, "bytes")
            works.append(Work(self._fn, specs, self.launch, params, flops, traffic))
        return works


def _measure(points: Sequence[Point], contenders: Sequence[Contender], progress: Progress) -> None:
    try:
        for point in points:
            try:
                point.measure(contenders, progress.within_point)
            except (RuntimeError, MemoryError) as error:  # the arguments do not fit, or a kernel has broken the device
                failed = {failure.kernel_id for failure in point.failures}
                for contender in contenders:
                    if contender.name not in failed:
                        point.fail(contender.name, error)
            progress.next_point()
    finally:
        progress.close()


def _profile(points: Sequence[Point], contenders: Sequence[Contender]) -> None:
    by_name = {contender.name: contender for contender in contenders}
    for point in points:
        for result in point.results:
            where = "".join(f" {name}={value}" for name, value in result.params.items())
            try:
                table = point.profile(by_name[result.kernel_id])
            except (Exception, SystemExit) as error:
                print(f"kiln: cannot profile {result.kernel_id}{where}: {describe(error)}", file=sys.stderr)
            else:
                print(f"Profile of {result.kernel_id}{where}\n{table}")
