"""The extension's GPU path, with a stand-in for an array library. test_package.py runs this on the simulator.

The simulator's device memory is host memory, so a CPU tensor can view it and then be exported as if it were on a GPU.
"""

import ctypes
import math
from pathlib import Path

import pytest
import torch
import transformers
from checks import assert_close, download, families
from encoders import ENCODERS, SENTENCES, encoder_and_input, tiny_bert
from test_operators import test_cuda_family_is_checked_benchmarked_and_tuned, test_cuda_sm_budget  # noqa: F401

import kiln
from bench import stack
from kiln import _arrays, _native

LIBRARY = ctypes.CDLL(Path(kiln.__file__).with_name("libkiln.so.0"))
DLPACK_CUDA = 2
ctypes.pythonapi.PyCapsule_GetPointer.restype = ctypes.c_void_p


class OnGpu:
    def __init__(self, shape, dtype):
        size, address = math.prod(shape) * dtype.itemsize, ctypes.c_void_p()
        assert LIBRARY.kiln_allocate(0, ctypes.c_uint64(size), ctypes.byref(address)) == 0
        self.view = torch.frombuffer((ctypes.c_char * size).from_address(address.value), dtype=dtype).view(shape)
        self.dtype = dtype

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def cpu(self):
        assert LIBRARY.kiln_synchronize(0, None) == 0
        return self.view.clone()


def on_gpu(tensor):
    array = OnGpu(tensor.shape, tensor.dtype)
    array.view.copy_(tensor)
    return array


class Library(_arrays.Library):
    def __init__(self):
        self.allocation_limit = math.inf
        self.allocated = []

    def export(self, array, name, written):
        capsule = torch.utils.dlpack.to_dlpack(array.view)
        tensor = ctypes.pythonapi.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = DLPACK_CUDA, 0
        return capsule

    def empty(self, shape, dtype, device):
        if len(self.allocated) >= self.allocation_limit:
            raise torch.OutOfMemoryError("the library is full")
        self.allocated.append((dtype, device))
        array = OnGpu(shape, getattr(torch, dtype))
        return array, array.view.data_ptr()

    def device(self, array):
        return 0

    def current_stream(self, device):
        return 0

    def capturing(self):
        return False


@pytest.fixture(autouse=True)
def library(monkeypatch):
    monkeypatch.setitem(_arrays._libraries, OnGpu, Library())
    return _arrays._libraries[OnGpu]


@pytest.fixture
def to_gpu():
    return on_gpu


def test_a_kernel_runs_and_compiles_once():
    a, b = torch.randn(130, 64).half(), torch.randn(64, 72).half()
    unusual = {"activation": "relu_sq", "out_dtype": "bfloat16"}  # so that no earlier test has compiled it
    before = _native.compile_count()
    assert_close(kiln.gemm(on_gpu(a), on_gpu(b), **unusual).cpu(), (a.double() @ b.double()).relu().square())
    assert "gemm_sm90" in families()
    compiled = _native.compile_count()
    kiln.gemm(on_gpu(a), on_gpu(b), **unusual)
    assert before < compiled == _native.compile_count()


def test_scratch_comes_from_the_library(library):
    reference = stack.Reference(stack.Case(width=48, heads=1, layers=1)).requires_grad_(False)
    model = kiln.Transformer.from_state_dict(reference.state_dict(), heads=1, causal=True, device="cuda")
    x, valid = torch.randn(2, 9, 48), torch.ones(2, 9, dtype=torch.bool)
    assert stack.budget_used(model(on_gpu(x)).cpu(), reference(x, valid)) <= 1
    assert {"transformer_steps", "gemm_sm90", "attention_sm90"} <= set(families())
    assert library.allocated == [("float32", 0), ("bool", 0)]

    library.allocation_limit = 3  # room for the output, but not for scratch
    with pytest.raises(torch.OutOfMemoryError, match="the library is full"):
        model(on_gpu(x))


def test_a_model_follows_its_input_and_checks_its_tokens(tiny_gpt2, folder):
    model, ids = kiln.Transformer.from_pretrained(folder, precision="ieee"), torch.tensor([[3, 98, 0]])
    assert_close(model.logits(on_gpu(ids)).cpu(), tiny_gpt2(ids).logits.double())
    assert families()[0] == "transformer_steps"
    with pytest.raises(ValueError, match="99"):
        model(on_gpu(ids + 1))


def test_next_tokens_can_be_warmed_up(folder):
    model, ids = kiln.Transformer.from_pretrained(folder, device=0, precision="ieee"), torch.tensor([[3, 0]])
    model.warm_up(1, 2, method="logits", last=True, masked=True)
    compiled = _native.compile_count()
    model.logits(on_gpu(ids), on_gpu(ids != 0), last=True)
    assert _native.compile_count() == compiled


@pytest.mark.parametrize(
    ("settings", "plan"),
    list(zip(ENCODERS, ["whole_sm90", "layers_sm90", "steps", "whole_sm90", "steps"], strict=True)),
    ids=str,
)
def test_torch_encoders_on_each_plan(settings, plan):
    encoder, x, valid, expected = encoder_and_input(**settings)
    model = kiln.Transformer.from_torch(encoder, causal=settings.get("causal", False), device=0, precision="fp16")
    assert stack.budget_used(model(on_gpu(x), on_gpu(valid)).cpu(), expected) <= 1
    assert families()[0] == f"transformer_{plan}"


def test_bert_is_warm_for_every_smaller_call():
    reference, (ids, mask, types) = tiny_bert()
    model = kiln.Transformer.from_state_dict(reference.state_dict(), heads=2, device=0, sample=ids)
    assert model.escalated == []
    model.warm_up(2, 11, method="logits", token_types=True)
    compiled = _native.compile_count()
    for batch, length in [(2, 11), (1, 1), (2, 1), (1, 7), (2, 5)]:
        given = [tensor[:batch, :length] for tensor in (ids, mask == 1, types)]
        found = model.logits(on_gpu(given[0]), on_gpu(given[1]), token_type_ids=on_gpu(given[2])).cpu()
        assert stack.budget_used(found, reference(*given).logits) <= 1
        assert families()[0] == "transformer_whole_sm90"
        model.logits(on_gpu(given[0]), token_type_ids=on_gpu(given[2]))
    assert _native.compile_count() == compiled


def test_trained_minilm_on_tensor_cores():
    folder = download("sentence-transformers/all-MiniLM-L6-v2")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(SENTENCES[:2], padding=True, return_tensors="pt")
    ids, valid = batch.input_ids, batch.attention_mask == 1
    found = kiln.Transformer.from_pretrained(folder, device=0, precision="fp16").embed(on_gpu(ids), on_gpu(valid))
    assert "gemm_sm90" in families()
    assert (
        torch.cosine_similarity(found.cpu(), kiln.Transformer.from_pretrained(folder).embed(ids, valid)).min() >= 0.9999
    )
