/* Where a sequence's tokens are, and which of them see each other. Plain C.
 *
 * Tokens are counted from their sequence's start, and tiles are laid from its end, so only the first tile can be
 * partial, and it starts at a negative token. That keeps the causal diagonal in line with the tiles, and lets TMA give
 * zeros in place of a neighbouring sequence. */
#ifndef KILN_OPS_ATTENTION_SEQUENCE_CUH
#define KILN_OPS_ATTENTION_SEQUENCE_CUH

#include "ops/attention/params.cuh"
#include "ptx/element.cuh"

typedef struct {
  int first, end;
} range;

DEVICE int length_of(range tokens) { return tokens.end - tokens.first; }
DEVICE int clamp_int(int value, int least, int most) { return min_int(max_int(value, least), most); }

DEVICE i64 offset_of(const attention_tensor *tensor, i64 batch, i64 token, i64 head) {
  return batch * tensor->batch + token * tensor->token + head * tensor->head;
}

DEVICE int clamped_entry(const attention_tensor *list, i64 index, int most) {
  return clamp_int(((const int *)list->data)[index * list->batch], 0, most);
}

/* ---- Packed sequences ---- */

DEVICE int span_start(const attention_tensor *offsets, int span, int total) {
  return span == 0 ? 0 : clamped_entry(offsets, span - 1, total);
}

/* A span's tokens among the `total`. With no spans, that is all of them. */
DEVICE range span_tokens(const attention_tensor *offsets, int spans, int span, int total) {
  range tokens = {spans ? span_start(offsets, span, total) : 0, total};
  if (spans && span < spans - 1) tokens.end = max_int(clamped_entry(offsets, span, total), tokens.first);
  return tokens;
}

DEVICE bool span_paired(int spans, int span) { return !spans || (span > 0 && span < spans - 1); }

/* A span's tiles have the slots from this one on, which leaves room for them whatever the lengths are. */
DEVICE int first_slot(int start, int span, int tile) { return (int)((u32)start / (u32)tile) + span; }

DEVICE int span_of_slot(const attention_tensor *offsets, int spans, int total, int tile, int slot) {
  int low = 0, high = spans;
  ROLLED while (high - low > 1) {
    int middle = (low + high) >> 1;
    if (first_slot(span_start(offsets, middle, total), middle, tile) <= slot)
      low = middle;
    else
      high = middle;
  }
  return low;
}

/* A tile of queries or of keys. Its slot is empty unless `nth` is below the sequence's count of tiles. */
typedef struct {
  range own, other; /* the sequence's tokens of this kind, and of the other */
  int span, nth;
} tile_place;

DEVICE tile_place place_tile(const attention_problem *p, int spans, bool of_keys, int tile, int slot) {
  const attention_tensor *own = of_keys ? &p->key_offsets : &p->query_offsets;
  int total = of_keys ? p->keys : p->queries;
  tile_place place;
  place.span = span_of_slot(own, spans, total, tile, slot);
  place.own = span_tokens(own, spans, place.span, total);
  place.other =
      span_tokens(of_keys ? &p->query_offsets : &p->key_offsets, spans, place.span, of_keys ? p->queries : p->keys);
  if (!span_paired(spans, place.span)) place.other.end = place.other.first;
  place.nth = slot - first_slot(place.own.first, place.span, tile);
  return place;
}

DEVICE int slots_for(int spans, int total, int tile) {
  return spans ? total / tile + spans : (total + tile - 1) / tile;
}

/* ---- Caches ---- */

DEVICE range cached_keys(const attention_problem *p, i64 batch) {
  range keys = {0, p->keys};
  if (p->lengths.dtype) keys.end = min_int(clamped_entry(&p->lengths, batch, p->keys) + p->appended, p->keys);
  if (p->starts.dtype) keys.first = clamped_entry(&p->starts, batch, keys.end);
  return keys;
}

DEVICE u32 pages_before(const attention_problem *p, int key) {
  return (u32)((u64)(u32)key * p->page_multiplier >> p->page_shift);
}

DEVICE int slot_of(const attention_problem *p, int key) { return key - (int)pages_before(p, key) * p->page_size; }

DEVICE int page_of(const attention_problem *p, i64 batch, int key) {
  return ((const int *)p->pages.data)[offset_of(&p->pages, batch, pages_before(p, key), 0)];
}

/* Turns a batch and a key into a page and a slot. It gives false for a page that is outside the cache. */
DEVICE bool find_page(const attention_problem *p, i64 *batch, int *key) {
  if (!p->pages.dtype) return true;
  *batch = page_of(p, *batch, *key);
  *key = slot_of(p, *key);
  return *batch >= 0 && *batch < p->page_count;
}

/* ---- Windows and masks ---- */

/* The keys that any of `count` queries can see. `position` is the key that the first is level with. */
DEVICE range keys_seen(const attention_problem *p, int position, int count, int keys) {
  range seen = {max_int(position - p->left, 0), min_int(position + count + p->right, keys)};
  return seen;
}

/* The queries that can see any of `count` keys. `position` is the query that the first is level with. */
DEVICE range queries_seeing(const attention_problem *p, int position, int count, int queries) {
  range seeing = {max_int(position - p->right, 0), min_int(position + count + p->left, queries)};
  return seeing;
}

/* The tiles that cover some of a sequence's tokens, counted from its end. */
DEVICE range tiles_over(range tokens, int length, int tile) {
  range tiles = {0, 0};
  if (tokens.first >= tokens.end) return tiles;
  tiles.first = (int)((u32)(length - tokens.end) / (u32)tile);
  tiles.end = (int)((u32)(length - tokens.first + tile - 1) / (u32)tile);
  return tiles;
}

DEVICE bool key_shown(const attention_problem *p, i64 batch, int key) {
  return ((const u8 *)p->mask.data)[offset_of(&p->mask, batch, key, 0)];
}

/* What an element of the score mask adds. */
DEVICE float bias_at(const attention_problem *p, int dtype, i64 offset) {
  if (dtype == BOOL8) return ((const u8 *)p->score_mask.data)[offset] ? 0 : -infinity();
  return load_float(p->score_mask.data, dtype, offset);
}

/* What both masks add to a score. */
DEVICE float bias_of(const attention_problem *p, i64 batch, int head, int query, int key) {
  if (p->mask.dtype && !key_shown(p, batch, key)) return -infinity();
  if (!p->score_mask.dtype) return 0;
  return bias_at(p, p->score_mask.dtype, offset_of(&p->score_mask, batch, query, head) + key * p->score_mask.channel);
}

/* The scaled and capped product, as exactly as fp32 allows. */
DEVICE float exact_score(const attention_problem *p, float product) {
  return p->softcap > 0 ? p->softcap * tanhf(product * p->scale / p->softcap) : product * p->scale;
}

/* ---- Channels ---- */

/* These move the 8 channels from `first` on, of the head at `offset`. Those past its end read as zeros. */
DEVICE void load_channels(float values[8], const attention_tensor *tensor, int dtype, i64 offset, int first, int end) {
  if (tensor->in_pieces && first < end) {
    load_floats(values, tensor->data, dtype, offset + first, 8);
    return;
  }
  UNROLL for (int i = 0; i < 8; i++) {
    values[i] = first + i < end ? load_float(tensor->data, dtype, offset + (first + i) * tensor->channel) : 0;
  }
}

DEVICE void store_channels(const attention_tensor *tensor, int dtype, i64 offset, int first, int end,
                           const float values[8]) {
  if (tensor->in_pieces && first < end) {
    store_floats(tensor->data, dtype, offset + first, values, 8);
    return;
  }
  UNROLL for (int i = 0; i < 8; i++) {
    if (first + i < end) store_float(tensor->data, dtype, offset + (first + i) * tensor->channel, values[i]);
  }
}

#endif
