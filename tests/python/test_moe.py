"""Mixtures of experts, against float64 PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from checks import families, needs_gpu, on_hopper
from test_compile import Calls
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import kiln
import kiln.nn
from kiln import _native

D, I, E = 64, 32, 6  # noqa: E741
FUNCTIONS = {
    "swiglu": functional.silu,
    "geglu": functional.gelu,
    "relu_sq": lambda x: x.relu().square(),
    "gelu": functional.gelu,
}
TOLERANCE = {torch.float32: 2e-6, torch.float16: 2**-9, torch.bfloat16: 2**-6}  # of the norm, after up to four products


def is_gated(activation):
    return activation.endswith("glu")


def normal(device, *shape, dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape, device=device) * scale).to(dtype)


def weights(device, activation="swiglu", dtype=torch.bfloat16):
    gate_up = normal(device, E, 2 * I if is_gated(activation) else I, D, dtype=dtype, scale=D**-0.5)
    return gate_up, normal(device, E, D, I, dtype=dtype, scale=I**-0.5)


def activate(pre, activation, interleaved=False):
    if not is_gated(activation):
        return FUNCTIONS[activation](pre)
    gate, up = (pre[..., ::2], pre[..., 1::2]) if interleaved else pre.chunk(2, -1)
    return FUNCTIONS[activation](gate) * up


def exact_experts(x, ids, scores, gate_up, down, activation="swiglu"):
    every = torch.einsum("...ei,edi->...ed", activate(torch.einsum("...d,ehd->...eh", x, gate_up), activation), down)
    chosen = ids[..., None] == torch.arange(E, device=x.device)
    return torch.einsum("...ed,...e->...d", every, torch.where(chosen, scores[..., None], 0).sum(-2))


def exact_moe(x, logits, gate_up, down, top_k=2, activation="swiglu", normalize=True):
    scores, ids = logits.softmax(-1).topk(top_k)
    return exact_experts(
        x, ids, scores / scores.sum(-1, keepdim=True) if normalize else scores, gate_up, down, activation
    )


def exact_group_gemm(x, weight, counts):
    ends = [min(end, len(x)) for end in itertools.accumulate((max(count, 0) for count in counts.tolist()), initial=0)]
    groups = [x[first:end] @ own.T for (first, end), own in zip(itertools.pairwise(ends), weight, strict=True)]
    return torch.cat([*groups, x.new_zeros(len(x) - ends[-1], weight.shape[1])])


def exact_group_mlp(x, gate_up, down, counts):
    return exact_group_gemm(activate(exact_group_gemm(x, gate_up, counts), "swiglu"), down, counts)


def results(function, inputs, grad_out=None):
    """The output, and the gradient of each float input."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    out = function(*inputs)
    total = out.sum() if grad_out is None else (out * grad_out).sum()
    return [out.detach(), *torch.autograd.grad(total, [x for x in inputs if x.requires_grad])]


def assert_near(got, exact, dtype):
    assert got.shape == exact.shape
    assert (got - exact).norm() <= TOLERANCE[dtype] * exact.norm()


def assert_agree(ours, exact, inputs, upstream=True):
    """Without `upstream`, the gradient that reaches the call has strides of 0."""
    grad_out = torch.randn_like(ours(*inputs)) if upstream else None
    found = results(ours, inputs, grad_out)
    expected = results(exact, [x.double() if x.is_floating_point() else x for x in inputs], grad_out)
    for got, want in zip(found, expected, strict=True):
        assert_near(got, want, inputs[0].dtype)
    return found


def assert_tuned(device):
    """Of the latest call on this thread."""
    if on_hopper(device):
        assert any(name.endswith("_sm90") for name in families())
        assert not any(name.endswith("_general") for name in families())
    assert all(name.endswith("_cpu") == (device == "cpu") for name in families())


@pytest.mark.parametrize(
    ("activation", "dtype", "normalize"),
    [("swiglu", torch.bfloat16, True), ("geglu", torch.float16, False), ("relu_sq", torch.float32, True)],
)
def test_moe(device, activation, dtype, normalize):
    inputs = [
        normal(device, 3, 50, D, dtype=dtype),
        normal(device, 3, 50, E, dtype=torch.float32),
        *weights(device, activation, dtype),
    ]
    settings = {"top_k": 3, "activation": activation, "normalize": normalize}
    with torch.autograd.set_multithreading_enabled(False):
        assert_agree(lambda *x: kiln.moe(*x, **settings), lambda *x: exact_moe(*x, **settings), inputs)
    assert families()[0].startswith("moe_backward")
    if dtype != torch.float32:
        assert_tuned(device)
        kiln.moe(*inputs, **settings)
        assert_tuned(device)


def test_experts_skip_bad_ids_and_take_repeated_ones(device):
    ids = torch.randint(E - 1, (40, 3), device=device)  # the last expert is left empty
    ids[0], ids[1] = torch.tensor([-1, E, 2**32 + 1]), torch.tensor([2, 2, -(2**40)])
    inputs = [normal(device, 40, D), ids, normal(device, 40, 3), *weights(device)]
    inputs[2][0], inputs[2][2, 0] = torch.nan, 0  # a weight of 0 still has a gradient
    out, grad_x, grad_scores, *grad_weights = assert_agree(kiln.moe_experts, exact_experts, inputs, upstream=False)
    assert not any(x.any() for x in (out[0], grad_x[0], grad_scores[0], *(grad[-1] for grad in grad_weights)))
    assert grad_scores[2, 0] != 0


def test_tokens_may_have_any_layout(device):
    x, logits = normal(device, D, 7, 5).permute(2, 1, 0), normal(device, 7, 5, E, dtype=torch.float32).transpose(0, 1)
    assert_agree(lambda *x: kiln.moe(*x, top_k=2), exact_moe, [x, logits, *weights(device)])


def test_no_tokens(device):
    inputs = [normal(device, 3, 0, D), normal(device, 3, 0, E), *weights(device)]
    out, grad_x, grad_logits, *grad_weights = results(lambda *x: kiln.moe(*x, top_k=2), inputs)
    assert (out.shape, grad_x.shape, grad_logits.shape) == ((3, 0, D), (3, 0, D), (3, 0, E))
    assert not any(grad.any() for grad in grad_weights)


def test_a_repeated_call_gives_the_same_bits(device):
    inputs = [normal(device, 300, D), normal(device, 300, E), *weights(device)]
    first, second = (results(lambda *x: kiln.moe(*x, top_k=4), inputs) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("rows", "counts"),
    [
        (3268, [162, 0, 2577, 446, 0, 83]),
        (9, [0, 0, 0, 0, 0, 0]),
        (0, [0, 0, 0, 0, 0, 0]),
        (30, [1, 7, 0, 3, 2, 5]),
        (30, [4, -9, 20, 2**40, 5, 2**62]),
    ],
    ids=["uneven", "all empty", "no rows", "small", "bad"],
)
def test_groups(device, rows, counts):
    x, (gate_up, down), counts = normal(device, rows, D), weights(device), torch.tensor(counts, device=device)
    with torch.autograd.set_multithreading_enabled(False):
        _, _, grad_weights = assert_agree(kiln.group_gemm, exact_group_gemm, [x, gate_up, counts])
        if rows:
            assert_tuned(device)
        _, _, *more = assert_agree(kiln.group_mlp, exact_group_mlp, [x, gate_up, down, counts], upstream=False)
        if rows:
            assert_tuned(device)
    assert not any(grad[counts <= 0].any() for grad in (grad_weights, *more))


def sorted_rows(device, gathered):
    """Offsets that leave the last rows out; each row's token, and the number of those."""
    offsets = torch.tensor([0, 20, 20, 90, 93, 140, 147], device=device, dtype=torch.int32)
    tokens = torch.randint(40, (150,), device=device, dtype=torch.int32) if gathered else None
    return offsets, tokens, 40 if gathered else 150


@pytest.mark.parametrize(
    ("activation", "layout", "gathered"),
    [("swiglu", "concat", True), ("geglu", "interleaved", False), ("gelu", "concat", True)],
)
def test_up_projection(device, activation, layout, gathered):
    offsets, tokens, count = sorted_rows(device, gathered)
    x, (gate_up, _) = normal(device, count, D), weights(device, activation)
    bias = normal(device, *gate_up.shape[:2])
    settings = {"activation": activation, "gate_up_layout": layout, "token_indices": tokens, "gate_up_bias": bias}
    postact, preact = kiln.moe_up_proj_act(x, gate_up, offsets, **settings)
    assert_tuned(device)

    rows = functional.pad(x[tokens] if gathered else x, (0, 1), value=1).double()
    pre = exact_group_gemm(rows, torch.cat([gate_up, bias[..., None]], -1).double(), offsets.diff())
    if is_gated(activation) and layout == "concat":
        pre = torch.stack(pre.chunk(2, -1), -1).flatten(1)
    assert_near(preact, pre, x.dtype)
    assert_near(postact, activate(pre, activation, interleaved=True), x.dtype)
    alone, nothing = kiln.moe_up_proj_act(x, gate_up, offsets, store_preact=False, **settings)
    assert nothing is None
    assert_near(alone, activate(pre, activation, interleaved=True), x.dtype)


@pytest.mark.parametrize(("activation", "routed"), [("swiglu", True), ("swiglu", False), ("gelu", True)])
def test_down_projection(device, activation, routed):
    offsets, tokens, count = sorted_rows(device, routed)
    grad_out, (gate_up, down) = normal(device, count, D), weights(device, activation)
    preact, scores = normal(device, 150, gate_up.shape[1]), torch.rand(150, device=device)
    settings = {"token_indices": tokens, "router_weights": scores, "compute_router_weight_grad": True} if routed else {}
    grad_pre, weighted, grad_scores = kiln.moe_down_proj_dact(
        grad_out, down, preact, offsets, activation=activation, **settings
    )
    assert_tuned(device)

    pre, s = preact.double().requires_grad_(), (scores if routed else torch.ones_like(scores)).double().requires_grad_()
    hidden = activate(pre, activation, interleaved=True) * s[:, None]
    hidden.backward(
        exact_group_gemm((grad_out[tokens] if routed else grad_out).double(), down.double().mT, offsets.diff())
    )
    assert_near(grad_pre, pre.grad, preact.dtype)
    assert_near(weighted[:147], hidden.detach()[:147], preact.dtype)
    assert not weighted[147:].any()
    if routed:
        assert_near(grad_scores, s.grad, torch.float32)
    else:
        assert grad_scores is None


def test_bad_arguments_are_named():
    x, logits, (gate_up, down) = normal("cpu", 4, D), normal("cpu", 4, E), weights("cpu")
    for top_k in (0, -1, E + 1, 2**62):
        with pytest.raises(
            ValueError, match=f"top_k is {top_k}; it must be from 1 to the number of experts, which is 6"
        ):
            kiln.moe(x, logits, gate_up, down, top_k=top_k)
    with pytest.raises(ValueError, match="router_logits is 4 x 5 but gate_up_weight is 6 x 64 x 64"):
        kiln.moe(x, logits[:, :5], gate_up, down, top_k=2)
    with pytest.raises(ValueError, match="down_weight is 6 x 64 x 32; I must be 64"):
        kiln.moe(x, logits, gate_up, down, top_k=2, activation="gelu")
    with pytest.raises(ValueError, match="counts is float32"):
        kiln.group_gemm(x, gate_up, torch.ones(E))
    with pytest.raises(ValueError, match="expert_offsets is 6"):
        kiln.moe_up_proj_act(x, gate_up, torch.zeros(E, dtype=torch.int32))
    with pytest.raises(NotImplementedError, match="4097 experts; the limit is 4096"):
        kiln.group_gemm(x, gate_up[:1].expand(4097, -1, -1), torch.zeros(4097, dtype=torch.int32))
    with pytest.raises(RuntimeError, match="x requires a gradient"):
        kiln.moe_up_proj_act(x.requires_grad_(), gate_up, torch.zeros(E + 1, dtype=torch.int32))


def test_numpy():
    inputs = [normal("cpu", 5, D, dtype=torch.float32), torch.randn(5, E), *weights("cpu", dtype=torch.float32)]
    assert np.array_equal(kiln.moe(*(x.numpy() for x in inputs), top_k=2), kiln.moe(*inputs, top_k=2).numpy())


def test_the_module_under_autocast(device):
    layer, x = kiln.nn.MoE(D, I, E, top_k=2, device=device), normal(device, 2, 9, D, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        out, logits = layer(x, return_router_logits=True)
    assert_tuned(device)
    assert out.dtype == torch.bfloat16
    assert torch.equal(
        out, kiln.moe(x.bfloat16(), logits, layer.gate_up_weight.bfloat16(), layer.down_weight.bfloat16(), top_k=2)
    )
    out.sum().backward()
    assert all(parameter.grad.dtype == torch.float32 and parameter.grad.any() for parameter in layer.parameters())


def layers(x, logits, ids, counts, gate_up, down):
    x = kiln.moe_experts(kiln.moe(x, logits, gate_up, down, top_k=2), ids, logits[..., :3], gate_up, down)
    return kiln.group_gemm(kiln.group_mlp(x.flatten(0, 1), gate_up, down, counts), gate_up, counts)


def layer_inputs(device, tokens, dtype):
    ids, counts = torch.randint(E, (2, tokens, 3), device=device), torch.randint(3, (E,), device=device)
    x, logits = normal(device, 2, tokens, D, dtype=dtype), normal(device, 2, tokens, E, dtype=dtype)
    return [x, logits, ids, counts, *weights(device, dtype=dtype)]


def test_one_graph_serves_every_token_count(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layers, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (5, 11):
        inputs = layer_inputs(device, tokens, torch.bfloat16)
        torch.testing.assert_close(results(compiled, inputs), results(layers, inputs), atol=0, rtol=0)
    assert counter.frame_count == 1


def test_opcheck(device):
    *_, gate_up, down = inputs = layer_inputs(device, 5, torch.bfloat16)
    offsets, tokens, count = sorted_rows(device, gathered=True)
    with Calls() as calls:
        results(layers, inputs)
        _, preact = kiln.moe_up_proj_act(normal(device, count, D), gate_up, offsets, token_indices=tokens)
        kiln.moe_down_proj_dact(normal(device, 150, D), down, preact, offsets, compute_router_weight_grad=True)
    assert len(calls.seen) == 10
    for operator, arguments in calls.seen:
        forward = "backward" not in operator.name()
        fresh = [
            x.detach().clone().requires_grad_(forward and x.requires_grad) if torch.is_tensor(x) else x
            for x in arguments
        ]
        torch.library.opcheck(operator, tuple(fresh))


@needs_gpu
def test_the_last_expert_and_rows_are_past_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("it needs 16 GiB")
    weight, x = torch.empty(513, 2048, 2048, device="cuda", dtype=torch.bfloat16), normal("cuda", 9, 2048)
    weight[-1].normal_()
    counts = functional.one_hot(torch.tensor(512, device="cuda")) * len(x)
    assert_near(kiln.group_gemm(x, weight, counts), x.double() @ weight[-1].double().T, x.dtype)
    del weight

    x, logits = normal("cuda", 180000, 2048), torch.randn(180000, E, device="cuda")
    gate_up, down = normal("cuda", E, 2 * I, 2048, scale=2048**-0.5), normal("cuda", E, 2048, I, scale=I**-0.5)
    exact = exact_moe(*(tensor.double() for tensor in (x[-4:], logits[-4:], gate_up, down)), top_k=E)
    assert_near(kiln.moe(x, logits, gate_up, down, top_k=E)[-4:], exact, x.dtype)


@needs_gpu
def test_a_captured_step_follows_new_routing():
    inputs = [normal("cuda", 200, D), normal("cuda", 200, E), *weights("cuda")]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results(lambda *x: kiln.moe(*x, top_k=2), inputs)
    for _ in range(2):
        inputs[1].normal_()
        graph.replay()
        torch.testing.assert_close(captured, results(lambda *x: kiln.moe(*x, top_k=2), inputs), atol=0, rtol=0)


@needs_gpu
def test_running_measures_in_the_first_step_only():
    gate_up, down = normal("cuda", 16, 384, 256), normal("cuda", 16, 256, 192)

    def step(tokens):
        x, counts = normal("cuda", tokens, 256), torch.randint(tokens // 8 + 1, (16,), device="cuda")
        with kiln.options(tune_mode=kiln.TuneMode.RUNNING):
            results(lambda *x: kiln.moe(*x, top_k=4), [x, normal("cuda", tokens, 16), gate_up, down], x)
            results(kiln.group_mlp, [x, gate_up, down, counts], x)

    before = _native.sweep_count()
    step(1000)
    sweeps, compiles = _native.sweep_count(), _native.compile_count()
    assert sweeps > before or not on_hopper("cuda")
    for tokens in torch.randint(1, 5000, (200,)).tolist():
        step(tokens)
    assert (_native.sweep_count(), _native.compile_count()) == (sweeps, compiles)


def test_top_k_is_checked_where_it_is_given():
    with pytest.raises(ValueError, match="top_k is 5; it must be from 1 to the 4 experts"):
        kiln.nn.MoE(8, 8, 4, 5)
    with pytest.raises(TypeError, match="top_k must be an integer"):
        kiln.moe(torch.ones(2, 8), torch.ones(2, 4), torch.ones(4, 16, 8), torch.ones(4, 8, 8), top_k=None)
