"""The GEMM over ragged groups."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_ran, needs_gpu

import kiln

BOUNDS = [0, 162, 162, 300, 303]


def normal(device, *shape):
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


@pytest.mark.parametrize("gathered", [False, True])
def test_each_group_of_rows_has_its_own_matrix_and_bias(device, gathered):
    x, weights, bias = normal(device, 303, 72), normal(device, 4, 80, 72) / 8, normal(device, 4, 80)
    tokens = torch.randint(303, (303,), device=device) if gathered else None
    offsets = torch.tensor(BOUNDS, dtype=torch.int32, device=device)
    out = kiln.gemm(x, weights.mT, bias=bias, activation="swiglu", cu_seqlens_m=offsets, A_idx=tokens)
    assert_ran("gemm_ragged_m", device, gpu="sm80", hopper="sm90")
    rows = (x[tokens] if gathered else x).double()
    groups = [F.linear(rows[i:j], weights[e].double(), bias[e].double()) for e, (i, j) in enumerate(pairwise(BOUNDS))]
    gate, up = torch.cat(groups).chunk(2, dim=1)
    assert_close(out, F.silu(gate) * up)


@pytest.mark.parametrize("gathered", [False, True])
def test_each_group_along_k_adds_to_its_own_result(device, gathered):
    x, grad, total = normal(device, 303, 72), normal(device, 303, 40), normal(device, 4, 72, 40).float()
    tokens = torch.randint(303, (303,), device=device) if gathered else None
    rows = (x[tokens] if gathered else x).double()
    exact = total + torch.stack([rows[i:j].T @ grad[i:j].double() for i, j in pairwise(BOUNDS)])
    kiln.gemm_add(x.T, grad, total, total, cu_seqlens_k=torch.tensor(BOUNDS, device=device), A_idx=tokens)
    assert_ran("gemm_ragged_k", device, gpu="sm80", hopper="sm90")
    assert_close(total, exact)


def test_no_rows_give_no_rows_and_zero_sums(device):
    x, offsets = normal(device, 0, 16), torch.zeros(3, dtype=torch.int32, device=device)
    assert kiln.gemm(x, normal(device, 2, 16, 8), cu_seqlens_m=offsets).shape == (0, 8)
    assert torch.equal(kiln.gemm(x.T, x, cu_seqlens_k=offsets), x.new_zeros(2, 16, 16))


def test_compiled_code_takes_any_number_of_rows():
    def both(x, weights, offsets, tokens):
        y = kiln.gemm(x, weights, cu_seqlens_m=offsets)
        return kiln.gemm(x.T, y, cu_seqlens_k=offsets, A_idx=tokens)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (9, 21):
        given = normal("cpu", rows, 16), normal("cpu", 2, 16, 8), torch.tensor([0, 4, rows]), torch.randperm(rows)
        assert torch.equal(compiled(*given), both(*given))


def test_wrong_calls_are_explained():
    x, offsets = torch.ones(4, 4), torch.tensor([0, 4])
    with pytest.raises(ValueError, match="only one of"):
        kiln.gemm(x, x, cu_seqlens_m=offsets, cu_seqlens_k=offsets)
    with pytest.raises(ValueError, match="A_idx needs"):
        kiln.gemm(x, x, A_idx=offsets)
    with pytest.raises(ValueError, match=r"b is 4 x 4; its shape must be \[B, K, N\]"):
        kiln.gemm(x, x, cu_seqlens_m=offsets)
    with pytest.raises(ValueError, match="a is 2 x 4 x 4; batch must be 1"):
        kiln.gemm(x.expand(2, 4, 4), x[None], cu_seqlens_m=offsets)
    with pytest.raises(RuntimeError, match="requires a gradient"):
        kiln.gemm(x.requires_grad_(), x[None], cu_seqlens_m=offsets)


@needs_gpu
def test_the_last_of_many_large_experts():
    x, weights = normal("cuda", 200, 2048), normal("cuda", 513, 2048, 2048)
    offsets = torch.tensor([0] + [70] * 512 + [200], device="cuda")
    assert_close(kiln.gemm(x, weights, cu_seqlens_m=offsets)[70:], x[70:].double() @ weights[512].double())
    kiln.gemm(x.T, x, weights, cu_seqlens_k=offsets)
    assert_close(weights[512], x[70:].double().T @ x[70:].double())
    assert not weights[511].any()


@pytest.mark.parametrize(("ragged", "shape"), [("cu_seqlens_m", (2, 8, 8)), ("cu_seqlens_k", (8, 8))])
def test_autocast_converts_the_operands(device, ragged, shape):
    a, b = torch.randn(8, 8, device=device), torch.randn(shape, device=device)
    offsets = {ragged: torch.tensor([0, 3, 8], device=device)}
    with torch.autocast(device, torch.bfloat16):
        out = kiln.gemm(a.bfloat16(), b, **offsets)
    assert torch.equal(out, kiln.gemm(a.bfloat16(), b.bfloat16(), **offsets))
