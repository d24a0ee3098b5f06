/* Lists a batch's valid tokens in order, then its padding, and says where each sequence's valid tokens start.
 *
 * A block is one warp, and takes a run of tokens. A first launch only COUNTS each run's valid tokens, and the second
 * starts from the sum of the counts before its own. */
#include "layers/fused/tokens.cuh"
#include "ptx/reduce.cuh"

DEVICE int valid_before_run(const pack_params *p) {
  int sum = 0;
  for (int run = thread_index(); run < block_index(); run += WARP) sum += p->counts[run];
  return warp_total(sum);
}

/* Padding fills the list from its end. */
DEVICE void place_token(const pack_params *p, int token, bool valid, int valid_before) {
  int last = p->tokens.count - 1, length = p->tokens.length;
  p->order[valid ? valid_before : last - (token - valid_before)] = token;
  if (token % length == 0) p->offsets[token / length] = valid_before;
  if (token == last) p->offsets[token / length + 1] = valid_before + valid;
}

KERNEL(transformer_pack, pack_params) {
  await_previous_kernel();
  int lane = thread_index(), start = block_index() * params.run, end = min_int(start + params.run, params.tokens.count);
  int seen = COUNTS ? 0 : valid_before_run(&params);
  for (int first = start; first < end; first += WARP) {
    int token = first + lane;
    bool valid = token < end && token_valid(&params.tokens, token);
    u32 votes = warp_ballot(valid);
    if (!COUNTS && token < end) place_token(&params, token, valid, seen + (int)count_ones(votes & ((1U << lane) - 1)));
    seen += (int)count_ones(votes);
  }
  if (COUNTS && lane == 0) params.counts[block_index()] = seen;
}
