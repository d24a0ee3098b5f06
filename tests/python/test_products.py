"""The GEMM's formats, scales and epilogues, and the layers made of it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_ran, families, needs_gpu, on_hopper

import kiln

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


X = torch.ones(4, 4)
MISTAKES = [
    (ValueError, "epilogue, column 12: expected a number", {"epilogue": "D = accum +"}),
    (ValueError, "r is never read", {"epilogue": "D = accum", "operands": {"r": X}}),
    (ValueError, "must be an identifier, not 'r,s'", {"epilogue": "D = r", "operands": {"r,s": X}}),
    (ValueError, "N must agree", {"epilogue": "D = r", "operands": {"r": torch.ones(3)}}),
    (ValueError, "has a NUL character", {"epilogue": "D = accum\0 + 1"}),
    (ValueError, "stored0 overlaps a", {"epilogue": "D = accum; p = D", "operands": {"p": X}}),
    (NotImplementedError, "at most 4 arrays", {"epilogue": "D = 1", "operands": dict.fromkeys("pqrst", X)}),
    (TypeError, "epilogue must be a string", {"epilogue": 3}),
]


@pytest.mark.parametrize(("kind", "message", "arguments"), MISTAKES)
def test_mistakes_are_named(kind, message, arguments):
    with pytest.raises(kind, match=message):
        kiln.gemm(X, X, **arguments)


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
