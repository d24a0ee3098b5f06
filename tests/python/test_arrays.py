"""How arrays get in and out: their kinds, their odd forms, and the errors for those that cannot be used."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from checks import assert_close, assert_ran, needs_gpu

import kiln
from kiln import _torch


def normal(*shape):
    return torch.randn(shape).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_in_numpy_out(dtype):
    a, b = normal(5, 8).astype(dtype), normal(7, 8).astype(dtype)
    out = kiln.gemm(a, b.T)
    assert (type(out), out.dtype) == (np.ndarray, dtype)
    assert_close(out, a.astype(float) @ b.astype(float).T)
    assert_ran("gemm", "cpu")
    assert kiln.gemm(a, b.T, out_dtype=np.float16).dtype == np.float16


def test_numpy_integers_and_booleans():
    weight, ids = normal(6, 4), np.array([[5, 0, 2]])
    assert np.array_equal(kiln.embedding(ids, weight), weight[ids])
    q = normal(1, 3, 1, 8)
    only_the_last = kiln.attention(q, q, q, mask=np.array([[False, False, True]]))
    assert_close(only_the_last, np.repeat(q[:, 2:], 3, axis=1).astype(float))


def test_numpy_reversed_broadcast_and_read_only():
    a, b = normal(4, 6)[::-1, ::-2], np.broadcast_to(normal(3), (4, 3))
    assert np.array_equal(kiln.add(a, b), a + b)
    with pytest.raises(ValueError, match="out is read-only"):
        kiln.add(a, a, out=b)


def test_scalars():
    assert kiln.add(torch.tensor(1.0), torch.tensor(2.0)) == torch.tensor(3.0)
    assert kiln.add(np.array(1, np.int32), np.array(2, np.int32)).shape == ()


def test_torch_without_the_exchange_api(request, device):
    _torch.adopt(None)
    request.addfinalizer(lambda: _torch.adopt(torch.Tensor.__dlpack_c_exchange_api__))
    a = torch.nn.Parameter(torch.randn(4, 6, device=device))
    with torch.no_grad():
        assert torch.equal(kiln.add(a[1:, ::2], a[:3, 3:]), a[1:, ::2] + a[:3, 3:])


def test_autograd_notices_a_write():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    kiln.add(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lazily_negated_view(device):
    negated = torch.randn(5, dtype=torch.complex64, device=device).conj().imag
    assert negated.is_neg()
    assert torch.equal(kiln.add(negated, negated), 2 * negated)
    with pytest.raises(ValueError, match="out is a lazily negated view"):
        kiln.add(negated, negated, out=negated)


X = torch.ones(8, 64)
REFUSALS = [
    (ValueError, "gemm: a is 8 x 64 but b is 32 x 16", lambda: kiln.gemm(X, torch.ones(32, 16))),
    (ValueError, "a is float32 but b is float16", lambda: kiln.add(X, X.half())),
    (ValueError, "b is required", lambda: kiln.add(X, None)),
    (ValueError, "out is float32, but out_dtype is float16", lambda: kiln.gemm(X.T, X, X, out_dtype=torch.float16)),
    (ValueError, "activation is 'tanh'; it must be one of .*gelu", lambda: kiln.gemm(X, X.T, activation="tanh")),
    (ValueError, "precision is 'fp8'; it must be one of .*bf16", lambda: kiln.add(X, X, precision="fp8")),
    (ValueError, "atol is -1", lambda: kiln.add(X, X, atol=-1)),
    (ValueError, "a has 9 dimensions; the limit is 8", lambda: kiln.add(*[torch.ones([1] * 9)] * 2)),
    (ValueError, "embedding: .*8", lambda: kiln.embedding(torch.tensor([8]), X)),
    (ValueError, "b is on the device meta", lambda: kiln.add(X, X.to("meta"))),
    (ValueError, "b .*sparse", lambda: kiln.add(X, X.to_sparse())),
    (TypeError, "a has the dtype torch.float64", lambda: kiln.add(X.double(), X)),
    (TypeError, "a has the dtype float64", lambda: kiln.add(np.ones(2), np.ones(2))),
    (TypeError, "a, of dtype >f4, cannot be read", lambda: kiln.add(*[np.ones(2, ">f4")] * 2)),
    (TypeError, "out cannot have the dtype float64", lambda: kiln.layernorm(X, out_dtype=torch.float64)),
    (TypeError, "NumPy has no bfloat16", lambda: kiln.layernorm(X.numpy(), out_dtype="bfloat16")),
    (TypeError, "NumPy has no float8_e4m3fn", lambda: kiln.quantize(X.numpy())),
    (TypeError, "PyTorch, NumPy, CuPy and JAX, not list", lambda: kiln.add([1.0], [2.0])),
    (TypeError, "b must be a PyTorch tensor in this call, not numpy.ndarray", lambda: kiln.add(X, X.numpy())),
    (TypeError, "b must be a plain NumPy array in this call, not torch.Tensor", lambda: kiln.add(X.numpy(), X)),
    (TypeError, "eps must be a number, not 'small'", lambda: kiln.layernorm(X, eps="small")),
    (TypeError, "unexpected keyword argument 'tol'", lambda: kiln.add(X, X, tol=1)),
    (TypeError, "unexpected keyword argument 'tol'", lambda: kiln.options(tol=1).__enter__()),
    (NotImplementedError, "512; the limit is 256", lambda: kiln.attention(*[X.view(1, 1, 1, 512)] * 3)),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSALS, ids=[message for _, message, _ in REFUSALS])
def test_refusal(error, message, call):
    with pytest.raises(error, match=message):
        call()


@needs_gpu
def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="all must be on one"):
        kiln.add(X.cuda(), X)


@pytest.mark.parametrize("x", [X, X.numpy()], ids=["torch", "numpy"])
def test_no_reference_is_kept(x):
    before = sys.getrefcount(x)
    out, fresh = kiln.add(x, x), x + x
    with pytest.raises(ValueError, match="must agree"):
        kiln.gemm(x, x)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == (before, sys.getrefcount(fresh))


def test_options_nest_and_stay_in_their_thread():
    with kiln.options(atol=-1):  # a value that is refused shows where it applies
        with kiln.options(rtol=0.5), pytest.raises(ValueError, match=r"atol is -1 and rtol is 0\.5"):
            kiln.add(X, X)
        assert torch.equal(kiln.add(X, X, atol=None), 2 * X)
    assert torch.equal(kiln.add(X, X), 2 * X)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()
        with kiln.options(atol=-1):
            assert torch.equal(thread.submit(kiln.add, X, X).result(), 2 * X)


def test_threads_share_a_cold_call(device):
    inputs = [torch.randn(33, 47, device=device) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        for x, out in zip(inputs, threads.map(lambda x: kiln.gemm(x, x.T), inputs), strict=True):
            assert_close(out, x.double() @ x.double().T)
