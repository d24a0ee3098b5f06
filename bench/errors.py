"""How far a result is from the exact one, and when that is too far. A NaN anywhere in a result fails."""

import math
from collections.abc import Iterable

from torch import Tensor

from bench.part import Row

MOST_OVER_PEER = 2  # Kiln's error, as a multiple of its peer's


def worst(errors: Iterable[float]) -> float:
    """max() would pass over a NaN that is not the first."""
    return max(errors, key=lambda error: math.inf if math.isnan(error) else error)


def in_norm(result: Tensor, exact: Tensor) -> float:
    return float(((result - exact).norm() / exact.norm()).detach())


def worst_in_norm(results: Iterable[Tensor], exact: Iterable[Tensor]) -> float:
    return worst(in_norm(result, wanted) for result, wanted in zip(results, exact, strict=True))


def worst_element(result: Tensor, exact: Tensor) -> float:
    """Relative to its exact value or to the typical one, whichever is larger."""
    return ((result - exact).abs() / exact.abs().clamp_min(exact.square().mean().sqrt())).max().item()


def judge(error: float, peer_error: float) -> Row:
    """Both errors, and a failure unless Kiln's is near enough to the peer's."""
    row: Row = {"error": error, "peer_error": peer_error}
    if not error <= MOST_OVER_PEER * peer_error:
        row["failed"] = f"its error is {error:.3g}, and the peer's {peer_error:.3g}"
    return row
