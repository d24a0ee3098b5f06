"""The adapter for XTuner: alone, and in XTuner's own modules where a release with xtuner.v1 is installed."""

import sys

import pytest
import torch
from test_compile import Calls
from test_moe import D, E, I, assert_near, exact_group_gemm, exact_group_mlp, normal, results, weights

import kiln
import kiln.xtuner

COUNTS = [5, 0, 9, 1, 3, 2]


def modes(calls):
    """Each call's operation, and its tune_mode."""
    names = [[argument.name for argument in operator._schema.arguments] for operator, _ in calls.seen]
    given = [dict(zip(own, values, strict=False)) for own, (_, values) in zip(names, calls.seen, strict=True)]
    return [(operator.name(), own.get("tune_mode")) for (operator, _), own in zip(calls.seen, given, strict=True)]


def test_running_is_the_default_both_ways(device):
    inputs = [normal(device, 20, D), weights(device)[0], torch.tensor(COUNTS, device=device)]
    with Calls() as calls:
        found = results(kiln.xtuner.group_gemm, inputs)
        with kiln.options(tune_mode="static"):
            kiln.xtuner.group_gemm(*inputs)
    assert modes(calls) == [
        ("kiln::group_gemm", "running"),
        ("kiln::group_gemm_backward", "running"),
        ("kiln::group_gemm", "static"),
    ]
    assert_near(found[0], exact_group_gemm(inputs[0].double(), inputs[1].double(), inputs[2]), torch.bfloat16)


def test_installing_says_what_is_missing(monkeypatch):
    for name in ["xtuner", *(name for name in sys.modules if name.startswith("xtuner."))]:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ModuleNotFoundError, match=r"XTuner 1\.0 or later"):
        kiln.xtuner.install()
    with pytest.raises(TypeError, match="tunemode"):
        kiln.xtuner.install(tunemode="static")


@pytest.fixture
def layers():
    module = pytest.importorskip("xtuner.v1.module.decoder_layer.moe_decoder_layer")
    forward = module.MoEBlock.forward
    yield module
    kiln.xtuner.uninstall()
    assert module.MoEBlock.forward is forward


def block_of(layers, device, **settings):
    sizes = {"hidden_size": D, "moe_intermediate_size": I, "n_routed_experts": E}
    block = layers.MoEBlock(**sizes, moe_act_fn_cfg=layers.MoEActFnConfig(), **settings).to(device, torch.bfloat16)
    for linear, weight in zip((block.fused_w1w3, block.fused_w2), weights(device), strict=True):
        linear.weight.data = weight.flatten(0, 1)
    return block


def assert_block_is_right(block, device):
    x, counts = normal(device, 20, D).requires_grad_(), torch.tensor(COUNTS, device=device)
    parameters = [block.fused_w1w3.weight, block.fused_w2.weight]
    out = block(x, counts, decoding=False)
    found = [out.detach(), *torch.autograd.grad(out.sum(), [x, *parameters])]
    wide = [weight.double().unflatten(0, (E, -1)) for weight in parameters]
    for got, exact in zip(found, results(exact_group_mlp, [x.double(), *wide, counts]), strict=True):
        assert_near(got, exact.view(got.shape), torch.bfloat16)


@pytest.mark.parametrize(
    ("installed", "built", "expected"),
    [
        ({}, {}, ("kiln::group_mlp", "running")),
        ({"fused": False, "tune_mode": "static"}, {}, ("kiln::group_gemm", "static")),
        ({}, {"moe_bias": True}, ("kiln::group_gemm", "running")),
    ],
)
def test_a_block_of_experts(layers, device, installed, built, expected):
    kiln.xtuner.install(**installed)
    block = block_of(layers, device, **built)
    with Calls() as calls:
        assert_block_is_right(block, device)
    assert modes(calls)[0] == expected
    assert modes(calls)[-1] == (f"{expected[0]}_backward", expected[1])


def test_a_hooked_projection_is_still_called(layers, device):
    kiln.xtuner.install()
    block, seen = block_of(layers, device), []
    block.fused_w2.register_forward_hook(lambda *_: seen.append(True))
    assert_block_is_right(block, device)
    assert seen


@pytest.mark.parametrize("fused", [True, False])
def test_xtuner_compiles_the_block(layers, device, fused):
    from xtuner.v1.model.base import BaseModel

    name, forward = f"{layers.__name__}.MoEBlock.forward", layers.MoEBlock.forward
    kiln.xtuner.install(fused=fused)
    BaseModel._compile_overwrite(None, name, {"fullgraph": True, "backend": "aot_eager"})
    assert hasattr(layers.MoEBlock.forward, "get_compiler_config")
    assert_block_is_right(block_of(layers, device), device)
    layers.MoEBlock.forward = forward
