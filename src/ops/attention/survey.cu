/* Notes for each tile of scores whether the masks let any be seen, and whether they alter any. A block takes a tile,
 * a lane a key, and a warp every few queries. */
#include "ops/attention/sequence.cuh"

DEVICE u32 survey_tile(const attention_survey_params *params, i64 batch, int head, int query_end, int key_end) {
  const attention_problem *p = &params->problem;
  int first_query = max_int(query_end - params->tile_queries, 0) + thread_index() / WARP;
  bool seen = false, altered = false;
  for (int key = max_int(key_end - params->tile_keys, 0) + thread_index() % WARP; key < key_end; key += WARP) {
    bool shown = !p->mask.dtype || key_shown(p, batch, key);
    i64 column = offset_of(&p->score_mask, batch, 0, head) + key * p->score_mask.channel;
    for (int query = first_query; query < query_end; query += THREADS / WARP) {
      float bias = SCORE_MASK ? bias_at(p, SCORE_MASK, column + query * p->score_mask.token) : 0;
      seen |= shown && bias != -infinity();
      altered |= !shown || bias != 0;
    }
  }
  u32 some_seen = warp_ballot(seen), some_altered = warp_ballot(altered);
  return (some_seen ? ATTENTION_SOME_SEEN : 0) | (some_altered ? ATTENTION_SOME_ALTERED : 0);
}

KERNEL(attention_survey_masks, attention_survey_params) {
  await_previous_kernel();
  u32 *by_warp = (u32 *)shared_memory();
  i64 tiles = params.batches * params.heads * params.query_tiles * params.key_tiles;
  for (i64 tile = block_index(); tile < tiles; tile += block_count()) {
    i64 row = tile / params.key_tiles, head = row / params.query_tiles;
    u32 notes = survey_tile(&params, head / params.heads, (int)(head % params.heads),
                            params.problem.queries - (int)(row % params.query_tiles) * params.tile_queries,
                            params.problem.keys - (int)(tile % params.key_tiles) * params.tile_keys);
    if (thread_index() % WARP == 0) by_warp[thread_index() / WARP] = notes;
    block_sync();
    UNROLL for (int warp = 0; warp < THREADS / WARP; warp++) notes |= by_warp[warp];
    if (thread_index() == 0) params.survey.tiles[tile] = (u8)notes;
    block_sync();
  }
}
