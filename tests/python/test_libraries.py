"""NumPy, CuPy and JAX arrays in, and the same kind out."""

import os

import numpy as np
import pytest
import torch
from checks import assert_close, assert_ran, needs_gpu

import kiln

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU


def jax_on(device):
    jax = pytest.importorskip("jax")
    try:
        place = jax.devices(device)[0]
    except RuntimeError:
        pytest.skip(f"JAX has no {device} device")
    return lambda array: jax.device_put(array, place)


LIBRARIES = [
    pytest.param(("cpu", lambda: np.asarray), id="numpy"),
    pytest.param(("cuda", lambda: pytest.importorskip("cupy").asarray), id="cupy-cuda", marks=needs_gpu),
    pytest.param(("cpu", lambda: jax_on("cpu")), id="jax-cpu"),
    pytest.param(("cuda", lambda: jax_on("cuda")), id="jax-cuda", marks=needs_gpu),
]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_callers_kind_comes_back(library):
    device, array = library[0], library[1]()
    x, weight, target = torch.randn(5, 64), torch.randn(64), torch.arange(5, dtype=torch.int32)
    their_x, their_weight, their_target = (array(tensor.numpy()) for tensor in (x, weight, target))
    x, F = x.double(), torch.nn.functional

    normalised = kiln.rmsnorm(their_x, their_weight, out_dtype=np.float16)
    assert_ran("rmsnorm", device, gpu="vector")
    checks = [
        (normalised, F.rms_norm(x, (64,), weight.double(), 1e-6), torch.float16),
        (kiln.softmax(their_x.T), x.T.softmax(-1), torch.float32),
        (kiln.activation(their_x, "reglu"), x[:, :32].relu() * x[:, 32:], torch.float32),
        (kiln.cross_entropy(their_x, their_target), F.cross_entropy(x, target.long()), torch.float32),
        (
            kiln.cross_entropy(their_x, their_target, reduction="sum"),
            5 * F.cross_entropy(x, target.long()),
            torch.float32,
        ),
    ]
    for got, exact, dtype in checks:
        assert (type(got), str(got.dtype)) == (type(their_x), str(dtype).removeprefix("torch."))
        assert_close(torch.tensor(got.tolist(), dtype=dtype), exact)
    assert kiln.softmax(their_x[:0]).shape == (0, 64)
    with pytest.raises(TypeError, match=r"weight must be a .* in this call, not torch\.Tensor"):
        kiln.rmsnorm(their_x, weight)


def test_jax_has_bfloat16_but_no_writing_or_tracing(device):
    x, jax = jax_on(device)(np.ones((2, 4), np.float32)).astype("bfloat16"), pytest.importorskip("jax")
    out = kiln.softmax(x)
    assert (out.dtype, out.devices(), out.tolist()) == (x.dtype, x.devices(), [[0.25] * 4] * 2)
    with pytest.raises(ValueError, match="out is a JAX array, which cannot be written"):
        kiln.add(x, x, out=x)
    with pytest.raises(TypeError, match="x is a JAX tracer"):
        jax.jit(kiln.softmax)(x)


@needs_gpu
def test_cupys_streams_are_used():
    cupy = pytest.importorskip("cupy")
    x, stream = cupy.asarray(np.ones(4096, np.float32)), cupy.cuda.Stream(non_blocking=True)
    out = kiln.add(x, x)
    cupy.cuda.Device().synchronize()
    with stream:  # only work that joins the stream is captured, and so put off until the launch
        stream.begin_capture()
        kiln.add(out, x, out=out)
        graph = stream.end_capture()
    assert out.get()[0] == 2
    graph.launch(stream)
    kiln.add(out, x, out=out, stream=stream)
    stream.synchronize()
    assert (out.get() == 4).all()
