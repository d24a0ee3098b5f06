"""Attention. Each function names the fields of its struct in kiln/attention.h, where the rules are checked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from kiln._arrays import Array, Fields
from kiln._call import Options, run
from kiln._rules import Rule, rule_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Window = tuple[int | None, int | None]


def _scalars(causal: bool, scale: float | None, window: Window | None, softcap: float | None, lse: bool) -> Fields:
    if window is not None and not (isinstance(window, (tuple, list)) and len(window) == 2):
        raise TypeError(f"window must be a pair (left, right), not {window!r}")
    left, right = window or (None, None)
    scalars = {"causal": causal, "scale": scale, "window_left": left, "window_right": right, "softcap": softcap}
    return {**scalars, "out": None, "lse": "float32" if lse else None}


@overload
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    window: Window | None = ...,
    softcap: float | None = ...,
    mask: Array | None = ...,
    cu_seqlens_q: Array | None = ...,
    cu_seqlens_k: Array | None = ...,
    return_lse: Literal[False] = ...,
    **options: Unpack[Options],
) -> Array: ...
@overload
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    window: Window | None = ...,
    softcap: float | None = ...,
    mask: Array | None = ...,
    cu_seqlens_q: Array | None = ...,
    cu_seqlens_k: Array | None = ...,
    return_lse: Literal[True],
    **options: Unpack[Options],
) -> tuple[Array, Array]: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    mask: Array | None = None,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Any:
    """softmax(scale * q @ k.T) @ v for each head, with q [B, S, H, D], and k and v [B, T, G, D] where G divides H.

    The last query is level with the last key. `window` is how many keys a query sees before and after its own; None or
    -1 is no limit. A bool `mask` of [B, T] is true for a key that can be seen. One of more dimensions broadcasts to
    [B, H, S, T], and is bool or is added to the scores. With int32 offsets, sequences are packed and there is no B.

    A query that sees no key gets 0. `return_lse` also returns the scores' log-sum-exp, [B, H, S] in float32, through
    which no gradient flows.
    """
    fields = _scalars(causal, scale, window, softcap, return_lse)
    fields.update({"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k})
    fields["score_mask" if getattr(mask, "ndim", 0) > 2 else "mask"] = mask
    run("attention", q, fields, options)
    return (fields["out"], fields["lse"]) if return_lse else fields["out"]


@rule_of("attention")
class _Attention(Rule):
    autocast = ("q", "k", "v")


def attention_decode(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    cache_lengths: Array,
    *,
    k_new: Array | None = None,
    v_new: Array | None = None,
    page_table: Array | None = None,
    cache_starts: Array | None = None,
    cos: Array | None = None,
    sin: Array | None = None,
    interleaved: bool = False,
    causal: bool = True,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Attention of a few queries, [B, S, H, D], over the first cache_lengths[b] keys of each sequence and the new ones.

    The caches are [B, T, G, D] or, with an int32 `page_table` of [B, W], [pages, page size, G, D]. `k_new` and `v_new`
    are written into them, after `cos` and `sin`, [positions, R], have turned 2 * R channels of k_new and of q. The
    lengths are int32, are read on the device, and are the caller's to advance. Keys before `cache_starts` are padding.
    """
    fields = _scalars(causal, scale, window, softcap, return_lse)
    fields.update({"q": q, "k_cache": k_cache, "v_cache": v_cache, "k_new": k_new, "v_new": v_new})
    fields.update({"cache_lengths": cache_lengths, "cache_starts": cache_starts, "page_table": page_table})
    fields.update({"cos": cos, "sin": sin, "interleaved": interleaved})
    run("attention_decode", q, fields, options)
    return (fields["out"], fields["lse"]) if return_lse else fields["out"]
