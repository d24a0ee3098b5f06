"""Is this kernel right, and faster than that one? docs/benchmarking.md describes this interface."""

from kiln.bench._bench import Bench
from kiln.bench._results import (
    BenchResult,
    DeviceInfo,
    Failure,
    KernelResult,
    RunMetrics,
    ValidationReport,
    ValidationResult,
    print_results,
)
from kiln.bench._runtimes import CPURuntime, CUDARuntime, MPSRuntime, Runtime, detect_runtime
from kiln.bench._specs import ScalarSpec, TensorSpec
from kiln.bench._validation import ValidationError

__all__ = [
    "Bench",
    "BenchResult",
    "CPURuntime",
    "CUDARuntime",
    "DeviceInfo",
    "Failure",
    "KernelResult",
    "MPSRuntime",
    "RunMetrics",
    "Runtime",
    "ScalarSpec",
    "TensorSpec",
    "ValidationError",
    "ValidationReport",
    "ValidationResult",
    "detect_runtime",
    "print_results",
]
