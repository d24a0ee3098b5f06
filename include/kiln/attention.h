/* Attention: the forward pass, its gradients, and decoding against a cache. operations.h explains the notation.
 * Heads have up to 256 channels, and S and T are at most 2^28. */
#ifndef KILN_ATTENTION_H
#define KILN_ATTENTION_H

#include "kiln/operations.h"

/* out = softmax(cap(scale * q @ k') + score_mask) @ v for each head, over the keys that a query can see, where
 * cap(x) = softcap * tanh(x / softcap). A query that sees no key gets 0, and a log-sum-exp of -inf.
 *
 * The last query is level with the last key: query s is at position s + T - S.
 *
 * With cu_seqlens_q, sequences are packed end to end, and there is no B. Sequence n has the tokens from offset n up to
 * offset n + 1, and its own S and T. Offsets rise; tokens outside them get 0. The host never reads them, and whatever
 * they hold, no memory outside the tensors is touched. Packed sequences take neither mask. */
typedef struct kiln_attention_args {
  kiln_header header;
  kiln_tensor q;            /* [(B), S, H, D], float */
  kiln_tensor k;            /* [(B), T, G, D], q's dtype; G divides H */
  kiln_tensor v;            /* as k */
  kiln_tensor mask;         /* optional: [(B), T], bool; true for a key that can be seen */
  kiln_tensor score_mask;   /* optional: broadcasts to [B, H, S, T]; bool likewise, or float to add */
  kiln_tensor cu_seqlens_q; /* optional: [sequences + 1], int32 */
  kiln_tensor cu_seqlens_k; /* optional: as cu_seqlens_q, which is its default */
  kiln_tensor out;          /* [(B), S, H, D], float */
  kiln_tensor lse;          /* optional: [(B), H, S], float32; the log-sum-exp of what the softmax is given */
  double scale;             /* NaN, the default, means 1 / sqrt(D) */
  double softcap;           /* 0 for none */
  int64_t window_left;      /* how many keys before its position a query sees; -1, the default, for all */
  int64_t window_right;     /* likewise, after its position */
  int32_t causal;           /* if not 0, window_right is 0 */
  int32_t reserved;
} kiln_attention_args;

/* The gradients of attention. It takes the forward call's inputs, scalars and outputs. Results repeat exactly, unless
 * the options' determinism is KILN_FREE, which may be faster. */
typedef struct kiln_attention_backward_args {
  kiln_header header;
  kiln_tensor q, k, v, mask, score_mask, cu_seqlens_q, cu_seqlens_k, out, lse;
  kiln_tensor grad_out; /* [(B), S, H, D], q's dtype */
  kiln_tensor grad_q;   /* [(B), S, H, D], float */
  kiln_tensor grad_k;   /* [(B), T, G, D], float */
  kiln_tensor grad_v;   /* [(B), T, G, D], float */
  double scale, softcap;
  int64_t window_left, window_right;
  int32_t causal;
  int32_t reserved;
} kiln_attention_backward_args;

/* Writes k_new and v_new into the caches, after the cache_lengths[b] keys that sequence b has, and then attends to all
 * of its keys. The lengths are read on the device and are not changed. What unused slots hold has no effect.
 *
 * Key t of sequence b is in slot t of page b or, with a table, in slot t % T of page page_table[b, t / T]. Lengths are
 * clamped to that capacity, and new keys beyond it are dropped. A page outside the cache reads as zeros and takes no
 * writes.
 *
 * With cos and sin, the first 2 * R channels of q and k_new are rotated. New key n takes row cache_lengths[b] + n of
 * them. So does query n if the call is causal or has a window; otherwise all queries take the first such row. */
typedef struct kiln_attention_decode_args {
  kiln_header header;
  kiln_tensor q;             /* [B, S, H, D], float */
  kiln_tensor k_cache;       /* [P, T, G, D], q's dtype; without a table, P >= B */
  kiln_tensor v_cache;       /* as k_cache */
  kiln_tensor cache_lengths; /* [B], int32 */
  kiln_tensor cache_starts;  /* optional: [B], int32; the keys before it are padding */
  kiln_tensor page_table;    /* optional: [B, W], int32 */
  kiln_tensor k_new;         /* optional: [B, N, G, D], q's dtype */
  kiln_tensor v_new;         /* as k_new, and given with it */
  kiln_tensor cos;           /* optional: [L, R], float; L is at least the capacity. It needs k_new. */
  kiln_tensor sin;           /* as cos, and given with it */
  kiln_tensor out;           /* [B, S, H, D], float */
  kiln_tensor lse;           /* optional: [B, H, S], float32 */
  double scale, softcap;     /* these four are as in kiln_attention_args */
  int64_t window_left, window_right;
  int32_t causal;      /* 1 */
  int32_t interleaved; /* if not 0, channel 2r turns with 2r + 1; otherwise r turns with R + r */
} kiln_attention_decode_args;

#endif
