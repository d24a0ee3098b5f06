"""Streams, CUDA graphs and PyTorch's allocator."""

import pytest
import torch
from checks import assert_close, needs_gpu

import kiln
from bench import stack
from kiln import _native

pytestmark = needs_gpu


def filled_late(stream):
    """Ones, but only for work that is ordered after what `stream` has queued."""
    x = torch.zeros(4096, device="cuda")
    kiln.add(x, x)  # compiling would give the stream time to catch up
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        return x.fill_(1)


def test_the_current_stream_is_used():
    stream = torch.cuda.Stream()
    x = filled_late(stream)
    with torch.cuda.stream(stream):
        assert (kiln.add(x, x) == 2).all()


@pytest.mark.parametrize("as_handle", [False, True])
def test_a_given_stream_is_used(as_handle):
    stream = torch.cuda.Stream()
    x = filled_late(stream)
    out = kiln.add(x, x, stream=stream.cuda_stream if as_handle else stream)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    stream.synchronize()
    assert (out == 2).all()


def test_a_first_call_can_be_captured():
    x = torch.randn(5, 1096, device="cuda")
    graph, compiled = torch.cuda.CUDAGraph(), _native.compile_count()
    with torch.cuda.graph(graph):
        out = kiln.layernorm(x, out_dtype=torch.bfloat16)
    assert _native.compile_count() > compiled
    x.normal_()
    graph.replay()
    assert_close(out, torch.nn.functional.layer_norm(x.double(), (1096,)))


@pytest.fixture
def model():
    """In IEEE float32 it runs step by step, which takes scratch memory."""
    state = stack.Reference(stack.Case(layers=2)).cuda().state_dict()
    return kiln.Transformer.from_state_dict(state, heads=4, causal=True, precision="ieee")


def test_scratch_comes_from_torch_and_goes_back(model):
    x = torch.randn(8, 128, 128, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = model(x)
    assert torch.cuda.memory_allocated() == before + out.nbytes < torch.cuda.max_memory_allocated()


def test_captured_calls_keep_their_own_scratch(model):
    inputs = [torch.randn(8, 128, 128, device="cuda") for _ in range(2)]
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            outputs.append(model(x))
    expected = [model(x.normal_()) for x in inputs]
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    for graph in graphs:
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
    torch.cuda.synchronize()
    assert all(map(torch.equal, outputs, expected))
