"""Attention under the names, signatures and conventions of FlashAttention 2 and of PyTorch. They take torch tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from kiln._attention import attention, attention_decode
from kiln._call import Options, with_defaults

if TYPE_CHECKING:
    from torch import Tensor


def _refuse(dropout_p: float = 0.0, alibi_slopes: object = None, return_attn_probs: bool = False) -> None:
    if dropout_p != 0:
        raise NotImplementedError(f"dropout_p is {dropout_p}; Kiln's attention has no dropout")
    if alibi_slopes is not None:
        raise NotImplementedError("alibi_slopes is given; Kiln's attention has no ALiBi")
    if return_attn_probs:
        raise NotImplementedError("return_attn_probs is set; Kiln's attention does not return probabilities")


def _require_tensors(**given: object) -> None:
    import torch

    for name, value in given.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{name} must be a torch tensor, not {type(value).__name__}; kiln.attention takes any array"
            )


def _determinism(deterministic: bool) -> Options:
    """A block of options that asks for more than the flag does has its way."""
    if with_defaults({}).get("determinism") in ("repeatable", "batch_invariant"):
        return {}
    return {"determinism": "repeatable" if deterministic else "free"}


def _window(window_size: tuple[int, int]) -> tuple[int, int]:
    left, right = window_size
    return max(left, -1), max(right, -1)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    """FlashAttention's function of this name, without dropout, ALiBi or returned probabilities."""
    _refuse(dropout_p, alibi_slopes, return_attn_probs)
    window, options = _window(window_size), _determinism(deterministic)
    return attention(q, k, v, causal=causal, scale=softmax_scale, window=window, softcap=max(softcap, 0.0), **options)


def _pack_pages(cache: Tensor, block_table: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """Copies the sequences' keys end to end. The rows after the last offset are whatever was at hand."""
    import torch

    sequences, (pages, page_size) = offsets.shape[0] - 1, cache.shape[:2]
    row = torch.arange(sequences * longest, dtype=offsets.dtype, device=cache.device)
    sequence = torch.searchsorted(offsets[1:].contiguous(), row, right=True).clamp(max=sequences - 1)
    position = (row - offsets[sequence]).clamp(0, block_table.shape[1] * page_size - 1)
    return cache[block_table[sequence, position // page_size].clamp(0, pages - 1), position % page_size]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor:
    """Likewise. The two maxima are promises about the offsets, which Kiln needs only to gather paged keys."""
    _refuse(dropout_p, alibi_slopes, return_attn_probs)
    _require_tensors(q=q, k=k, v=v)
    if block_table is not None:
        k = _pack_pages(k, block_table, cu_seqlens_k, max_seqlen_k)
        v = _pack_pages(v, block_table, cu_seqlens_k, max_seqlen_k)
    return attention(
        q,
        k,
        v,
        causal=causal,
        scale=softmax_scale,
        window=_window(window_size),
        softcap=max(softcap, 0.0),
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        **_determinism(deterministic),
    )


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Likewise, and as there it has no gradient. A `num_splits` above 0 makes the split independent of the batch."""
    import torch

    _refuse(alibi_slopes=alibi_slopes)
    _require_tensors(q=q, k_cache=k_cache, v_cache=v_cache)
    if cache_batch_idx is not None and block_table is not None:
        raise ValueError("cache_batch_idx and block_table cannot both be given")
    if cache_seqlens is None:
        if k is not None:
            raise ValueError("k needs cache_seqlens, which says where it goes")
        cache_seqlens = k_cache.shape[1] * (1 if block_table is None else block_table.shape[1])
    if not isinstance(cache_seqlens, torch.Tensor):
        cache_seqlens = torch.full(q.shape[:1], cache_seqlens, dtype=torch.int32, device=q.device)
    options: Options = {"determinism": "batch_invariant"} if num_splits > 0 else {}
    with torch.no_grad():
        result = attention_decode(
            q,
            k_cache,
            v_cache,
            cache_seqlens,
            k_new=k,
            v_new=v,
            page_table=block_table if cache_batch_idx is None else cache_batch_idx[:, None],
            cache_starts=cache_leftpad,
            cos=rotary_cos,
            sin=rotary_sin,
            interleaved=rotary_interleaved,
            causal=causal,
            scale=softmax_scale,
            window=_window(window_size),
            softcap=max(softcap, 0.0),
            return_lse=return_softmax_lse,
            **options,
        )
    if not return_softmax_lse:
        return result
    out, lse = result
    return out, lse.masked_fill(lse == -math.inf, math.inf)  # FlashAttention's mark for a query that sees no key


def _by_token(tensor: Tensor, leading: tuple[int, ...], heads: int, width: int) -> Tensor:
    """[..., H, S, E] as [B, S, H, D]. It is a view, unless it has to be widened or its leading dimensions merged."""
    import torch

    if tensor.shape[-1] < width:
        tensor = torch.nn.functional.pad(tensor, (0, width - tensor.shape[-1]))
    if tensor.shape[-3] not in (1, heads):
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    shape = (heads, *tensor.shape[-2:])
    if tensor.dim() != 4 or tensor.shape != (*leading, *shape):
        tensor = tensor.expand(*leading, *shape).reshape(math.prod(leading), *shape)
    return tensor.transpose(1, 2)


def _check_lengths(queries: int, keys: int, values: int, mask: Tensor | None) -> None:
    """A causal call leaves out the keys that no query sees, which would hide these mistakes."""
    if keys != values:
        raise ValueError(f"key has {keys} tokens but value has {values}; they must agree")
    if mask is not None and mask.dim() > 0 and mask.shape[-1] not in (1, keys):
        raise ValueError(f"attn_mask is {tuple(mask.shape)}, for {queries} queries and {keys} keys")


def _alignment_of(bias: Any, queries: int, keys: int, is_causal: bool) -> str:
    """UPPER_LEFT or LOWER_RIGHT, for a CausalBias: a tensor that stands for a mask, but whose elements mean nothing."""
    if is_causal:
        raise ValueError("is_causal cannot be set together with a CausalBias")
    if (bias.seq_len_q, bias.seq_len_kv) != (queries, keys):
        raise ValueError(
            f"the CausalBias is {bias.seq_len_q} x {bias.seq_len_kv}, for {queries} queries and {keys} keys"
        )
    return str(bias.variant.name)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's function of this name, without dropout. `is_causal` lines the first query up with the first key."""
    import torch

    _refuse(dropout_p)
    _require_tensors(query=query, key=key, value=value)
    rank = max(query.dim(), key.dim(), value.dim())
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise ValueError("query, key and value need at least two dimensions")
    if query.shape[-1] != key.shape[-1]:
        raise ValueError(f"query has {query.shape[-1]} channels but key has {key.shape[-1]}; they must agree")
    q, k, v = (tensor if tensor.dim() > 2 else tensor[None] for tensor in (query, key, value))
    heads = max(q.shape[-3], k.shape[-3], v.shape[-3])
    for name, count in (("query", q.shape[-3]), ("key", k.shape[-3]), ("value", v.shape[-3])):
        if count not in (1, heads) and not (enable_gqa and name != "query" and heads % count == 0):
            raise ValueError(f"{name} has {count} heads, of {heads}; key and value may have a divisor with enable_gqa")
    leading = tuple(q.shape[:-3])
    if k.shape[:-3] != leading or v.shape[:-3] != leading:
        leading = tuple(torch.broadcast_shapes(leading, k.shape[:-3], v.shape[:-3]))
    key_heads = k.shape[-3] if k.shape[-3] == v.shape[-3] else heads
    queries, keys, width = q.shape[-2], k.shape[-2], max(q.shape[-1], v.shape[-1])

    lower_right = False
    if type(attn_mask).__name__ == "CausalBias":
        lower_right = _alignment_of(attn_mask, queries, keys, is_causal) == "LOWER_RIGHT"
        attn_mask, is_causal = None, not lower_right
    _check_lengths(queries, keys, v.shape[-2], attn_mask)
    if attn_mask is not None and (attn_mask.dim() != 4 or len(leading) != 1):
        shape = (1, 1, 1, *attn_mask.shape)[-3:]
        attn_mask = attn_mask.expand(*leading, *shape).reshape(math.prod(leading), *shape)
    if is_causal and keys > queries:
        k, v = k[..., :queries, :], v[..., :queries, :]
        attn_mask = None if attn_mask is None else attn_mask[..., :queries]
    out = attention(
        _by_token(q, leading, heads, width),
        _by_token(k, leading, key_heads, width),
        _by_token(v, leading, key_heads, width),
        causal=lower_right or (is_causal and keys >= queries),
        window=(-1, queries - keys) if is_causal and keys < queries else None,
        scale=query.shape[-1] ** -0.5 if scale is None and width > query.shape[-1] else scale,
        mask=attn_mask,
    ).transpose(1, 2)
    if width > value.shape[-1]:
        out = out[..., : value.shape[-1]]
    return out if rank == 4 else out.reshape((*leading, *out.shape[1:])[-rank:])
