"""Attention, its gradients and its drop-in wrappers, against float64."""

import importlib
import inspect
import math
import os
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from checks import FLOATS, TOLERANCE, assert_ran, needs_gpu
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import kiln


def normal(device, *shape, dtype=torch.float16):
    return torch.randn(shape).to(device, dtype)


def integers(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def qkv(device, queries=130, keys=150, width=64, dtype=torch.float16):
    return [normal(device, 2, n, heads, width, dtype=dtype) for n, heads in [(queries, 4), (keys, 2), (keys, 2)]]


def exact(q, k, v, causal=False, scale=None, window=(-1, -1), softcap=0, mask=None, return_lse=False):
    k, v = (x.double().repeat_interleave(q.shape[-2] // x.shape[-2], -2) for x in (k, v))
    scores = torch.einsum("...shd,...thd->...hst", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = (torch.arange(-k.shape[-3], 0) - torch.arange(-q.shape[-3], 0)[:, None]).to(q.device)
    left, right = (math.inf if side < 0 else side for side in window)
    seen = (ahead >= -left) & (ahead <= (0 if causal else right))
    if mask is not None and mask.dtype == torch.bool:
        seen = seen & (mask[:, None, None] if mask.dim() == 2 else mask)
    elif mask is not None:
        scores = scores + mask
    weights = scores.masked_fill(~seen, -1e300).softmax(-1) * seen
    out = torch.einsum("...hst,...thd->...shd", weights, v)
    return (out, scores.masked_fill(~seen, -math.inf).logsumexp(-1)) if return_lse else out


def assert_near(got, want):
    """Rounded weights give each element an error that goes by its row, so the bound goes by the largest."""
    assert got.shape == want.shape
    assert (got - want).abs().max() <= TOLERANCE[got.dtype] * want.abs().max()
    assert (got - want).norm() <= TOLERANCE[got.dtype] / 2 * want.norm()


def assert_same_function(ours, reference, inputs):
    """In its result and in its gradients."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    out, want = ours(*inputs), reference(*wide)
    grad = torch.randn_like(out)
    assert out.dtype == inputs[0].dtype
    found = [out, *torch.autograd.grad(out, inputs, grad)]
    for got, wanted in zip(found, [want, *torch.autograd.grad(want, wide, grad.double())], strict=True):
        assert_near(got, wanted)


def assert_attends(inputs, **settings):
    assert_same_function(lambda *x: kiln.attention(*x, **settings), lambda *x: exact(*x, **settings), inputs)


def assert_tuned(operation, device):
    """The latest call ran on the tensor cores of this GPU, or of the one that it stands in for."""
    assert_ran(operation, device, gpu="sm80", hopper=None if "KILN_FORCE_ARCH" in os.environ else "sm90")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype(device, dtype):
    inputs = qkv(device, dtype=dtype)
    assert_attends(inputs, causal=True)
    kiln.attention(*inputs)
    (assert_ran if dtype == torch.float32 else assert_tuned)("attention", device)


@pytest.mark.parametrize("width", [8, 96, 128, 256])
def test_head_sizes(device, width):
    assert_attends(qkv(device, width=width))


def test_window_softcap_and_rows_that_see_nothing(device):
    assert_attends(qkv(device, queries=200, keys=140), window=(70, 5), softcap=2.0, scale=0.3)


def test_masks(device):
    keys = (torch.rand(2, 600) < 0.7).to(device)
    keys[1] = False
    inputs = qkv(device, keys=600)
    assert_attends(inputs, mask=keys)
    assert_attends(inputs, mask=(torch.rand(2, 1, 130, 600) < 0.5).to(device))
    assert_attends(inputs, mask=normal(device, 4, 1, 600))
    (out, lse), (_, want) = (f(*inputs, mask=keys, return_lse=True) for f in (kiln.attention, exact))
    assert (out[1] == 0).all()
    torch.testing.assert_close(lse, want.float(), atol=1e-4, rtol=0)


def test_a_packed_qkv_is_read_in_place_and_a_sum_passes_back(device):
    packed = normal(device, 2, 140, 3, 2, 64).requires_grad_()
    out = kiln.attention(*packed.unbind(2), causal=True)
    assert_tuned("attention", device)
    wide = packed.detach().double().requires_grad_()
    out.sum().backward()
    exact(*wide.unbind(2), causal=True).sum().backward()
    assert_near(packed.grad, wide.grad)


def test_slices_and_inputs_that_start_one_element_into_a_buffer(device):
    heads = normal(device, 1, 5, 24, 64)
    inputs = [heads[:, :, first : first + 8] for first in (0, 8, 16)]
    assert_attends(inputs)
    assert_attends([normal(device, x.numel() + 1)[1:].view(x.shape) for x in inputs])
    assert_attends([x.mT.contiguous().mT for x in inputs])


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_empty_sequences(device, queries, keys):
    inputs = [x.requires_grad_() for x in qkv(device, queries, keys)]
    out = kiln.attention(*inputs)
    assert out.shape == inputs[0].shape
    for result in (out, *torch.autograd.grad(out.sum(), inputs)):
        assert (result == 0).all()


@needs_gpu
def test_float32_takes_linear_memory():
    q, k, v = (x.requires_grad_() for x in normal("cuda", 3, 1, 8192, 1, 16, dtype=torch.float32))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kiln.attention(q, k, v).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 16 * q.nbytes  # the scores would take 512 times


@needs_gpu
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("spread", [1, 8, 64])
def test_the_error_is_at_most_twice_that_of_pytorch(dtype, spread):
    q, k, v, grad = normal("cuda", 4, 1, 1000, 2, 64, dtype=dtype)

    def results(attend, dtype):
        inputs = [x.to(dtype).detach().requires_grad_() for x in (q * spread, k, v)]
        out = attend(*(x.transpose(1, 2) for x in inputs), is_causal=True).transpose(1, 2)
        return out, *torch.autograd.grad(out, inputs, grad.to(dtype))

    ours, theirs = results(kiln.scaled_dot_product_attention, dtype), results(F.scaled_dot_product_attention, dtype)
    for own, other, want in zip(ours, theirs, results(F.scaled_dot_product_attention, torch.float64), strict=True):
        assert (own - want).norm() <= 2 * (other - want).norm()


def large(*shape, copies):
    """A tensor of more than 2^31 elements, if the GPU has room for so many of them."""
    assert math.prod(shape) > 2**31
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 2 * copies * math.prod(shape):
        pytest.skip("the GPU has too little free memory")
    return torch.randn(shape, device="cuda", dtype=torch.float16)


@needs_gpu
def test_gradients_past_2_to_the_31_elements():
    tokens = large(65540, 128, 4, 64, copies=8)
    q, k, v, grad = (tokens[first : first + 65537] for first in range(4))
    inputs = [x.requires_grad_() for x in (q, k, v)]
    out = kiln.attention(*inputs, causal=True)
    assert_tuned("attention", "cuda")
    found = [out, *torch.autograd.grad(out, inputs, grad)]
    for batches in (slice(2), slice(-2, None)):
        wide = [x[batches].detach().double().requires_grad_() for x in inputs]
        want = exact(*wide, causal=True)
        for got, wanted in zip(found, [want, *torch.autograd.grad(want, wide, grad[batches].double())], strict=True):
            assert_near(got[batches], wanted)


@needs_gpu
@pytest.mark.parametrize("paged", [False, True])
def test_decoding_past_2_to_the_31_elements(paged):
    k = large(4100, 4096, 2, 64, copies=3)
    v, (q, k_new, v_new) = torch.randn_like(k), (normal("cuda", 4100, 1, heads, 64) for heads in (4, 2, 2))
    caches = [x.view(-1, 16, 2, 64) if paged else x for x in (k, v)]
    table = torch.arange(4100 * 256, dtype=torch.int32, device="cuda").view(4100, -1) if paged else None
    out = kiln.attention_decode(q, *caches, integers("cuda", [4095] * 4100), k_new=k_new, v_new=v_new, page_table=table)
    assert_tuned("attention_decode", "cuda")
    assert torch.equal(k[:, -1:], k_new)
    assert torch.equal(v[:, -1:], v_new)
    assert_near(out[-2:], exact(q[-2:], k[-2:], v[-2:]))


@needs_gpu
def test_a_stride_of_2_to_the_31():
    dense = normal("cuda", 1, 2, 2, 64)
    apart = large(2**31 + 128, copies=2).as_strided(dense.shape, (0, 2**31, 64, 1)).copy_(dense)

    def results(x):
        decoded = kiln.attention_decode(x, x, x, integers("cuda", [2]))
        out = kiln.attention(x.requires_grad_(), x, x)
        return decoded, out, *torch.autograd.grad(out, x, x.detach())

    torch.testing.assert_close(results(apart), results(dense), atol=0, rtol=0)


def exact_packed(q, k, v, query_offsets, key_offsets, **settings):
    spans = zip(pairwise(query_offsets), pairwise(key_offsets), strict=True)
    return torch.cat([exact(q[a:b], k[c:d], v[c:d], **settings) for (a, b), (c, d) in spans])


def test_varlen(device):
    offsets = [0, 0, 12, 150, 150], [0, 25, 42, 251, 280]
    given = [integers(device, values) for values in offsets]
    assert_same_function(
        lambda *x: kiln.flash_attn_varlen_func(*x, *given, 138, 209, causal=True),
        lambda *x: exact_packed(*x, *offsets, causal=True),
        [x[0] for x in qkv(device, 150, 280)],
    )


def test_varlen_with_pages(device):
    q, (k, v) = normal(device, 9, 4, 64), normal(device, 2, 4, 16, 2, 64)
    table, offsets = integers(device, [[3, 1], [0, 2]]), ([0, 4, 9], [0, 20, 27])
    out = kiln.flash_attn_varlen_func(q, k, v, *(integers(device, x) for x in offsets), 5, 20, block_table=table)
    assert_near(out, exact_packed(q, *(torch.cat([x[3], x[1, :4], x[0, :7]]) for x in (k, v)), *offsets))


@pytest.mark.parametrize("deterministic", [False, True])
def test_flash_attn_func(device, deterministic):
    assert_same_function(
        lambda *x: kiln.flash_attn_func(*x, 0.0, 0.2, True, (50, -1), deterministic=deterministic),
        lambda *x: exact(*x, True, 0.2, (50, -1)),
        qkv(device),
    )


def rotate(x, cos, sin, positions, interleaved):
    pairs, out = cos.shape[1], x.double().clone()
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    cos, sin = cos[positions, None].double(), sin[positions, None].double()
    out[..., first], out[..., second] = (
        x[..., first] * cos - x[..., second] * sin,
        x[..., first] * sin + x[..., second] * cos,
    )
    return out


@pytest.mark.parametrize(("causal", "interleaved"), [(True, False), (False, True)])
def test_kvcache_appends_rotates_and_skips_padding(device, causal, interleaved):
    q, k, v = qkv(device, 3, 3)
    caches, angles = normal(device, 2, 3, 400, 2, 64), normal(device, 400, 16, dtype=torch.float32)
    lengths, slots, starts = [300, 17], [2, 0], [40, 0]
    want_caches, cos, sin = caches.double(), angles.cos(), angles.sin()
    out = kiln.flash_attn_with_kvcache(
        *(q, *caches, k, v, cos, sin),
        *(integers(device, x) for x in (lengths, slots, starts)),
        causal=causal,
        rotary_interleaved=interleaved,
    )
    for b, (length, slot, start) in enumerate(zip(lengths, slots, starts, strict=True)):
        new = torch.arange(length, length + 3)
        want_caches[0, slot, new], want_caches[1, slot, new] = rotate(k[b], cos, sin, new, interleaved), v[b].double()
        turned = rotate(q[b], cos, sin, new if causal else new[:1], interleaved)
        assert_near(out[b], exact(turned, *want_caches[:, slot, start : length + 3], causal=causal))
    assert_near(caches, want_caches)


def test_kvcache_conventions(device):
    q, k, v = qkv(device, 1, 300)
    assert_near(kiln.flash_attn_with_kvcache(q, k, v, num_splits=1), exact(q, k, v))
    assert_tuned("attention_decode", device)
    assert_near(kiln.flash_attn_with_kvcache(q, k, v, cache_seqlens=7), exact(q, k[:, :7], v[:, :7]))
    assert (kiln.flash_attn_with_kvcache(q, k, v, cache_seqlens=0, return_softmax_lse=True)[1] == math.inf).all()


def test_decode_with_pages_and_a_window(device):
    q, k, v = qkv(device, 2, 320)
    order = torch.randperm(40, device=device)
    pages = [x.view(40, 16, 2, 64)[order] for x in (k, v)]
    table = order.argsort().int().view(2, 20)
    out = kiln.attention_decode(q, *pages, integers(device, [320, 35]), page_table=table, window=(200, None))
    for b, length in enumerate([320, 35]):
        assert_near(out[b], exact(q[b], k[b, :length], v[b, :length], causal=True, window=(200, -1)))


@pytest.mark.parametrize("width", [9, 100])
def test_decode_with_heads_that_are_not_aligned(device, width):
    q, k, v = qkv(device, 1, 300, width)
    out = kiln.attention_decode(q, k, v, integers(device, [300, 300]))
    assert_ran("attention_decode", device, gpu="sm80")
    assert_near(out, exact(q, k, v))


@needs_gpu
def test_a_graph_follows_the_lengths():
    (q, k, v), (k_new, v_new) = qkv("cuda", 1, 5000), normal("cuda", 2, 2, 1, 2, 64)
    lengths, graph = integers("cuda", [1, 1]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kiln.attention_decode(q, k, v, lengths, k_new=k_new, v_new=v_new)
    for length in (4999, 3, 700):
        lengths.fill_(length)
        graph.replay()
        assert torch.equal(k[:, length], k_new[:, 0])
        assert_near(out, exact(q, k[:, : length + 1], v[:, : length + 1]))


@pytest.mark.parametrize(
    ("shapes", "settings"),
    [
        ([(2, 4, 30, 64), (2, 4, 50, 64), (2, 4, 50, 64)], {"is_causal": True}),
        ([(2, 4, 50, 64), (2, 2, 30, 64), (2, 2, 30, 64)], {"is_causal": True, "enable_gqa": True}),
        ([(2, 4, 30, 64), (2, 2, 50, 64), (2, 1, 50, 64)], {"enable_gqa": True, "scale": 0.2}),
        ([(30, 64), (50, 64), (50, 24)], {"attn_mask": (30, 50)}),
        ([(4, 30, 24), (1, 50, 24), (1, 50, 64)], {"attn_mask": (4, 1, 50)}),
        ([(3, 2, 4, 30, 64), (2, 4, 50, 64), (1, 1, 4, 50, 64)], {"attn_mask": (2, 1, 30, 50)}),
    ],
)
def test_scaled_dot_product_attention(device, shapes, settings):
    if "attn_mask" in settings:
        settings = {"attn_mask": (torch.rand(settings["attn_mask"]) < 0.8).to(device)}
    assert_same_function(
        lambda *x: kiln.scaled_dot_product_attention(*x, **settings),
        lambda *x: F.scaled_dot_product_attention(*x, **settings),
        [normal(device, *shape) for shape in shapes],
    )


@pytest.mark.parametrize("make_bias", [causal_lower_right, causal_upper_left])
@pytest.mark.parametrize(("queries", "keys"), [(5, 9), (9, 9)])
def test_a_causal_bias_stands_for_its_mask(device, make_bias, queries, keys):
    q, k, v = (normal(device, 2, 2, length, 64) for length in (queries, keys, keys))
    bias = make_bias(queries, keys)
    want = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), bias._materialize(device))
    assert_near(kiln.scaled_dot_product_attention(q, k, v, bias), want)
    with pytest.raises(ValueError, match="CausalBias is 3 x 3"):
        kiln.scaled_dot_product_attention(q, k, v, make_bias(3, 3))


def test_keys_that_no_query_sees_are_checked_too():
    q, k = torch.randn(1, 2, 3, 8), torch.randn(1, 2, 7, 8)
    with pytest.raises(ValueError, match="key has 7 tokens but value has 6"):
        kiln.scaled_dot_product_attention(q, k, k[:, :, :6], is_causal=True)
    with pytest.raises(ValueError, match="attn_mask is"):
        kiln.scaled_dot_product_attention(q, k, k, torch.zeros(3, 9), is_causal=True)


def test_a_mask_of_the_lowest_float_acts_as_in_pytorch(device):
    q, k, v = normal(device, 3, 1, 2, 20, 64, dtype=torch.bfloat16)
    mask = torch.full((20, 20), torch.finfo(q.dtype).min, dtype=q.dtype, device=device).triu()
    want = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask.double())
    assert_near(kiln.scaled_dot_product_attention(q, k, v, mask), want)


def test_the_wrappers_take_their_owners_arguments_in_order():
    options = "softmax_scale causal window_size softcap"
    plain = f"dropout_p {options} alibi_slopes deterministic return_attn_probs"
    cache = "rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad block_table"
    for wrapper, names in {
        kiln.flash_attn_func: f"q k v {plain}",
        kiln.flash_attn_varlen_func: f"q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {plain} block_table",
        kiln.flash_attn_with_kvcache: f"q k_cache v_cache k v {cache} {options} rotary_interleaved alibi_slopes"
        " num_splits return_softmax_lse",
    }.items():
        assert list(inspect.signature(wrapper).parameters) == names.split()
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    ours = inspect.signature(kiln.scaled_dot_product_attention).parameters.values()
    assert [(x.name, x.kind == x.KEYWORD_ONLY) for x in ours] == [(x.name, x.kwarg_only) for x in schema.arguments]


def test_what_is_refused_is_named():
    q = torch.randn(1, 2, 2, 8)
    for name, value in [("dropout_p", 0.1), ("alibi_slopes", q), ("return_attn_probs", True)]:
        wrappers = [
            (kiln.flash_attn_func, ()),
            (kiln.flash_attn_varlen_func, (None, None, 2, 2)),
            (kiln.flash_attn_with_kvcache, ()),
            (kiln.scaled_dot_product_attention, ()),
        ]
        for wrapper, more in wrappers:
            if name in inspect.signature(wrapper).parameters:
                with pytest.raises(NotImplementedError, match=name):
                    wrapper(q, q, q, *more, **{name: value})
    with pytest.raises(RuntimeError, match="score_mask requires a gradient"):
        kiln.attention(q, q, q, mask=torch.zeros(1, 2, 2, requires_grad=True))
    with pytest.raises(TypeError, match="window must be a pair"):
        kiln.attention(q, q, q, window=4)
    with pytest.raises(TypeError, match="key must be a torch tensor, not ndarray"):
        kiln.scaled_dot_product_attention(q, q.numpy(), q)
    with pytest.raises(ValueError, match="enable_gqa"):
        kiln.scaled_dot_product_attention(q.repeat(1, 2, 1, 1), q, q)


def test_opcheck(device):
    importlib.import_module("kiln.torch_ops")
    operators, (q, k, v) = torch.ops.kiln, qkv(device, 3, 20)
    wanted = {"causal": True, "lse_dtype": torch.float32}
    out, lse = operators.attention(q, k, v, **wanted)
    torch.library.opcheck(operators.attention.default, tuple(x.detach().requires_grad_() for x in (q, k, v)), wanted)
    given = {"out": out, "lse": lse, "grad_out": torch.randn_like(out), "causal": True}
    torch.library.opcheck(operators.attention_backward.default, (q, k, v), given)
    new = {"k_new": normal(device, 2, 3, 2, 64), "v_new": normal(device, 2, 3, 2, 64)}
    torch.library.opcheck(operators.attention_decode.default, (q, k, v, integers(device, [17, 4])), new)


def test_compiled_calls_have_no_graph_break(device):
    def layer(q, k, v):
        out = kiln.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), enable_gqa=True)
        return kiln.flash_attn_func(out.transpose(1, 2), k, v, causal=True)

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_function(compiled, lambda q, k, v: exact(exact(q, k, v), k, v, causal=True), qkv(device, 20, 30))

    (q, k, v), new = qkv(device, 1, 30), normal(device, 2, 1, 2, 64)
    step = torch.compile(kiln.flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    out = step(q, k, v, new, new, cache_seqlens=integers(device, [29, 29]))
    assert torch.equal(k[:, 29:], new)
    assert_near(out, exact(q, k, v))


def test_autocast_rounds_the_inputs(device):
    inputs = [x.requires_grad_() for x in qkv(device, dtype=torch.float32)]
    with torch.autocast(device, torch.bfloat16):
        out = kiln.attention(*inputs)
    out.sum().backward()
    assert (out.dtype, inputs[0].grad.dtype) == (torch.bfloat16, torch.float32)
