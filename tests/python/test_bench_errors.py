"""The check that the benchmarks make of a result before they time it."""

import math

import pytest
import torch

from bench import errors


@pytest.mark.parametrize(("error", "fails"), [(0.0, False), (0.02, False), (0.021, True), (math.nan, True)])
def test_an_error_may_be_twice_the_peers(error, fails):
    assert ("failed" in errors.judge(error, 0.01)) == fails


@pytest.mark.parametrize("place", range(3))
def test_the_worst_result_counts_wherever_it_is(place):
    exact = [torch.ones(4)] * 3
    results = list(exact)
    results[place] = torch.full((4,), 1.5)
    assert errors.worst_in_norm(results, exact) == 0.5
    results[place] = torch.tensor([1, 1, math.nan, 1])
    assert math.isnan(errors.worst_in_norm(results, exact))
