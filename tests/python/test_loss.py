"""linear_cross_entropy: its values and gradients, its edge cases, and how it meets PyTorch."""

import math

import pytest
import torch
from checks import FLOATS, TOLERANCE, families, needs_gpu, on_hopper
from test_compile import Calls
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import kiln
import kiln.nn

OPTIONS = {
    "plain": {},
    "sum": {"reduction": "sum", "ignore_index": 3},
    "none": {"reduction": "none"},
    "smoothed": {"label_smoothing": 0.1, "class_weight": True},
    "capped": {"softcap": 2.0, "z_loss": 0.01},
    "all_unreduced": {"reduction": "none", "label_smoothing": 0.2, "z_loss": 0.1, "softcap": 3.0, "class_weight": True},
}


def reference(x, weight, target, bias=None, class_weight=None, z_loss=0, softcap=None, reduction="mean", **options):
    z = functional.linear(x, weight, bias).flatten(0, -2)
    z = softcap * torch.tanh(z / softcap) if softcap else z
    labels = target.flatten().long()
    kept = labels != options.get("ignore_index", -100)
    class_weight = torch.ones_like(z[0]) if class_weight is None else class_weight.to(z.dtype)
    row_weight = class_weight[labels * kept] * kept
    losses = functional.cross_entropy(z, labels, class_weight, reduction="none", **options)
    losses = losses + z_loss * row_weight * z.logsumexp(-1) ** 2
    return {"none": losses.view(target.shape), "sum": losses.sum(), "mean": losses.sum() / row_weight.sum()}[reduction]


def problem(device, dtype=torch.float32, rows=(3, 14), width=32, classes=203):
    x = torch.randn(*rows, width, device=device)
    weight, bias = torch.randn(classes, width, device=device) / width**0.5, torch.randn(classes, device=device)
    return [leaf.to(dtype) for leaf in (x, weight, bias)], torch.randint(classes, rows, device=device)


def results(function, leaves, target, upstream=0.75, **options):
    """The loss, and the gradient of each leaf."""
    x, weight, *bias = leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    loss = function(x, weight, target, bias=bias[0] if bias else None, **options)
    return [loss, *torch.autograd.grad((loss * upstream).sum(), leaves)]


def exact_results(leaves, target, upstream=0.75, **options):
    return results(reference, [leaf.double() for leaf in leaves], target, upstream, **options)


def errors(got, exact):
    assert [value.shape for value in got] == [value.shape for value in exact]
    return [((mine - true).norm() / true.norm()).item() for mine, true in zip(got, exact, strict=True)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", OPTIONS)
def test_values_and_gradients(name, dtype, device):
    leaves, target = problem(device, dtype)
    options = dict(OPTIONS[name])
    target[1, 2:9] = options.get("ignore_index", -100)
    if "class_weight" in options:
        options["class_weight"] = torch.rand(203, device=device) + 0.5
    upstream = torch.randn(3, 14, device=device) if options.get("reduction") == "none" else 0.75
    got = results(kiln.linear_cross_entropy, leaves, target, upstream, chunk_size=16, **options)
    assert [value.dtype for value in got] == [torch.float32, dtype, dtype, dtype]
    assert max(errors(got, exact_results(leaves, target, upstream, **options))) <= TOLERANCE[dtype] / 2


@needs_gpu
@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_runs_on_tuned_families(name):
    (x, weight, bias), target = problem("cuda", torch.bfloat16, (300,), 64, 1000)
    options = OPTIONS[name] | ({"class_weight": bias.float().exp()} if "class_weight" in OPTIONS[name] else {})
    with torch.autograd.set_multithreading_enabled(False):  # the latest call is known to its own thread
        loss = kiln.linear_cross_entropy(x.requires_grad_(), weight.requires_grad_(), target, bias=bias, **options)
        ran = set(families())
        loss.sum().backward()
        ran |= set(families())
    assert "cross_entropy_fused_vector" in ran
    if on_hopper("cuda"):
        assert {family for family in ran if family.startswith("gemm")} == {"gemm_sm90"}


def test_the_error_does_not_grow_with_the_number_of_chunks(device):
    leaves, target = problem(device, torch.bfloat16, (1024,), 16, 24)
    exact = exact_results(leaves, target)
    whole, apart = (
        errors(results(kiln.linear_cross_entropy, leaves, target, chunk_size=size), exact) for size in (1024, 1)
    )
    assert all(many <= 1.05 * one + 1e-6 for many, one in zip(apart, whole, strict=True))


def test_scratch_memory_is_one_chunk_of_logits():
    (x, weight, _), target = problem("cpu", torch.bfloat16, (4096,), 8, 1024)
    outputs = dict.fromkeys(("loss", "sum_grad_x", "sum_grad_weight"), "float32")
    call = kiln.Arguments("linear_cross_entropy", x=x, weight=weight, target=target, chunk_size=64, **outputs)
    logits, losses = 64 * 1024 * 2, 4096 * 4
    assert kiln.get_operators(call)[0].get_workspace_size(call).size_bytes == logits + losses


def test_leading_dimensions_that_do_not_merge(device):
    (x, weight, _), target = problem(device)
    target[0, 5] = -100
    for reduction, labels in (("mean", target), ("none", target.int())):
        given = [x[:, :-1], weight], labels[:, 1:]
        got = results(kiln.linear_cross_entropy, *given, reduction=reduction, chunk_size=10)
        assert max(errors(got, exact_results(*given, reduction=reduction))) <= 1e-5


def test_equal_logits(device):
    x, weight = torch.ones(2, 1, device=device), torch.full((50257, 1), -20.0, device=device)
    loss = kiln.linear_cross_entropy(x, weight, torch.tensor([0, 50256], device=device))
    assert loss.item() == pytest.approx(10.8249, abs=1e-4)


def test_one_finite_logit(device):
    bias, target = torch.full((100000,), -math.inf, device=device), torch.tensor([777], device=device)
    bias[777] = 3
    leaves = [torch.ones(1, 1, device=device), torch.ones(100000, 1, device=device), bias]
    assert not any(value.any() for value in results(kiln.linear_cross_entropy, leaves, target))


def test_ignored_rows(device):
    leaves, target = [torch.zeros(4, 8, device=device), torch.eye(8, device=device)], torch.tensor([1, -100, -100, 3])
    loss, grad_x, _ = results(kiln.linear_cross_entropy, leaves, target.to(device), upstream=1, chunk_size=1)
    expected = torch.tensor([[0.0625], [0], [0], [0.0625]]).repeat(1, 8)
    expected[0, 1] = expected[3, 3] = -0.4375
    assert loss.item() == pytest.approx(2.0794, abs=1e-4)
    torch.testing.assert_close(grad_x.cpu(), expected)


@pytest.mark.parametrize("rows", [(3, 0), (5,)])
def test_a_mean_over_no_rows_is_nan_with_zero_gradients(rows, device):
    leaves, target = problem(device, rows=rows)
    loss, *gradients = results(kiln.linear_cross_entropy, leaves, target.fill_(-100))
    assert loss.isnan()
    assert all(torch.equal(grad, torch.zeros_like(leaf)) for grad, leaf in zip(gradients, leaves, strict=True))


def test_a_label_out_of_range_spoils_only_its_row(device):
    leaves, _ = problem(device, rows=(5,), classes=8)
    target = torch.tensor([8, 2, -1, 2**32 + 1, 7], device=device)
    losses, grad_x, *_ = results(kiln.linear_cross_entropy, leaves, target, reduction="none")
    assert losses.isnan().tolist() == grad_x.isnan().any(-1).tolist() == [True, False, True, True, False]


def test_each_unreduced_row_has_its_own_weight(device):
    leaves, target = problem(device, rows=(4,))
    weights = torch.tensor([0, 1, 2, 0.5], device=device)
    grad_x = results(kiln.linear_cross_entropy, leaves, target, weights, reduction="none")[1]
    unweighted = results(kiln.linear_cross_entropy, leaves, target, 1, reduction="sum")[1]
    torch.testing.assert_close(grad_x, unweighted * weights[:, None])


def test_float16_gradients_wait_for_the_loss_scale(device):
    """Those of this mean are below float16's range, until the upstream gradient lifts them."""
    (x, weight, _), target = problem(device, rows=(512,), width=8, classes=16)
    leaves = [x.half(), (weight / 2**12).half()]
    got = results(kiln.linear_cross_entropy, leaves, target, upstream=2.0**14)
    assert max(errors(got, exact_results(leaves, target, upstream=2.0**14))) <= TOLERANCE[torch.float16]


def test_backward_twice_repeats_and_changes_nothing(device):
    (x, weight, _), target = problem(device)
    loss = kiln.linear_cross_entropy(x, weight.requires_grad_(), target)
    first, second = (torch.autograd.grad(3 * loss, weight, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(first, results(kiln.linear_cross_entropy, [x, weight], target, upstream=3)[2])


def test_only_wanted_gradients_are_formed():
    (x, weight, _), target = problem("cpu")
    with Calls() as calls:
        kiln.linear_cross_entropy(x.requires_grad_(), weight, target).backward()
    assert [operator.name() for operator, _ in calls.seen] == ["kiln::linear_cross_entropy", "kiln::scale"]
    loss = kiln.linear_cross_entropy(x, weight, target)
    assert {tensor.shape for tensor in loss.grad_fn.saved_tensors} == {x.shape, ()}
    with torch.no_grad():
        kiln.linear_cross_entropy(x, weight, target)
    assert "cross_entropy_cpu" in families()
    assert "cross_entropy_fused_cpu" not in families()


def test_autocast(device):
    leaves, target = problem(device)
    with torch.autocast(device, torch.bfloat16):
        got = results(kiln.linear_cross_entropy, leaves, target)
    expected = results(kiln.linear_cross_entropy, [leaves[0].bfloat16(), leaves[1].bfloat16(), leaves[2]], target)
    assert all(value.dtype == torch.float32 for value in got)
    assert all(torch.equal(mine, other.float()) for mine, other in zip(got, expected, strict=True))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_opcheck_and_one_graph_for_every_token_count(reduction, device):
    def loss(x, weight, target, bias):
        return kiln.linear_cross_entropy(x, weight, target, bias=bias, reduction=reduction, chunk_size=8)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=counter)
    graphs = set()
    for rows in ((2, 5), (3, 7)):
        given = problem(device, rows=rows)
        torch.testing.assert_close(results(compiled, *given), results(loss, *given), atol=0, rtol=0)
        graphs.add(counter.frame_count)
    assert len(graphs) == 1

    with Calls() as calls:
        results(loss, *given)
    for at, (operator, arguments) in enumerate(calls.seen[:2]):
        fresh = [x.detach().requires_grad_(at == 0 and x.requires_grad) if torch.is_tensor(x) else x for x in arguments]
        if at == 0:  # as a caller gives it: autograd asks for the gradients by itself
            fresh = [
                None if "sum_grad" in a.name else x for a, x in zip(operator._schema.arguments, fresh, strict=False)
            ]
        torch.library.opcheck(operator, tuple(fresh))


def test_module(device):
    (x, weight, bias), target = problem(device)
    options = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0, "reduction": "sum", "ignore_index": 1}
    got = kiln.nn.LinearCrossEntropyLoss(bias.exp(), **options)(x, weight, target, bias)
    torch.testing.assert_close(got, reference(x, weight, target, bias, bias.exp(), **options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chunk_size": -1}, "chunk_size is -1"),
        ({"reduction": "max"}, "reduction is 'max'"),
        ({"label_smoothing": 2}, "label_smoothing is 2"),
        ({"weight": torch.ones(0, 32)}, "V is 0"),
        ({"weight": torch.ones(9, 31)}, "x is 3 x 14 x 32 but weight is 9 x 31"),
        ({"target": torch.ones(42, dtype=torch.int64)}, "x is 3 x 14 x 32 but target is 42"),
    ],
)
def test_bad_arguments_are_named(change, message):
    (x, weight, _), target = problem("cpu")
    with pytest.raises(ValueError, match=message):
        kiln.linear_cross_entropy(**{"x": x, "weight": weight, "target": target, **change})
