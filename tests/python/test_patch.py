"""kiln.patch() on tiny random models of each kind, and on a small trained one."""

import copy
import inspect
import os
import pickle
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from causal_models import MODELS, assert_alike, batch, errors, outcome, patched, tiny
from checks import families, needs_gpu, on_hopper, run_python
from test_compile import Calls

import kiln

LISTED = ["llama", "mistral", "mixtral", "qwen2_moe", "qwen3_moe"]


def operations(model, inputs):
    with Calls() as calls:
        model(**inputs)
    return Counter(operator.name().removeprefix("kiln::") for operator, _ in calls.seen)


@pytest.mark.parametrize("name", MODELS)
def test_every_part_is_replaced_and_matches(name, device):
    plain, inputs = tiny(name, device), batch(device)
    model = copy.deepcopy(plain)
    report = kiln.patch(model)
    mlps, experts = 0 if name in ("mixtral", "qwen3_moe") else 2, 2 if "num_experts_per_tok" in MODELS[name] else 0
    norms = 9 if name.startswith("qwen3") else 5
    assert Counter(report.replaced.values()) == Counter(norm=norms, attention=2, mlp=mlps, experts=experts, loss=1)
    ran = Counter(rmsnorm=norms, rotary=4, attention=2, mlp=mlps, moe_experts=experts, linear_cross_entropy=1)
    assert operations(model, inputs) == ran
    got = outcome(model, inputs)
    assert ("aux_loss" in got) == bool(experts)
    assert_alike(got, outcome(plain, inputs))


@needs_gpu
@pytest.mark.parametrize("name", LISTED)
def test_bfloat16_is_as_accurate_as_the_plain_model(name):
    """With every expert chosen, since rounding would otherwise send some token another way."""
    every_expert = {"num_experts_per_tok": 4} if "num_experts_per_tok" in MODELS[name] else {}
    plain, inputs = tiny(name, "cuda", **every_expert).bfloat16(), batch("cuda", length=200)
    exact = outcome(copy.deepcopy(plain).float(), inputs)
    ours, theirs = (errors(outcome(model, inputs), exact) for model in (patched(plain), plain))
    assert not {key: (error, theirs[key]) for key, error in ours.items() if not error <= max(2 * theirs[key], 2**-8)}


@needs_gpu
@pytest.mark.parametrize("name", LISTED)
def test_training_under_autocast_follows_the_plain_model(name):
    def losses(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        for step in range(20):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(**batches[step % 2]).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    plain, batches = tiny(name, "cuda"), [batch("cuda", length=200) for _ in range(2)]
    ours, theirs = list(losses(patched(plain))), list(losses(plain))
    assert theirs[-1] < 0.95 * theirs[0]
    assert ours == pytest.approx(theirs, rel=0.01)


@needs_gpu
def test_bfloat16_runs_on_tuned_families():
    class Families(Calls):
        def __torch_dispatch__(self, operator, *rest, **keywords):
            result = super().__torch_dispatch__(operator, *rest, **keywords)
            ran.update(families() if operator.namespace == "kiln" else ())
            return result

    ran, model = set(), patched(tiny("qwen2_moe", "cuda").bfloat16())
    with Families():
        outcome(model, batch("cuda", "left", length=200))
    assert {"rmsnorm_vector", "rotary_vector", "cross_entropy_fused_vector"} <= ran
    if on_hopper("cuda"):
        assert {"attention_sm90", "attention_backward_sm90", "gemm_sm90", "gemm_ragged_m_sm90"} <= ran
        assert not {family for family in ran if family.startswith(("gemm", "attention")) and "general" in family}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("name", "attention"), [("llama", "sdpa"), ("mistral", "sdpa"), ("mistral", "eager")])
def test_padding(name, attention, side, device):
    plain, inputs = tiny(name, device), batch(device, side)
    plain.set_attn_implementation(attention)
    assert_alike(outcome(patched(plain), inputs), outcome(plain, inputs))


def test_sequences_that_are_packed_by_their_positions(device):
    plain = tiny("llama", device)
    inputs = batch(device) | {"position_ids": torch.arange(36, device=device).view(3, 12) % 5, "use_cache": False}
    assert_alike(outcome(patched(plain), inputs), outcome(plain, inputs))


@pytest.mark.parametrize(
    ("name", "padding", "cache"),
    [("llama", "left", None), ("mistral", "left", None), ("qwen3_moe", None, None), ("llama", None, "static")],
)
def test_generate(name, padding, cache, device):
    plain, inputs = tiny(name, device).eval(), batch(device, padding)
    plain.config.output_router_logits = False
    del inputs["labels"]
    inputs |= {"max_new_tokens": 4, "cache_implementation": cache, "disable_compile": True, "eos_token_id": None}
    ours, theirs = (
        model.generate(**inputs, return_dict_in_generate=True, output_logits=True) for model in (patched(plain), plain)
    )
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant, device):
    plain, inputs = tiny("llama", device), batch(device, "left")
    model = patched(plain)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_alike(outcome(model, inputs), outcome(plain, inputs))


def test_autocast(device):
    def under_autocast(model):
        return outcome(model, inputs, torch.autocast(device, torch.bfloat16)(model.forward))

    plain, inputs = tiny("qwen3", device), batch(device)
    exact, got = outcome(copy.deepcopy(plain), inputs), under_autocast(patched(plain))
    assert all(value.dtype == torch.float32 for value in got.values())
    assert max(errors(got, exact).values()) <= 2 * max(errors(under_autocast(plain), exact).values())


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=needs_gpu)])
def test_torch_compile_makes_one_graph(backend):
    device = "cuda" if backend == "inductor" else "cpu"
    plain, inputs = tiny("qwen2_moe", device, num_hidden_layers=1, output_router_logits=False), batch(device, "left")
    model = patched(plain)
    assert_alike(outcome(model, inputs, torch.compile(model, fullgraph=True, backend=backend)), outcome(plain, inputs))


def test_the_losses_keywords_and_when_there_are_logits():
    plain, inputs = tiny("llama"), batch()
    model = patched(plain)
    inputs |= {"num_items_in_batch": torch.tensor(50), "shift_labels": inputs["labels"].flip(0), "ignore_index": 5}
    assert_alike(outcome(model, inputs), outcome(plain, inputs))
    assert model(**inputs).logits is None
    assert model(**inputs, return_dict=False)[0] == model(**inputs).loss
    logits = plain(**inputs).logits
    torch.testing.assert_close(patched(plain, leave=["loss"])(**inputs).logits, logits)
    torch.testing.assert_close(model.eval()(**inputs).logits, logits)


@pytest.mark.parametrize("scored", [0, 4])
def test_ignored_tokens_do_not_reach_the_head(scored):
    model, inputs = patched(tiny("llama")), batch()
    inputs["labels"] = inputs["labels"].where(torch.arange(12) >= 12 - scored, -100)
    with Calls() as calls:
        loss = model(**inputs).loss
    assert calls.seen[-1][1][0].shape == (3 * scored, 64)
    loss.backward()
    assert all(parameter.grad.any() == (scored > 0) for parameter in model.parameters())


def test_it_changes_one_instance_and_can_be_undone():
    model, inputs = tiny("mixtral"), batch()
    sibling, before, signature = type(model)(model.config), model.state_dict(), inspect.signature(model.forward)
    logits = model(**inputs).logits
    assert kiln.patch(model) == kiln.patch(model)
    assert [(key, value.data_ptr()) for key, value in model.state_dict().items()] == [
        (key, value.data_ptr()) for key, value in before.items()
    ]
    assert inspect.signature(model.forward) == signature
    assert not operations(sibling, inputs)
    twin = copy.deepcopy(model)
    kiln.unpatch(model)
    assert not operations(model, inputs)
    assert torch.equal(model(**inputs).logits, logits)
    assert operations(twin, inputs)


def test_a_pickled_model_comes_back_unpatched():
    model, inputs = pickle.loads(pickle.dumps(patched(tiny("llama")))), batch()
    assert not operations(model, inputs)
    assert "loss" in kiln.patch(model).replaced.values()


def test_what_an_mlp_runs_is_not_reported_as_left():
    left = {name.rpartition(".")[2] for name in kiln.patch(tiny("llama")).left}
    assert left == {"embed_tokens", "q_proj", "k_proj", "v_proj", "o_proj"}


def test_the_report_says_what_was_left_and_why():
    model = tiny("llama", attention_dropout=0.1, hidden_act="tanh")
    model.loss_function = model.loss_function
    model.model.norm.forward = partial(model.model.norm.forward)
    report = kiln.patch(model)
    assert report.left["model.layers.1.self_attn"] == "Kiln's attention has no dropout"
    assert operations(model, batch()) == {"rmsnorm": 4}
    assert str(report).splitlines() == [
        "replaced norm x 4",
        "left the model x 1: it has a loss function of its own",
        "left embed_tokens x 1, q_proj x 2, k_proj x 2, v_proj x 2, o_proj x 2, gate_proj x 2, up_proj x 2, "
        "down_proj x 2, lm_head x 1: not a part that Kiln replaces",
        "left self_attn x 2: Kiln's attention has no dropout",
        "left mlp x 2: Kiln has no gated form of tanh",
        "left norm x 1: another library has replaced a forward method",
    ]


def test_adapters_hooks_and_attention_weights_still_work():
    plain, inputs = tiny("llama"), batch()
    plain.set_attn_implementation("eager")
    model = patched(plain)
    for each in (plain, model):
        first, second = (layer.mlp for layer in each.model.layers)
        first.up_proj = torch.nn.Sequential(first.up_proj, torch.nn.Tanh())
        for hooked in (second.down_proj, each.lm_head):
            hooked.register_forward_hook(lambda module, given, out: 2 * out)
    assert_alike(outcome(model, inputs), outcome(plain, inputs))
    torch.testing.assert_close(*(each(**inputs, output_attentions=True).attentions for each in (model, plain)))


def test_bad_arguments_are_named(tiny_gpt2):
    with pytest.raises(ValueError, match="GPT2LMHeadModel has no part of these models: Llama, Mistral"):
        kiln.patch(tiny_gpt2)
    with pytest.raises(ValueError, match="leave is 'loss'; it must be a collection"):
        kiln.patch(tiny_gpt2, leave="loss")
    with pytest.raises(TypeError, match="not str"):
        kiln.patch("llama")


def test_ddp_and_fsdp2_with_two_workers():
    script = Path(__file__).with_name("two_workers.py")
    arguments = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    printed = run_python(
        "-m", "torch.distributed.run", *arguments, "--local-addr", "127.0.0.1", script,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}, timeout=300,
    )  # fmt: skip
    assert printed.count("agrees") == 2


def test_a_trained_model_gives_the_same_greedy_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    inputs = {**tokenizer("The capital of France is", return_tensors="pt"), "max_new_tokens": 8, "do_sample": False}
    expected = model.generate(**inputs)
    assert Counter(kiln.patch(model).replaced.values()) == {"norm": 61, "attention": 30, "mlp": 30, "loss": 1}
    assert torch.equal(model.generate(**inputs), expected)
    assert "Paris" in tokenizer.decode(expected[0])
