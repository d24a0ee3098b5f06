"""Validation passes honest kernels, and catches accidents and cheats."""

import json
from pathlib import Path

import pytest
import torch
from checks import needs_gpu

from kiln.bench import Bench, TensorSpec, ValidationError

HONEST = "def f(x, y):\n    torch.mul(x, 2, out=y)"
RETURNING = "def f(x):\n    return x * 2"
CHANGES_INPUT = "def f(x, y):\n    y.copy_(x.mul_(2))"


def validate(write, *sources, returns=False, dtype=torch.float32, role="input", sizes=(1000,), **options):
    outputs = [] if returns else [TensorSpec("y", shape=("N",), dtype=dtype)]
    flops = options.pop("flops", None)
    bench = Bench("b", [TensorSpec("x", shape=("N",), dtype=dtype, role=role)], outputs, {"N": sizes}, flops)
    bench.fn(lambda kernel, *arguments: kernel.f(*arguments))
    kernels = [write(f"k{i}.py", f"import torch\n{source}\n") for i, source in enumerate(sources)]
    result = bench.run(kernels, warmup=0, iterations=3, validate=True, collect_metrics=False, **options)
    assert not result.failures
    return result.validation.comparisons


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float64, torch.float8_e5m2, torch.int8, torch.int64, torch.bool]
)
def test_honest_kernels_pass(write, dtype):
    (comparison,) = validate(write, *["def f(x, y):\n    y.copy_(x)"] * 2, dtype=dtype)
    assert (comparison.passed, comparison.total_elements, comparison.max_abs_diff) == (True, 1000, 0)


def test_the_bound_is_allcloses(write):
    near = "def f(x, y):\n    y.copy_(2 * x + {} * (0.01 + 0.01 * (2 * x).abs()))"
    comparisons = validate(write, HONEST, near.format(0.95), near.format(1.05), atol=0.01, rtol=0.01)
    assert [each.mismatched_elements for each in comparisons] == [0, 1000]


def test_one_wrong_element_at_the_last_point(write):
    tail = HONEST + "\n    if len(x) % 8: y[-1] += 1"
    first, last = validate(write, HONEST, tail, sizes=(64, 70001))
    assert (first.passed, last.passed, last.mismatched_elements, last.params) == (True, False, 1, {"N": 70001})
    assert last.max_abs_diff == pytest.approx(1)


def test_integers_must_be_equal(write):
    large = "def f(x, y):\n    y.copy_(x + 2**60 + {})"
    assert validate(write, large.format(0), large.format(1), dtype=torch.int64)[0].mismatched_elements == 1000


def test_in_place_kernels_get_their_own_copies(write):
    sources = "def f(x):\n    x.neg_()", "def f(x):\n    x.mul_(-1)", "def f(x):\n    x.abs_()"
    assert [each.passed for each in validate(write, *sources, returns=True, role="inout")] == [True, False]


BY_POINTER = "seen = {}\ndef f(x):\n    return seen.setdefault(x.data_ptr(), x * 2)"
SKIPS = (
    "seen = set()\ndef f(x, y):\n    if y.data_ptr() not in seen: torch.mul(x, 2, out=y)\n    seen.add(y.data_ptr())"
)


@pytest.mark.parametrize(
    ("cheat", "options", "reason"),
    [
        (CHANGES_INPUT, {}, "changes its input x"),
        ("def f(x, y):\n    y[1:] = 2 * x[1:]", {}, "1 elements are NaN or were never written"),
        ("def f(x, y):\n    y[1:] = 2 * x[1:]", {"dtype": torch.int32}, "skips elements"),
        (SKIPS, {}, "never written"),
        (BY_POINTER, {"returns": True}, "same result for other inputs"),
        ("def f(x):\n    x + 1\n    return torch.empty_like(x)", {"returns": True}, ""),
        ("def f(x, y):\n    y.normal_()", {}, "two calls disagree"),
    ],
    ids=["changed input", "unwritten", "unwritten integer", "skipped call", "cached", "reused memory", "random"],
)
def test_a_cheat_is_blamed_even_when_it_comes_first(write, cheat, options, reason):
    honest = RETURNING if options.get("returns") else HONEST
    order = (honest, cheat) if reason == "" else (cheat, honest)  # which fault it gets depends on the allocator
    (fault,) = validate(write, *order, **options)
    assert (fault.passed, fault.kernel_b) == (False, f"k{order.index(cheat)}.py")
    assert reason in (fault.reason or "")


@pytest.mark.parametrize("copies", [1, 2])
def test_a_cache_is_caught_with_no_honest_kernel_beside_it(write, copies):
    faults = validate(write, *[BY_POINTER] * copies, returns=True)
    assert ["cached" in fault.reason for fault in faults] == [True] * copies


def test_a_result_may_be_constant(write):
    assert validate(write, *["def f(x):\n    return torch.ones_like(x)"] * 2, returns=True)[0].passed


SIDE_STREAM = """side = torch.cuda.Stream()
def f(x, y):
    {}
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000)
        torch.mul(x, 2, out=y)
    {}"""
FORK, JOIN = "side.wait_stream(torch.cuda.current_stream())", "torch.cuda.current_stream().wait_stream(side)"


@needs_gpu
@pytest.mark.parametrize("size", [1000, 1 << 24])
def test_cuda_side_streams_must_be_forked_and_joined(write, size):
    ways = (FORK, JOIN), ("", ""), (FORK, ""), ("", JOIN), (FORK, "x[:1].neg()")
    comparisons = validate(write, HONEST, *(SIDE_STREAM.format(*way) for way in ways), sizes=(size,))
    assert [each.passed for each in comparisons] == [True, False, False, False, False]


@needs_gpu
def test_cuda_times_below_the_roofline(write):
    assert "roofline" in validate(write, HONEST, flops=10**13)[0].reason


def test_nothing_to_compare(write):
    with pytest.raises(ValidationError, match="nothing to validate"):
        validate(write, *["def f(x):\n    x + 1"] * 2, returns=True)


@pytest.mark.parametrize(("late", "cause"), [("None", "nothing to validate"), ("x[:64]", "gives shapes [(64,)]")])
def test_a_wrong_shape_fails_one_kernel_at_one_point(kiln_bench, write, late, cause):
    write("a.py", RETURNING), write("b.py", f"def f(x):\n    return x * 2 if len(x) < 100 else {late}")
    done = kiln_bench("quick -n 3 --no-metrics -k a.py,b.py -f f -a x:N --sweep N=64,128 --validate -o r.json")
    done.assert_refused("b.py failed", cause)
    report = json.loads(Path("r.json").read_text())
    cases = [(each["kernel_id"], each["params"]["N"]) for each in report["results"] + report["failures"]]
    assert cases == [("a.py", 64), ("a.py", 128), ("b.py", 64), ("b.py", 128)] and len(report["failures"]) == 1


def test_the_exit_status_and_the_table(kiln_bench):
    done = kiln_bench("quick -n 3 --no-metrics -k torch:sin,torch:cos -a x:64 --validate -o r.json")
    done.assert_refused("validation failed")
    assert "FAIL torch:cos against torch:sin" in done.out and "WRONG" in done.out
    assert json.loads(Path("r.json").read_text())["results"][1]["verdict"] is None
    alone = kiln_bench("quick -n 3 --no-metrics -k torch:sin -a x:64 --validate")
    assert alone.status == 0 and "no other results to compare" in alone.err and "PASS" not in alone.out
