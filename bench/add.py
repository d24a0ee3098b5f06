"""Vector add against torch.add."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import kiln
from bench import timing
from bench.part import Figure, Part, Row, Setup, last_operators

ELEMENTS = 100_000_000
DTYPES = ("float32", "float16", "bfloat16", "int32")


def measure(setup: Setup, name: str) -> Row:
    dtype, count = getattr(torch, name), 1000 if setup.rehearsal else ELEMENTS

    def vector() -> torch.Tensor:
        return (setup.normal(count) * (1 if dtype.is_floating_point else 1e6)).to(dtype)

    sets = [(vector(), vector(), vector()) for _ in range(timing.set_count(setup.device, 2 * count * dtype.itemsize))]
    a, b, out = sets[0]
    kiln.add(a, b, out)
    row = {"name": name, "elements": count, **last_operators()}
    if not torch.equal(out, a + b):
        return {**row, "failed": "the result differs from PyTorch's"}
    ours = timing.graphed(setup.device, [partial(kiln.add, a, b, out) for a, b, out in sets] * 2)
    peer = timing.graphed(setup.device, [partial(torch.add, a, b, out=out) for a, b, out in sets] * 2)
    times = timing.compare(setup.device, ours, peer)
    return {**row, **times, "gb_per_s": 3 * count * dtype.itemsize / times["kiln_us"] / 1e3}


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    await_turn()
    return (measure(setup, name) for name in DTYPES)


PART = Part(
    name="add",
    title="Vector add, against torch.add",
    columns={"name": "", "kiln_us": ".1f", "peer_us": ".1f", "ratio": ".3f", "gb_per_s": ".0f", "families": ""},
    jobs=lambda setup: {"add": job},
    figures=lambda rows: [Figure("lowest ratio", min(row["ratio"] for row in rows), at_least=0.98)],
)
