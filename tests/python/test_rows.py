"""The row operations and their gradients: accuracy, odd layouts, and the inputs that are easy to get wrong."""

import math

import pytest
import torch
from checks import FLOATS, assert_close, assert_ran, needs_gpu
from row_cases import CASES, in_float64, results

import kiln
import kiln.nn

REDUCTIONS = ["rmsnorm", "layernorm", "softmax", "cross_entropy"]


def assert_matches_float64(case, inputs):
    for got, exact in zip(results(case.ours, inputs), results(case.theirs, in_float64(inputs)), strict=True):
        assert_close(got, exact)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_error_is_at_most_twice_pytorchs(name, dtype, device):
    case = CASES[name]
    inputs = case.make(37, 768, dtype, device)
    ours, theirs = results(case.ours, inputs), results(case.theirs, inputs)
    for got, peer, exact in zip(ours, theirs, results(case.theirs, in_float64(inputs)), strict=True):
        assert got.shape == exact.shape
        assert got.dtype == (torch.float32 if case.operation == "cross_entropy" and got.ndim < 2 else dtype)
        # On a lone number PyTorch can be exact by luck, so that may always be off by one unit in the last place.
        luck = torch.finfo(got.dtype).eps * exact.abs() if got.ndim == 0 else 0
        assert (got - exact).norm() <= max(2 * (peer - exact).norm(), luck)


@pytest.mark.parametrize("name", [*REDUCTIONS, "rotary", "swiglu"])
def test_the_tuned_families_run(name, device):
    case = CASES[name]
    inputs = case.make(37, 768, torch.bfloat16, device)
    out = case.ours(*inputs)
    assert_ran(case.operation, device, gpu="vector")
    with torch.autograd.set_multithreading_enabled(False):  # the latest operator is kept for each thread
        out.backward(torch.ones_like(out))
    assert_ran(f"{case.operation}_backward", device, gpu="vector")


@pytest.mark.parametrize("name", REDUCTIONS)
def test_an_upstream_gradient_with_strides_of_zero(name, device):
    case = CASES[name]
    inputs = case.make(37, 768, torch.float32, device)
    out = case.ours(*inputs)
    (dense,) = torch.autograd.grad(out, inputs[0], torch.ones_like(out), retain_graph=True)
    out.sum().backward()
    torch.testing.assert_close(inputs[0].grad, dense)


@pytest.mark.parametrize("width", [7, 1023, 3584])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_one_element_into_a_buffer(name, width, device):
    case = CASES[name]
    inputs = case.make(5, width, torch.float32, device)
    assert_matches_float64(case, inputs)
    assert_matches_float64(case, [torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape) for x in inputs])


def test_a_width_of_one(device):
    x = torch.randn(5, 1, device=device)
    assert_close(kiln.rmsnorm(x, eps=0), x.sign().double())
    assert (kiln.layernorm(x) == 0).all()
    assert (kiln.softmax(x) == 1).all()
    assert kiln.cross_entropy(x, torch.zeros(5, dtype=torch.int32, device=device)) == 0


@pytest.mark.parametrize("view", [lambda x: x[:, 8:16], lambda x: x.transpose(1, 2)], ids=["heads", "transposed"])
@pytest.mark.parametrize("name", ["rmsnorm_bare", "softmax", "silu"])
def test_views(name, view, device):
    x = torch.randn(5, 24, 128, device=device, requires_grad=True)
    before = x.detach().clone()
    assert_matches_float64(CASES[name], [view(x)])
    assert torch.equal(x, before)


@pytest.mark.parametrize("norm", [kiln.rmsnorm, kiln.layernorm])
def test_empty_norm(norm, device):
    x, weight = (torch.ones(shape, device=device, requires_grad=True) for shape in [(3, 0, 2520), 2520])
    out, grad_x, grad_weight = results(norm, [x, weight])
    assert out.shape == grad_x.shape == x.shape
    assert (grad_weight == 0).all()


def test_empty_softmax_and_loss(device):
    x = torch.ones(3, 0, 2520, device=device, requires_grad=True)
    assert [result.shape for result in results(kiln.softmax, [x])] == [x.shape] * 2
    target = torch.zeros(3, 0, dtype=torch.int64, device=device)
    loss, grad = results(lambda x: kiln.cross_entropy(x, target, reduction="sum"), [x])
    assert (loss.item(), grad.shape) == (0, x.shape)


@needs_gpu
@pytest.mark.parametrize(("rows", "width", "dtype"), [(65537, 32768, torch.bfloat16), (1048577, 4096, torch.float16)])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_past_32_bits_of_elements(name, rows, width, dtype):
    if torch.cuda.get_device_properties().total_memory < 48 << 30:
        pytest.skip("needs 48 GiB on the GPU")
    case = CASES[name]
    last, *rest = case.make(3, width, dtype, "cuda")
    x = torch.zeros(rows, width, dtype=dtype, device="cuda")
    x[-3:] = last.detach()
    ours, theirs, all_rest = case.ours, case.theirs, rest
    if name == "cross_entropy":
        ours, theirs = (lambda *inputs, f=f: f(*inputs, reduction="none") for f in (ours, theirs))
        all_rest = [torch.cat([rest[0].new_zeros(rows - 3), rest[0]])]
    out = ours(x.requires_grad_(), *all_rest)
    upstream = torch.zeros_like(out)
    upstream[-3:] = torch.randn_like(out[-3:]) * 64  # so that no gradient is subnormal in float16
    exact_inputs = in_float64([last, *rest])
    exact = theirs(*exact_inputs)
    assert_close(out[-3:], exact)
    assert_close(
        torch.autograd.grad(out, x, upstream)[0][-3:],
        torch.autograd.grad(exact, exact_inputs[0], upstream[-3:].double())[0],
    )


@needs_gpu
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_row_stride_past_32_bits(name):
    case = CASES[name]
    x, *rest = case.make(2, 128, torch.bfloat16, "cuda")
    apart = torch.empty_strided(x.shape, (1 << 31, 1), dtype=x.dtype, device="cuda").copy_(x.detach())
    torch.testing.assert_close(results(case.ours, [apart.requires_grad_(), *rest]), results(case.ours, [x, *rest]))


def loss_and_gradient(x, target, **options):
    x = x.clone().requires_grad_()
    loss = kiln.cross_entropy(x, torch.tensor(target, device=x.device), **options)
    loss.sum().backward()
    return loss, x.grad


def test_a_single_finite_logit(device):
    x = torch.full((1, 100000), -math.inf, device=device)
    x[0, 77777] = 3
    loss, grad = loss_and_gradient(x, [77777])
    assert loss == 0
    assert (grad == 0).all()
    assert torch.equal(kiln.softmax(x), x.isfinite().float())
    assert kiln.softmax(x[:, :100]).isnan().all()


def test_very_negative_logits(device):
    loss, _ = loss_and_gradient(torch.full((2, 50257), -20.0, device=device), [0, 50256])
    assert loss.item() == pytest.approx(10.8249, abs=1e-4)


def test_ignored_rows(device):
    x = torch.zeros(4, 8, device=device)
    loss, grad = loss_and_gradient(x, [1, -100, -100, 3])
    expected = torch.tensor([0.0625, 0, 0, 0.0625], device=device)[:, None].repeat(1, 8)
    expected[0, 1] = expected[3, 3] = -0.4375
    assert loss.item() == pytest.approx(2.0794, abs=1e-4)
    torch.testing.assert_close(grad, expected)
    loss, grad = loss_and_gradient(x, [5] * 4, ignore_index=5)
    assert loss.isnan()
    assert (grad == 0).all()


def test_labels_out_of_range(device):
    losses, grad = loss_and_gradient(torch.zeros(4, 8, device=device), [8, -1, 2**32 + 1, 1], reduction="none")
    assert losses.isnan().tolist() == grad.isnan().all(1).tolist() == [True, True, True, False]


def test_each_unreduced_loss_has_its_own_weight(device):
    x, target = CASES["cross_entropy"].make(4, 8, torch.float32, device)
    target, weights = target.clamp_min(0), torch.tensor([0, 1, 2, 0.5], device=device)
    (kiln.cross_entropy(x, target, reduction="none") * weights).sum().backward()
    assert_close(x.grad, weights[:, None] * (x.double().softmax(-1) - torch.nn.functional.one_hot(target, 8)))


def test_inplace_backward(device):
    x, target = CASES["cross_entropy"].make(37, 768, torch.float32, device)
    (expected,) = torch.autograd.grad(kiln.cross_entropy(x, target), x)
    logits = x.clone()
    loss = kiln.cross_entropy(logits, target, inplace_backward=True)
    (grad,) = torch.autograd.grad(loss, logits, retain_graph=True)
    assert grad.data_ptr() == logits.data_ptr()
    assert torch.equal(grad, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("norm", [kiln.rmsnorm, kiln.layernorm])
def test_backward_twice_changes_nothing(norm, device):
    r, weight = CASES["rmsnorm"].make(37, 768, torch.float32, device)
    upstream = torch.randn_like(r)
    before = [tensor.detach().clone() for tensor in (r, weight, upstream)]
    out = r + norm(norm(r, weight).sin(), weight)
    first, second = (torch.autograd.grad(out, [r, weight], upstream, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, [*first, r, weight, upstream], [*second, *before]))


@pytest.mark.parametrize("norm", [kiln.rmsnorm, kiln.layernorm])
def test_a_gradient_on_the_sum_alone(norm, device):
    x, residual = CASES["add"].make(5, 64, torch.float32, device)
    upstream = torch.randn_like(x)
    norm(x, residual=residual, prenorm=True)[1].backward(upstream)
    assert torch.equal(x.grad, upstream)
    assert torch.equal(residual.grad, upstream)
    assert x.grad.data_ptr() != residual.grad.data_ptr()


@pytest.mark.parametrize("needed", [(True, True), (False, True)])
def test_a_float32_residual_beside_halves(needed, device):
    x, weight, bias, residual = CASES["rmsnorm_prenorm"].make(5, 64, torch.float32, device)
    inputs = [x.detach().bfloat16().requires_grad_(needed[0]), weight, bias, residual.requires_grad_(needed[1])]
    assert_matches_float64(CASES["rmsnorm_prenorm"], inputs)
    assert [out.dtype for out in CASES["rmsnorm_prenorm"].ours(*inputs)] == [torch.bfloat16, torch.float32]


def test_hard_rows_for_a_norm(device):
    far = 2000 + torch.randn(5, 768, device=device)
    assert (
        kiln.layernorm(far) - torch.nn.functional.layer_norm(far.double(), (768,))
    ).abs().max() < 2e-4  # an ulp of 2000
    weight, bias = torch.randn(2, 768, device=device)
    assert torch.equal(kiln.layernorm(torch.full_like(far, 3.3), weight, bias), bias.expand(5, -1))
    assert (kiln.rmsnorm(torch.full_like(far, 300, dtype=torch.float16)) == 1).all()


X, TARGET = torch.ones(4, 7), torch.zeros(4, dtype=torch.int64)
REFUSALS = [
    (ValueError, "rmsnorm: x is 4 x 7 but weight is 4", lambda: kiln.rmsnorm(X, X[:, 0])),
    (ValueError, "x is int64; its dtype must be", lambda: kiln.softmax(TARGET)),
    (ValueError, "target is float32", lambda: kiln.cross_entropy(X, X[:, 0])),
    (ValueError, "reduction is 'max'", lambda: kiln.cross_entropy(X, TARGET, reduction="max")),
    (ValueError, "label_smoothing is 2", lambda: kiln.cross_entropy(X, TARGET, label_smoothing=2)),
    (ValueError, "last dimension must be even", lambda: kiln.activation(X, "swiglu")),
    (ValueError, "activation is 'tanh'", lambda: kiln.activation(X, "tanh")),
    (ValueError, "at most half of D", lambda: kiln.rotary(X[:, None], X, X)),
    (TypeError, "x has the dtype torch.float64", lambda: kiln.softmax(X.double().requires_grad_())),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSALS, ids=[message for _, message, _ in REFUSALS])
def test_refusal(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["GELU", "SiLU", "Softmax"])
def test_modules_take_a_tensor_of_no_dimensions(name, device):
    x = torch.tensor(0.75, device=device, requires_grad=True)
    arguments = [0] if name == "Softmax" else []
    got, expected = (getattr(nn, name)(*arguments)(x) for nn in (kiln.nn, torch.nn))
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(torch.autograd.grad(got, x), torch.autograd.grad(expected, x))
