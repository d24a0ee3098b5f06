/* Writes new keys and values into the caches, and rotates those keys and the queries. A block takes one head of one
 * token at a time, and a thread one channel. */
#include "ops/attention/sequence.cuh"
#include "ops/attention_decode/params.cuh"

DEVICE float channel_of(const attention_tensor *tensor, i64 offset, int channel) {
  return load_float(tensor->data, DTYPE, offset + channel * tensor->channel);
}

DEVICE float rotated(const append_params *a, const attention_tensor *tensor, i64 offset, int channel, int position) {
  float own = channel_of(tensor, offset, channel);
  if (channel >= 2 * a->pairs) return own;
  bool second = a->interleaved ? channel % 2 : channel >= a->pairs;
  int distance = a->interleaved ? 1 : a->pairs, pair = a->interleaved ? channel / 2 : channel % a->pairs;
  float other =
      second ? channel_of(tensor, offset, channel - distance) : -channel_of(tensor, offset, channel + distance);
  return own * load_float(a->cos.data, a->cos.dtype, offset_of(&a->cos, position, pair, 0)) +
         other * load_float(a->sin.data, a->cos.dtype, offset_of(&a->sin, position, pair, 0));
}

DEVICE void put(const attention_tensor *tensor, i64 batch, int token, int head, int channel, float value) {
  store_float(tensor->data, DTYPE, offset_of(tensor, batch, token, head) + channel * tensor->channel, value);
}

DEVICE void append_key(const append_params *a, i64 batch, int token, int head, int channel) {
  const attention_problem *p = &a->problem;
  int position = clamped_entry(&p->lengths, batch, p->keys) + token, slot = position;
  i64 page = batch;
  if (position >= p->keys || !find_page(p, &page, &slot)) return;
  float key = rotated(a, &a->k_new, offset_of(&a->k_new, batch, token, head), channel, position);
  float value = channel_of(&a->v_new, offset_of(&a->v_new, batch, token, head), channel);
  put(&p->k, page, slot, head, channel, key);
  put(&p->v, page, slot, head, channel, value);
}

DEVICE void rotate_query(const append_params *a, i64 batch, int token, int head, int channel) {
  const attention_problem *p = &a->problem;
  int position = max_int(min_int(clamped_entry(&p->lengths, batch, p->keys) + token * a->query_step, p->keys - 1), 0);
  put(&a->rotated_q, batch, token, head, channel,
      rotated(a, &p->q, offset_of(&p->q, batch, token, head), channel, position));
}

KERNEL(attention_decode_append, append_params) {
  await_previous_kernel();
  const attention_problem *p = &params.problem;
  i64 keys = (i64)p->appended * p->key_heads, rows = keys + (params.cos.dtype ? (i64)p->queries * p->heads : 0);
  for (i64 item = block_index(); item < p->batches * rows; item += block_count()) {
    i64 batch = item / rows, row = item % rows;
    for (int channel = thread_index(); channel < p->head_size; channel += THREADS) {
      if (row < keys)
        append_key(&params, batch, (int)(row / p->key_heads), (int)(row % p->key_heads), channel);
      else
        rotate_query(&params, batch, (int)((row - keys) / p->heads), (int)((row - keys) % p->heads), channel);
    }
  }
}
