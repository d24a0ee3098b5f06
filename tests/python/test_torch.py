"""Living with PyTorch: its modules, autograd's corners, autocast, CUDA graphs and tensor subclasses."""

import gc
import weakref

import pytest
import torch
from checks import assert_close, assert_ran, needs_gpu
from row_cases import CASES, in_float64, results
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import kiln
import kiln.nn
from kiln import _autograd, _native
from kiln._rules import RULES, Rule

MODULES = [
    ("RMSNorm", [16], {}),
    ("RMSNorm", [(6, 16)], {"eps": 0.1, "elementwise_affine": False}),
    ("LayerNorm", [16], {"bias": False}),
    ("LayerNorm", [(6, 16)], {}),
    ("Softmax", [-1], {}),
    ("Softmax", [1], {}),
    ("GELU", [], {"approximate": "tanh"}),
    ("SiLU", [], {}),
    ("CrossEntropyLoss", [], {"weight": torch.arange(1.0, 7), "label_smoothing": 0.2, "ignore_index": 1}),
    ("Embedding", [6, 16], {}),
]


class Labelled(torch.Tensor):
    """It takes the long way through Python, as any subclass does."""


@pytest.mark.parametrize(("name", "arguments", "keywords"), MODULES, ids=[name for name, _, _ in MODULES])
def test_modules_take_the_place_of_pytorchs(name, arguments, keywords, device):
    ours, theirs = (getattr(package, name)(*arguments, **keywords).to(device) for package in (kiln.nn, torch.nn))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x, ids = torch.randn(3, 6, 16, device=device, requires_grad=True), torch.randint(6, (3, 16), device=device)
    inputs = {"CrossEntropyLoss": [x, ids], "Embedding": [ids]}.get(name, [x])
    got, expected = (results(lambda *_, m=m: m(*inputs), [*inputs, *m.parameters()]) for m in (ours, theirs))
    torch.testing.assert_close(got, expected)


def test_a_norm_module_refuses_another_shape():
    with pytest.raises(ValueError, match=r"must end with the normalized_shape, \(8,\)"):
        kiln.nn.RMSNorm(8, elementwise_affine=False)(torch.ones(2, 7))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_autocast_with_float32_parameters(compiled, device):
    model = torch.nn.Sequential(kiln.nn.Linear(64, 64), kiln.nn.RMSNorm(64)).to(device)
    x = torch.randn(8, 64, device=device)
    with torch.autocast(device, torch.bfloat16):
        out = (torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager") if compiled else model)(x)
    assert_ran("rmsnorm", device, gpu="vector")
    assert out.dtype == torch.bfloat16
    out.sum().backward()
    assert {parameter.grad.dtype for parameter in model.parameters()} == {torch.float32}
    assert_close(model[1].weight.grad, out.double().sum(0), like=torch.bfloat16)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(mode, device):
    x, weight = CASES["rmsnorm"].make(2, 8, torch.float32, device)
    with mode():
        out = kiln.rmsnorm(x, weight)
        assert (out.requires_grad, out.is_inference()) == (False, mode is torch.inference_mode)
        assert torch.equal(kiln.add(out, out, out=out), 2 * kiln.rmsnorm(x, weight))


@pytest.mark.parametrize("name", ["softmax", "swiglu"])
def test_a_backward_pass_uses_its_forwards_options(name, monkeypatch):
    (x,), seen, run = CASES[name].make(2, 8, torch.float32, "cpu"), [], _native.run_if_ordinary
    with kiln.options(determinism="free"):
        out = CASES[name].ours(x)
    monkeypatch.setattr(_native, "run_if_ordinary", lambda *call: seen.append(call[3]) or run(*call))
    with kiln.options(determinism="repeatable", precision="bf16"):
        out.sum().backward()
    assert [(options["determinism"], options["precision"]) for options in seen] == [("free", None)]


@pytest.mark.parametrize("name", CASES)
def test_a_repeated_call_skips_its_rule_and_gives_the_same(name, device, monkeypatch):
    case = CASES[name]
    first, second = (case.make(3, 64, torch.float32, device) for _ in range(2))
    second[0].data.mul_(2)
    expected = results(lambda *inputs: case.ours(*(x.as_subclass(Labelled) for x in inputs)), second)
    results(case.ours, first)
    monkeypatch.setattr(_autograd, "_inputs", None)
    for tensor, values in zip(first, second, strict=True):
        tensor.data.copy_(values)
    assert all(map(torch.equal, results(case.ours, first), expected))


def test_calls_that_differ_only_in_what_autograd_needs_are_told_apart(device):
    a, b = torch.randn(2, 8, 8, device=device)
    for wanted in [(True, False), (False, True), (True, True)] * 2:
        inputs = [x.detach().requires_grad_(flag) for x, flag in zip((a, b), wanted, strict=True)]
        for left, right in [inputs, inputs[:1] * 2 if wanted[0] else inputs[1:] * 2]:
            leaves = [x for x in (left, right) if x.requires_grad]
            got, exact = (torch.autograd.grad(f(left, right).sum(), leaves) for f in (kiln.gemm, torch.matmul))
            torch.testing.assert_close(got, exact)


def test_a_rule_that_saves_what_is_no_field_runs_every_time(monkeypatch):
    class Doubling(Rule):
        def save(self, fields):
            return {"twice": 2 * fields["out"]}

        def backward(self, saved, grads, wanted, options):
            return {"x": saved["twice"]}

    monkeypatch.setitem(RULES, "softmax", Doubling("softmax"))
    x = torch.empty(2, 8, requires_grad=True)
    for _ in range(2):
        x.data.normal_()
        assert_close(torch.autograd.grad(kiln.softmax(x).sum(), x)[0], 2 * x.detach().double().softmax(-1))


def test_more_kinds_of_call_than_are_remembered():
    x = torch.ones(5000)
    assert all(kiln.add(x[:size], x[:size]).shape == (size,) for size in [*range(5000), 7])


def test_weights_freed_and_reallocated(device):
    """As FSDP2 does, between calls and between a forward pass and its backward one."""
    x, weight = inputs = CASES["rmsnorm"].make(5, 64, torch.float32, device)
    exact, values, storage = (
        results(CASES["rmsnorm"].theirs, in_float64(inputs)),
        weight.data.clone(),
        weight.untyped_storage(),
    )

    def forward_then_move(x, weight):
        out = kiln.rmsnorm(x, weight)
        weight.data.zero_()
        storage.resize_(0)
        in_its_place.append(torch.zeros_like(values))
        storage.resize_(values.nbytes)
        weight.data.copy_(values)
        return out

    in_its_place = []
    for _ in range(2):
        for got, wanted in zip(results(forward_then_move, [x, weight]), exact, strict=True):
            assert_close(got, wanted)


def test_checkpointing(device):
    inputs = CASES["layernorm"].make(5, 64, torch.float32, device)
    again = results(lambda *inputs: checkpoint(kiln.layernorm, *inputs, use_reentrant=False), inputs)
    assert all(map(torch.equal, again, results(kiln.layernorm, inputs)))


def test_results_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        x = torch.ones(2, 8, requires_grad=True)
        out = kiln.softmax(kiln.rmsnorm(x))
        references = weakref.ref(x), weakref.ref(out)
        del x, out
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_gradients_that_kiln_lacks_are_refused_not_dropped():
    x, target, weight = CASES["cross_entropy_smoothed"].make(2, 8, torch.float32, "cpu")
    with pytest.raises(RuntimeError, match="cross_entropy: weight requires a gradient"):
        kiln.cross_entropy(x, target, weight=weight.requires_grad_())
    with pytest.raises(RuntimeError, match="a call that writes to out"):
        kiln.add(x, x, out=torch.empty_like(x))
    with pytest.raises(RuntimeError, match=r"softmax_backward: \w+ requires a gradient"):
        torch.autograd.grad(kiln.softmax(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="linear_cross_entropy_backward: Kiln has no second derivatives"):
        torch.autograd.grad(kiln.linear_cross_entropy(x, torch.eye(8), target), x, create_graph=True)
    bias = torch.zeros(8, requires_grad=True)
    with pytest.raises(RuntimeError, match="linear_backward: Kiln has no second derivatives"):
        torch.autograd.grad(
            kiln.linear(x.detach(), torch.eye(8), bias, activation="gelu").sum(), bias, create_graph=True
        )
    with pytest.raises(NotImplementedError, match=r"softmax cannot be used under a transform of torch\.func"):
        torch.func.grad(lambda x: kiln.softmax(x).sum())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="x has a tangent"):
        kiln.softmax(forward_ad.make_dual(x.detach(), x.detach()))


def test_a_dtensor_is_refused_by_name():
    from torch.distributed.tensor import DTensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        weight = DTensor.from_local(torch.ones(8), init_device_mesh("cpu", (1,)))
        with pytest.raises(TypeError, match="weight is a DTensor"):
            kiln.rmsnorm(torch.ones(2, 8), weight)
        with pytest.raises(Exception, match="weight is a DTensor"):  # torch.compile wraps it in one of its own
            torch.compile(lambda w: kiln.rmsnorm(torch.ones(2, 8), w), fullgraph=True, backend="eager")(weight)
    finally:
        torch.distributed.destroy_process_group()


def test_a_subclass_that_only_adds_methods_is_read():
    x = torch.randn(2, 8, requires_grad=True)
    assert all(
        map(torch.equal, results(lambda x: kiln.softmax(x.as_subclass(Labelled)), [x]), results(kiln.softmax, [x]))
    )


@needs_gpu
def test_a_training_step_in_a_cuda_graph():
    x, weight = CASES["rmsnorm"].make(37, 768, torch.float32, "cuda")
    target = torch.arange(37, device="cuda")

    def step():
        loss = kiln.cross_entropy(kiln.rmsnorm(x, weight), target)
        return loss.detach(), *torch.autograd.grad(loss, [x, weight])

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    x.data.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, step()))
