/* From a step's two products to its weights and slopes. Rows are keys here, and columns queries. Plain C. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_WEIGHTS_CUH
#define KILN_OPS_ATTENTION_BACKWARD_WEIGHTS_CUH

#include "ops/attention_backward/tasks.cuh"

enum {
  SCORES = TILE_QUERIES / 2,           /* for each thread */
  MASKS_FIRST = SCORE_MASK && !SOFTCAP /* applying it takes the registers that the second product would */
};

/* A warp's 16 keys. */
typedef struct {
  int key, position; /* the first, and the last tile's column that it is level with */
} key_strip;

/* HELD channels of their gradients. */
typedef struct {
  float k[HELD / 2], v[HELD / 2];
} key_sums;

DEVICE void apply_masks(const attention_problem *p, const task *t, key_strip strip, int step, float *scores) {
  int key = (int)opaque((u32)(strip.key + lane_row())); /* or the addresses are held from step to step, and spill */
  int keys[2] = {max_int(key, 0), max_int(key + 8, 0)};
  if (SCORE_MASK) {
    i64 start = offset_of(&p->score_mask, t->batch, 0, step_head(t, step));
    i64 rows[2] = {start + keys[0] * p->score_mask.channel, start + keys[1] * p->score_mask.channel};
    add_biases(p, SCORE_MASK, scores, SCORES, rows, p->score_mask.token, step_query(t, step));
  }
  if (KEY_MASK) {
    bool shown[2] = {key_shown(p, t->batch, keys[0]), key_shown(p, t->batch, keys[1])};
    UNROLL for (int i = 0; i < SCORES; i++) scores[i] = shown[sum_half(i)] ? scores[i] : -infinity();
  }
}

/* Most tiles hide nothing from a warp. With MASKS_FIRST the scale is applied here too, in each branch, because scaling
 * beforehand makes ptxas spill. */
DEVICE void hide_scores(const backward_params *params, const task *t, key_strip strip, int step, float *scores) {
  const attention_problem *p = &params->problem;
  if (MASKED && step_notes(params, t, step) & ATTENTION_SOME_ALTERED) {
    if (MASKS_FIRST) scale_scores(p, scores, SCORES);
    apply_masks(p, t, strip, step, scores);
  } else if (MASKS_FIRST) {
    scale_scores(p, scores, SCORES);
  }
  int level = strip.position + step_tile(step) * TILE_QUERIES, own = level + lane_row(), key = strip.key + lane_row();
  if (level + WARP_ROWS - 1 - p->right > 0) hide_before(scores, SCORES, own - p->right, own + 8 - p->right);
  if (level + p->left + 1 < TILE_QUERIES || strip.key < 0)
    hide_from(scores, SCORES, key < 0 ? 0 : own + p->left + 1, key + 8 < 0 ? 0 : own + p->left + 9);
}

DEVICE void weigh_scores(const attention_problem *p, const float *bases, float *scores) {
  UNROLL for (int i = 0; i < SCORES; i += 4) {
    float pair[2];
    load_floats(pair, bases, F32, lane_column() + sum_column(i), 2);
    UNROLL for (int j = 0; j < 4; j++) scores[i + j] = weight_of(p, scores[i + j], pair[j % 2]);
  }
}

/* Takes each query's delta from the gradients of its weights. */
DEVICE void subtract_deltas(const float *deltas, float *slopes) {
  UNROLL for (int i = 0; i < SCORES; i += 4) {
    float pair[2];
    load_floats(pair, deltas, F32, lane_column() + sum_column(i), 2);
    UNROLL for (int j = 0; j < 4; j++) slopes[i + j] -= pair[j % 2];
  }
}

/* The scores are capped, but not yet masked. */
DEVICE void pass_through_cap(const attention_problem *p, const float *scores, float *slopes) {
  float inverse = fast_reciprocal(p->softcap);
  UNROLL for (int i = 0; i < SCORES; i++) slopes[i] *= 1 - (scores[i] * inverse) * (scores[i] * inverse);
}

/* Where a strip's gradients go, from a channel on. */
DEVICE destination results_of(const attention_problem *p, const attention_tensor *tensor, const task *t,
                              key_strip strip, int channel) {
  i64 offset = offset_of(tensor, t->batch, t->keys.first + strip.key, t->head) + channel * tensor->channel;
  destination to = {tensor, offset, -strip.key, p->head_size - channel};
  return to;
}

#endif
