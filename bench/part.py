"""What a part of the benchmark is made of."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kiln import _native

Row = dict[str, Any]  # a row with a "failed" entry gave a wrong result, or none, and says why


@dataclass(frozen=True)
class Setup:
    device: str
    cases: Sequence[int]
    compiled_peer: bool
    sample: Path | None
    match: Sequence[str] = ("",)
    every_peer: bool = False
    force_arch: str | None = None

    @property
    def rehearsal(self) -> bool:
        """On the CPU the shapes are tiny, and the figures only show that the benchmark runs."""
        return self.device == "cpu"

    @property
    def peer_name(self) -> str:
        """For the parts that fall back on eager PyTorch."""
        return "torch.compile" if self.compiled_peer else "eager"

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)


# A job runs in a process of its own. It prepares alongside the others, then calls its second argument, which returns
# once the job has the machine to itself. Kiln runs only after that, so that nothing misleads its choice of kernels.
Job = Callable[[Setup, Callable[[], None]], Iterator[Row]]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def mean_and_lowest(values: list[float], mean: float, lowest: float) -> list[Figure]:
    return [
        Figure("mean ratio", statistics.geometric_mean(values), at_least=mean),
        Figure("lowest ratio", min(values), at_least=lowest),
    ]


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    columns: dict[str, str]  # the entries of a row that are printed, and their formats
    jobs: Callable[[Setup], dict[str, Job]]
    figures: Callable[[list[Row]], list[Figure]]  # from the rows, when there are some and none has failed


def last_operators() -> Row:
    """What the latest call to Kiln ran."""
    operators = list(dict.fromkeys(_native.last_operators()))
    return {"operators": operators, "families": " ".join(dict.fromkeys(name.split()[0] for name in operators))}
