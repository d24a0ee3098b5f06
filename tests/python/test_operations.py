"""Each function against PyTorch in float64."""

import pytest
import torch
from checks import FLOATS, assert_close, assert_ran, families, on_hopper
from torch.nn import functional

import kiln

ACTIVATIONS = {
    "relu": functional.relu,
    "relu_sq": lambda x: functional.relu(x) ** 2,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}


def normal(device, *shape, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype)


def tensor_cores(dtype):
    return None if dtype == torch.float32 else "sm90"


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
def test_add(device, dtype):
    a, b = ((normal(device, 64, 1024) * 100).to(dtype) for _ in range(2))
    assert torch.equal(kiln.add(a, b), (a.double() + b.double()).to(dtype))
    assert_ran("add", device, "vector")


def test_add_strided_and_in_place(device):
    whole, b = normal(device, 9, 14), normal(device, 7, 9).T
    expected = whole.clone()
    expected[:, ::2] += b
    a = whole[:, ::2]
    assert kiln.add(a, b, out=a) is a
    assert torch.equal(whole, expected)
    assert_ran("add", device)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("id_dtype", [torch.int32, torch.int64], ids=str)
def test_embedding(device, dtype, id_dtype):
    ids = torch.randint(50, (3, 7), dtype=id_dtype, device=device)
    weight, positions = normal(device, 50, 24, dtype=dtype), normal(device, 9, 24, dtype=dtype)
    assert torch.equal(kiln.embedding(ids, weight), weight[ids])
    out = kiln.embedding(ids, weight, positions, out_dtype=torch.float32)
    assert out.dtype == torch.float32
    assert_close(out, weight.double()[ids] + positions.double()[:7])
    assert_ran("embedding", device, gpu="vector")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("width", [768, 1023])
def test_layernorm(device, dtype, width):
    x, weight, bias = (normal(device, *shape, width, dtype=dtype) for shape in [(2, 5), (), ()])
    out = kiln.layernorm(x, weight, bias, eps=0.1)
    assert out.dtype == dtype
    assert_close(out, functional.layer_norm(x.double(), (width,), weight.double(), bias.double(), eps=0.1))
    assert_ran("layernorm", device, "vector")


def test_layernorm_prenorm_and_its_dtypes(device):
    x, residual = normal(device, 6, 256, dtype=torch.float16), normal(device, 6, 256)
    exact = x.double() + residual.double()
    out, total = kiln.layernorm(x, residual=residual, prenorm=True)
    assert (out.dtype, total.dtype) == (torch.float16, torch.float32)
    assert_close(out, functional.layer_norm(exact, (256,)))
    assert_close(total, exact)
    assert_ran("layernorm", device, "vector")
    out, total = kiln.layernorm(x, residual=residual, prenorm=True, out_dtype="float32", residual_dtype=torch.bfloat16)
    assert (out.dtype, total.dtype) == (torch.float32, torch.bfloat16)
    assert_close(total, exact)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gemm(device, dtype):
    a, weight = normal(device, 300, 192, dtype=dtype), normal(device, 264, 192, dtype=dtype)
    out = kiln.gemm(a, weight.T)
    assert out.dtype == dtype
    assert_close(out, a.double() @ weight.double().T)
    assert_ran("gemm", device, "fp32" if dtype == torch.float32 else "general", hopper=tensor_cores(dtype))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gemm_epilogue(device, name):
    a, weight, bias = (normal(device, *shape, dtype=torch.float16) for shape in [(200, 64), (128, 64), (128,)])
    out = kiln.gemm(a, weight.T, bias=bias, alpha=0.125, activation=name, out_dtype=torch.float32)
    assert out.dtype == torch.float32
    exact = ACTIVATIONS[name](0.125 * a.double() @ weight.double().T + bias.double())
    assert_close(out, exact, like=torch.float16)
    assert_ran("gemm", device, hopper="sm90")


def test_gemm_batch_with_one_b(device):
    a, b = normal(device, 3, 17, 9), normal(device, 9, 5)
    assert_close(kiln.gemm(a, b), a.double() @ b.double())
    assert_ran("gemm", device, "fp32")


def test_gemm_add_accumulates_in_place(device):
    a, weight = (normal(device, 256, 128, dtype=torch.bfloat16) for _ in range(2))
    c = normal(device, 256, 256)
    exact = 2 * a.double() @ weight.double().T - 0.5 * c.double()
    assert kiln.gemm_add(a, weight.T, c, out=c, alpha=2, beta=-0.5) is c
    assert_close(c, exact)
    assert_ran("gemm", device, hopper="sm90")


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"atol": 0.1, "rtol": 0.01}], ids=str)
def test_float32_reaches_tensor_cores_only_when_allowed(device, options):
    a, b = normal(device, 1024, 512), normal(device, 512, 512).T
    exact = a.double() @ b.double()
    with kiln.options(**options, tune_mode=kiln.TuneMode.TUNED):  # a tolerance counts only once it has been measured
        assert_close(kiln.gemm(a, b), exact, like=torch.float16)
        assert ("gemm_sm90" in families()) == on_hopper(device)
        assert_close(kiln.gemm(a, b, precision="ieee"), exact)
        assert_ran("gemm", device, "fp32")
    assert_close(kiln.gemm(a, b), exact)
    assert_ran("gemm", device, "fp32")


def test_empty_tensors(device):
    assert kiln.layernorm(normal(device, 3, 0, 2520)).shape == (3, 0, 2520)
    assert torch.equal(kiln.gemm(normal(device, 4, 0), normal(device, 0, 5)), torch.zeros(4, 5, device=device))
