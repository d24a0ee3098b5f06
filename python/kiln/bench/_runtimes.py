"""The kinds of device that PyTorch can run a contender on."""

import contextlib
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from kiln.bench._results import DeviceInfo, RunMetrics

MIB = 1 << 20


class MetricsCollector:
    """Watches the calls between start() and stop(). Its peak memory is what they allocate."""

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def result(self) -> RunMetrics:
        return RunMetrics()


class Runtime(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def is_available(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def get_device_info(self) -> DeviceInfo: ...

    def time_calls(self, fn: Callable[..., object], args: Sequence[object], n: int) -> float:
        """The seconds that n calls take together. On CUDA and the CPU, Kiln's own timing is used instead."""
        self.synchronize()
        start = time.perf_counter()
        for _ in range(n):
            fn(*args)
        self.synchronize()
        return time.perf_counter() - start

    def create_metrics_collector(self) -> MetricsCollector:
        return MetricsCollector()

    def _describe(self, model: str, version: str = "", capability: str = "", gib: float = 0) -> DeviceInfo:
        return DeviceInfo(model, self.name, version, capability, torch.__version__, gib, platform.python_version())


def _time_with_events(backend: Any, fn: Callable[..., object], args: Sequence[object], n: int) -> float:
    start, stop = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
    start.record()
    for _ in range(n):
        fn(*args)
    stop.record()
    backend.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


class _CUDAMemory(MetricsCollector):
    def start(self) -> None:
        torch.cuda.reset_peak_memory_stats()
        self._before = self._peak = torch.cuda.memory_allocated()

    def stop(self) -> None:
        self._peak = torch.cuda.max_memory_allocated()

    def result(self) -> RunMetrics:
        return RunMetrics(peak_memory_mb=(self._peak - self._before) / MIB)


class CUDARuntime(Runtime):
    """PyTorch's current GPU and stream."""

    device = "cuda"

    @property
    def name(self) -> str:
        return "ROCm" if torch.version.hip else "CUDA"

    def is_available(self) -> bool:
        return torch.cuda.is_available()

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def time_calls(self, fn: Callable[..., object], args: Sequence[object], n: int) -> float:
        return _time_with_events(torch.cuda, fn, args, n)

    def get_device_info(self) -> DeviceInfo:
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        version = torch.version.hip or torch.version.cuda or ""
        return self._describe(gpu.name, version, str((gpu.major, gpu.minor)), round(gpu.total_memory / (1 << 30), 2))

    def create_metrics_collector(self) -> MetricsCollector:
        return _CUDAMemory()


class MPSRuntime(Runtime):
    """Apple's GPUs, timed by torch.mps's events. Untried: it has never run on one."""

    name = "MPS"
    device = "mps"

    def is_available(self) -> bool:
        return torch.backends.mps.is_available()

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def time_calls(self, fn: Callable[..., object], args: Sequence[object], n: int) -> float:
        return _time_with_events(torch.mps, fn, args, n)

    def get_device_info(self) -> DeviceInfo:
        return self._describe(f"Apple {platform.machine()}", platform.mac_ver()[0])


class CPURuntime(Runtime):
    name = "CPU"
    device = "cpu"

    def is_available(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def get_device_info(self) -> DeviceInfo:
        lines: list[str] = []
        with contextlib.suppress(OSError):
            lines = Path("/proc/cpuinfo").read_text().splitlines()
        models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        return self._describe(next(models, platform.machine()))


def detect_runtime() -> Runtime:
    return next(runtime for runtime in (CUDARuntime(), MPSRuntime(), CPURuntime()) if runtime.is_available())


def current_stream() -> tuple[int, int]:
    """PyTorch's GPU, and its stream's handle."""
    device = torch.cuda.current_device()
    return device, torch._C._cuda_getCurrentRawStream(device)
