"""The GEMM's formats, scales and epilogues, and the layers made of it."""

import importlib
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_ran, families, needs_gpu, on_hopper
from torch._dynamo.testing import CompileCounterWithBackend

import kiln
import kiln.nn

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
GATES = {"swiglu": F.silu, "geglu": F.gelu, "reglu": F.relu}
PLAIN = {
    None: lambda x: x,
    "relu": F.relu,
    "relu_sq": lambda x: F.relu(x) ** 2,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=device).to(dtype)


def activate(name, x):
    if name in GATES:
        gate, up = x.chunk(2, dim=-1)
        return GATES[name](gate) * up
    return PLAIN[name](x)


def restore(values, scale, granularity):
    rows, columns = values.shape
    down, across = {"tensor": (rows, columns), "row": (1, columns), "1x128": (1, 128), "128x128": (128, 128)}[
        granularity
    ]
    return values.double() * scale.repeat_interleave(down, 0).repeat_interleave(across, 1)[:rows, :columns]


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("granularity", ["tensor", "row", "1x128", "128x128"])
def test_quantize_rounds_as_pytorch_does(device, dtype, granularity):
    x = normal(device, 130, 272) * torch.logspace(-2, 2, 130, device=device)[:, None]
    values, scale = kiln.quantize(x, dtype, granularity=granularity)
    assert_ran("quantize", device, gpu="vector")
    factors = restore(torch.ones_like(x), scale, granularity).float()
    assert torch.equal(values.float(), (x * (1 / factors)).to(dtype).float())
    assert values.float().abs().max() == torch.finfo(dtype).max


@pytest.mark.parametrize(
    ("of_a", "of_b"), [("tensor", "tensor"), ("row", "row"), ("1x128", "128x128"), ("row", "128x128")]
)
@pytest.mark.parametrize("depth", [112, 400])
def test_gemm_takes_the_scales_of_quantize(device, of_a, of_b, depth):
    a, scale_a = kiln.quantize(normal(device, 40, depth), E5M2, granularity=of_a)
    weight, scale_b = kiln.quantize(normal(device, 264, depth), E4M3, granularity=of_b)
    out = kiln.gemm(a, weight.T, scale_a=scale_a, scale_b=scale_b.T)
    assert_ran("gemm", device, hopper="sm90")
    assert out.dtype == torch.bfloat16
    assert_close(out, restore(a, scale_a, of_a) @ restore(weight, scale_b, of_b).T)


@pytest.mark.parametrize("name", GATES)
def test_gemm_with_a_gated_activation(device, name):
    a, weight, bias = normal(device, 40, 64), normal(device, 144, 64), normal(device, 144)
    out = kiln.gemm(a, weight.T, bias=bias, alpha=0.125, activation=name)
    assert_ran("gemm", device, hopper="sm90")
    assert_close(out, activate(name, 0.125 * a.double() @ weight.double().T + bias))


def test_an_epilogue_reads_and_stores_its_operands(device):
    a, b, c = normal(device, 2, 40, 64), normal(device, 64, 72), normal(device, 2, 40, 72)
    row, column, pre = normal(device, 72), normal(device, 40, 1), torch.empty(2, 40, 72, device=device)
    operands = {"s": 0.125, "bias": row, "r": column, "pre": pre}
    out = kiln.gemm_add(a, b, c, beta=2, epilogue="t = accum * s + bias; D = gelu(t) + r; pre = t", operands=operands)
    assert_ran("gemm", device, hopper="sm90")
    exact = a.double() @ b.double() * 0.125 + row
    assert_close(pre, exact)
    assert_close(out, F.gelu(exact) + column + 2 * c.double())


def test_an_epilogue_on_numpy_arrays():
    a, limit = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([20, 30])
    assert kiln.gemm(a, a.T, epilogue="D = minimum(accum, top)", operands={"top": limit}).tolist() == [
        [5, 14],
        [14, 30],
    ]


def test_gates_and_ups_have_their_own_scales(device):
    a, scale_a = kiln.quantize(normal(device, 40, 64), E4M3, granularity="row")
    spread = torch.logspace(-1, 0, 144, device=device)[:, None]
    weight, scale_b = kiln.quantize(normal(device, 144, 64) * spread, E4M3, granularity="row")
    out = kiln.gemm(a, weight.T, scale_a=scale_a, scale_b=scale_b.T, activation="swiglu")
    assert_ran("gemm", device, hopper="sm90")
    assert_close(out, activate("swiglu", restore(a, scale_a, "row") @ restore(weight, scale_b, "row").T))


X = torch.ones(4, 4)
MISTAKES = [
    (ValueError, "epilogue, column 12: expected a number", {"epilogue": "D = accum +"}),
    (ValueError, "r is never read", {"epilogue": "D = accum", "operands": {"r": X}}),
    (ValueError, "must be an identifier, not 'r,s'", {"epilogue": "D = r", "operands": {"r,s": X}}),
    (ValueError, "but r is 4 x 3; N must agree", {"epilogue": "D = r", "operands": {"r": torch.ones(3)}}),
    (ValueError, "has a NUL character", {"epilogue": "D = accum\0 + 1"}),
    (ValueError, "p overlaps a", {"epilogue": "D = accum; p = D", "operands": {"p": X}}),
    (NotImplementedError, "at most 4 arrays", {"epilogue": "D = 1", "operands": dict.fromkeys("pqrst", X)}),
    (TypeError, "epilogue must be a string", {"epilogue": 3}),
]


@pytest.mark.parametrize(("kind", "message", "arguments"), MISTAKES)
def test_mistakes_are_named(kind, message, arguments):
    with pytest.raises(kind, match=message):
        kiln.gemm(X, X, **arguments)


def test_a_numpy_scalar_is_a_number():
    assert torch.equal(kiln.gemm(X, X, epilogue="D = accum * s", operands={"s": np.float32(2)}), 8 * X)


def results(function, inputs):
    """The output, and the inputs' gradients under an upstream one that varies."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    upstream = (torch.arange(out.numel(), device=out.device) % 7 - 3).view(out.shape).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, inputs, upstream)


def assert_gradients(ours, reference, inputs):
    for got, exact in zip(results(ours, inputs), results(reference, [x.double() for x in inputs]), strict=True):
        assert got.dtype == inputs[0].dtype
        assert_close(got, exact)


def mlp_inputs(device, name, tokens=(3, 9), dtype=torch.float32):
    rows = 144 if name in GATES else 72
    shapes = [(*tokens, 64), (rows, 64), (40, 72), (rows,), (40,)]
    return [normal(device, *shape, dtype=dtype) * (0.125 if 0 < i < 3 else 1) for i, shape in enumerate(shapes)]


def mlp_with(name):
    return lambda x, weight1, weight2, bias1, bias2: kiln.mlp(
        x, weight1, weight2, activation=name, bias1=bias1, bias2=bias2
    )


def mlp_reference(name):
    return lambda x, weight1, weight2, bias1, bias2: F.linear(
        activate(name, F.linear(x, weight1, bias1)), weight2, bias2
    )


@pytest.mark.parametrize("name", [None, "gelu", "swiglu"])
@pytest.mark.parametrize("batches", [((), (), ()), ((2,), (), ()), ((), (2,), (2,)), ((), (), (2,))])
def test_gemm_gradients(device, name, batches):
    shapes = [(*batches[0], 9, 16), (*batches[1], 48 if name in GATES else 24, 16), (*batches[2], 9, 24)]
    a, weight, c = (normal(device, *shape, dtype=torch.float32) for shape in shapes)
    bias = normal(device, weight.shape[-2], dtype=torch.float32)
    for b in (weight.mT, weight.mT.contiguous()):
        assert_gradients(
            lambda a, b, c, bias: kiln.gemm_add(a, b, c, bias=bias, alpha=0.25, beta=-2, activation=name),
            lambda a, b, c, bias: activate(name, 0.25 * a @ b + bias) - 2 * c,
            [a, b, c, bias],
        )


def test_an_epilogue_refuses_to_drop_a_gradient():
    with pytest.raises(NotImplementedError, match="no gradient with epilogue"):
        kiln.gemm(X.clone().requires_grad_(), X, epilogue="D = accum")


@pytest.mark.parametrize("name", [*PLAIN, *GATES])
def test_linear_and_mlp(device, name):
    inputs = x, weight, _, bias, _ = mlp_inputs(device, name)
    assert_gradients(mlp_with(name), mlp_reference(name), inputs)
    assert_gradients(
        partial(kiln.linear, activation=name), lambda *given: activate(name, F.linear(*given)), [x, weight, bias]
    )
    assert_close(mlp_with(name)(*inputs), mlp_reference(name)(*(x.double() for x in inputs)))


def test_an_mlp_whose_halves_are_kept_apart(device):
    def apart(x, weight1, weight2, bias1, bias2):
        (gates, weight_up), (gate_bias, bias_up) = weight1.chunk(2), bias1.chunk(2)
        more = {"bias1": gate_bias, "bias2": bias2, "weight_up": weight_up, "bias_up": bias_up}
        return kiln.mlp(x, gates, weight2, activation="geglu", **more)

    inputs = x, weight1, weight2, bias1, _ = mlp_inputs(device, "geglu")
    assert_gradients(apart, mlp_reference("geglu"), inputs)
    with pytest.raises(ValueError, match="need weight_up"):
        kiln.mlp(x, weight1, weight2, activation="geglu", bias_up=bias1)
    with pytest.raises(ValueError, match="weight_up goes only with a gated one"):
        kiln.mlp(x, weight1, weight2.repeat(1, 4), activation="gelu", weight_up=weight1)


@pytest.mark.parametrize("name", ["gelu", "swiglu"])
def test_an_mlp_in_bfloat16_is_fused_repeatable_and_accurate(device, name):
    inputs = mlp_inputs(device, name, (4, 80), torch.bfloat16)
    ours, peer = results(mlp_with(name), inputs), results(mlp_reference(name), inputs)
    exact = results(mlp_reference(name), [x.double() for x in inputs])
    for got, again, theirs, wanted in zip(ours, results(mlp_with(name), inputs), peer, exact, strict=True):
        assert torch.equal(got, again)
        assert relative_error(got, wanted) <= 2 * relative_error(theirs, wanted)
    mlp_with(name)(*inputs)
    assert set(families()) == {"mlp_products", "gemm_sm90"} or not on_hopper(device)


def test_a_sum_as_the_loss_and_no_tokens(device):
    module = kiln.nn.MLP(16, 24, activation="swiglu", device=device)
    x = normal(device, 5, 16, dtype=torch.float32)
    parameters = list(module.parameters())
    summed = torch.autograd.grad(module(x).sum(), parameters)
    torch.testing.assert_close(summed, torch.autograd.grad(module(x), parameters, torch.ones_like(x)))
    empty = module(torch.empty(3, 0, 16, device=device))
    assert empty.shape == (3, 0, 16)
    assert not any(grad.any() for grad in torch.autograd.grad(empty.sum(), parameters))


def test_linear_takes_the_place_of_pytorchs_under_autocast(device):
    theirs, ours = torch.nn.Linear(64, 32, device=device), kiln.nn.Linear(64, 32, device=device)
    ours.load_state_dict(theirs.state_dict())
    x = normal(device, 2, 8, 64, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        out, expected = ours(x), theirs(x)
    assert out.dtype == torch.bfloat16
    assert_close(out.detach(), expected.detach().double())
    out.sum().backward()
    expected.sum().backward()
    assert ours.weight.grad.dtype == torch.float32
    assert_close(ours.weight.grad, theirs.weight.grad.double(), like=torch.bfloat16)


def products(x, weight1, weight2, bias1, bias2):
    gated = kiln.gemm(x, weight1.T, bias=bias1, activation="geglu")
    hidden = gated + kiln.linear(x, weight1, activation="swiglu")
    return kiln.gemm_add(hidden, weight2.T, mlp_with("swiglu")(x, weight1, weight2, bias1, bias2))


def test_one_compiled_graph_serves_every_token_count(device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(products, fullgraph=True, dynamic=True, backend=counter)
    graphs = []
    for tokens in (5, 11):
        inputs = mlp_inputs(device, "swiglu", (tokens,))
        torch.testing.assert_close(results(compiled, inputs), results(products, inputs))
        graphs.append(counter.frame_count)
    assert graphs[0] == graphs[1]


def test_compiled_code_quantizes_and_stores(device):
    def scaled(x, weight, pre):
        x8, scale_a = kiln.quantize(x, E4M3, granularity="1x128")
        weight8, scale_b = kiln.quantize(weight, E4M3, granularity="row")
        operands = {"s": 0.125, "r": x[:, :1], "pre": pre}
        epilogue = "pre = accum * s; D = silu(pre) + r"
        return kiln.gemm(x8, weight8.T, scale_a=scale_a, scale_b=scale_b.T, epilogue=epilogue, operands=operands)

    torch.compiler.reset()
    compiled = torch.compile(scaled, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (5, 11):
        x, weight, pre = normal(device, tokens, 256), normal(device, 32, 256), torch.zeros(2, tokens, 32, device=device)
        stored = [pre[0].clone(), pre[1].clone()]
        assert torch.equal(compiled(x, weight, stored[0]), scaled(x, weight, stored[1]))
        assert torch.equal(*stored)
        assert stored[0].any()


def test_opcheck(device):
    importlib.import_module("kiln.torch_ops")
    x, weight1, weight2, bias1, _ = (x.requires_grad_() for x in mlp_inputs(device, "swiglu", (5,)))
    operators = torch.ops.kiln
    torch.library.opcheck(operators.gemm.default, (x, weight1.detach().T.requires_grad_(), bias1))
    torch.library.opcheck(operators.linear.default, (x, weight1, bias1, "gelu"))
    torch.library.opcheck(operators.mlp.default, (x, weight1, weight2, bias1), {"activation": "swiglu"})


def relative_error(out, exact):
    return ((out - exact).norm() / exact.norm()).item()


@needs_gpu
@pytest.mark.parametrize("kind", ["bfloat16", "float16", "tf32", "float32", "float8_e4m3fn"])
@pytest.mark.parametrize("shape", [(1024, 1024, 8192), (16, 4096, 4096), (1000, 1008, 1008)])
def test_the_error_is_at_most_twice_that_of_cublas(kind, shape, monkeypatch):
    m, n, k = shape
    dtype = torch.float32 if kind == "tf32" else getattr(torch, kind)
    a, b = normal("cuda", m, k, dtype=dtype), normal("cuda", n, k, dtype=dtype).T
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", kind == "tf32")
    if dtype == E4M3:
        if not on_hopper("cuda"):
            pytest.skip("the peer needs float8 tensor cores")
        one = torch.ones((), device="cuda")
        peer = torch._scaled_mm(a, b, one, one, out_dtype=torch.float32)
    else:
        peer = a @ b
    out = kiln.gemm(a, b, out_dtype=peer.dtype, precision="tf32" if kind == "tf32" else None)
    assert families()[0] != "gemm_general" or not on_hopper("cuda")
    exact = a.double() @ b.double()
    assert relative_error(out, exact) <= 2 * relative_error(peer, exact)


@pytest.mark.parametrize("activation", [None, "swiglu"])
@pytest.mark.parametrize("name", ["scale_a", "scale_b"])
def test_a_number_is_refused_as_a_scale(name, activation):
    with pytest.raises(TypeError, match=f"{name} must be a float32 tensor, not float"):
        kiln.gemm(torch.ones(2, 4), torch.ones(4, 4), activation=activation, **{name: 2.0})


@pytest.mark.parametrize("name", ["b", "bias"])
def test_a_gated_product_names_what_is_not_an_array(name):
    with pytest.raises(TypeError, match=f"{name} must be a PyTorch tensor in this call, not list"):
        kiln.gemm(torch.ones(2, 4), **{"b": torch.ones(4, 4), name: [1.0] * 4}, activation="swiglu")
