"""Results as Python objects. The C library checks them, works out their statistics and writes the reports."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, TypeVar

from kiln import _native

T = TypeVar("T")


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _Record:
    def to_dict(self: Any) -> dict[str, Any]:
        return {key: _finite(value) for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls: Any, data: Mapping[str, Any]) -> Any:
        return cls(**{known.name: data[known.name] for known in fields(cls) if known.name in data})


@dataclass(frozen=True)
class DeviceInfo(_Record):
    gpu_name: str
    runtime_name: str = ""
    runtime_version: str = ""
    driver_version: str = ""  # the compute capability, such as "(9, 0)"
    torch_version: str = ""
    gpu_memory_gb: float = 0
    python_version: str = ""


@dataclass(frozen=True)
class RunMetrics(_Record):
    peak_memory_mb: float | None = None
    util_mean: float | None = None
    util_peak: float | None = None
    util_samples: int = 0


@dataclass(frozen=True)
class ValidationResult(_Record):
    """How kernel_b compares with the reference, kernel_a. A `reason` is a fault of kernel_b's own."""

    kernel_a: str
    kernel_b: str
    passed: bool
    max_abs_diff: float | None = None
    max_rel_diff: float | None = None
    mismatched_elements: int = 0
    total_elements: int = 0
    params: dict[str, int] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class ValidationReport:
    comparisons: list[ValidationResult]

    @property
    def all_passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        return {"all_passed": self.all_passed, "comparisons": [each.to_dict() for each in self.comparisons]}


@dataclass(frozen=True)
class Failure(_Record):
    """A contender that raised at one point of the sweep."""

    kernel_id: str
    params: dict[str, int]
    error: str


def _completed(document: Mapping[str, Any]) -> dict[str, Any]:
    completed: dict[str, Any] = json.loads(_native.report(json.dumps(document), "json"))
    return completed


class _Statistic(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: KernelResult | None, owner: type) -> T:
        value: Any = self if result is None else result._statistics[self._name]
        return value  # type: ignore[no-any-return]


@dataclass(frozen=True)
class KernelResult(_Record):
    kernel_id: str
    params: dict[str, int]
    times_ms: list[float]
    metrics: RunMetrics = field(default_factory=RunMetrics)
    compile_ms: float | None = None  # the first call's wall time
    flops: int | None = None
    bytes_per_iter: int | None = None
    host_ms: float | None = None
    roofline_ms: float | None = None
    clock_mhz: float | None = None
    dropped_samples: int = 0
    synchronizes: bool = False
    idle: bool = False  # it queued nothing on the stream that was timed
    strays: bool = False  # it left work running on another

    median_ms = _Statistic[float]()
    mean_ms = _Statistic[float]()
    std_ms = _Statistic[float]()
    min_ms = _Statistic[float]()
    max_ms = _Statistic[float]()
    p10_ms = _Statistic[float]()
    p90_ms = _Statistic[float]()
    iqr_ms = _Statistic[float]()
    has_warnings = _Statistic[bool]()
    gflops_per_s = _Statistic[float | None]()
    gb_per_s = _Statistic[float | None]()
    roofline_share = _Statistic[float | None]()

    @cached_property
    def _statistics(self) -> Any:
        return _completed({"bench_name": "", "results": [self.to_dict()]})["results"][0]


@dataclass(frozen=True)
class BenchResult:
    bench_name: str
    kernel_results: list[KernelResult]
    device: DeviceInfo | None = None
    validation: ValidationReport | None = None
    failures: list[Failure] = field(default_factory=list)
    cache: str = "warm"

    def fastest(self, params: Mapping[str, int] | None = None) -> KernelResult:
        """Of those that did not fail validation."""
        wrong = [each for each in self.validation.comparisons if not each.passed] if self.validation else []
        candidates = [
            result
            for result in self.kernel_results
            if params in (None, result.params)
            and not any(each.kernel_b == result.kernel_id and each.params in (None, result.params) for each in wrong)
        ]
        if not candidates:
            raise ValueError(f"there is no sound result{'' if params is None else f' for {params}'}")
        return min(candidates, key=lambda result: result.median_ms)

    def to_dict(self) -> dict[str, Any]:
        """Each result has its statistics, and its `verdict` against the first sound one at its point."""
        return _completed(self._document())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> BenchResult:
        data = _completed(data)
        device, validation = data.get("device"), data.get("validation")
        comparisons = (validation or {}).get("comparisons") or []
        return cls(
            data["bench_name"],
            [
                KernelResult.from_dict({**entry, "metrics": RunMetrics.from_dict(entry.get("metrics") or {})})
                for entry in data["results"]
            ],
            DeviceInfo.from_dict(device) if device else None,
            ValidationReport(list(map(ValidationResult.from_dict, comparisons))) if validation else None,
            list(map(Failure.from_dict, data.get("failures") or [])),
            data.get("cache", "warm"),
        )

    def to_csv_rows(self) -> tuple[list[str], list[dict[str, Any]]]:
        """The CSV file's columns, and a dict for each of its rows."""
        columns = next(csv.reader(io.StringIO(self._report("csv"))))
        entries = ({**entry["params"], **entry["metrics"], **entry} for entry in self.to_dict()["results"])
        return columns, [{column: entry.get(column) for column in columns} for entry in entries]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes CSV or HTML to a path that ends so, and JSON to any other."""
        _native.save_report(json.dumps(self._document()), os.fsencode(path))

    def _report(self, form: str) -> str:
        return _native.report(json.dumps(self._document()), form)

    def _document(self) -> dict[str, Any]:
        return {
            "bench_name": self.bench_name,
            "device": self.device and self.device.to_dict(),
            "cache": self.cache,
            "validation": self.validation and self.validation.to_dict(),
            "results": [result.to_dict() for result in self.kernel_results],
            "failures": [failure.to_dict() for failure in self.failures],
        }


def print_results(result: BenchResult) -> None:
    colored = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    encoding = sys.stdout.encoding or "utf-8"
    table = result._report("colored" if colored else "table")
    print(table.encode(encoding, "replace").decode(encoding), end="", flush=True)
