/* The gradients of RMSNorm, or with a MEAN of LayerNorm. With n the normalised row and g = grad_out * weight,
 *
 *     grad_x = (g - n * mean(g * n) - mean(g)) * rstd + grad_sum,
 *
 * where RMSNorm has no mean(g). The weight's gradient sums grad_out * n down the columns, and the bias's grad_out. */
#include "ops/norm/params.cuh"
#include "ops/rows/walk.cuh"

enum { X, WEIGHT, GRAD_OUT, GRAD_SUM, GRAD_X, GRAD_RESIDUAL, GRAD_WEIGHT, GRAD_BIAS, RSTD, MEAN };

typedef struct {
  float mean, rstd;
} moments;

typedef struct {
  float normal[VECTOR], grad_out[VECTOR], weighted[VECTOR];
} terms;

DEVICE void get_terms(const norm_params *params, const row_walk *walk, moments m, int v, terms *t) {
  get(walk, X, v, t->normal);
  get(walk, GRAD_OUT, v, t->grad_out);
  get(walk, WEIGHT, v, t->weighted);
  FOR_ELEMENTS(i, v) {
    t->normal[i] = (t->normal[i] - m.mean) * m.rstd;
    t->weighted[i] = PRESENT(WEIGHT) ? t->grad_out[i] * (t->weighted[i] + params->weight_offset) : t->grad_out[i];
  }
}

DEVICE void differentiate_row(const norm_params *params, row_walk *walk) {
  moments m = {row_value(walk, MEAN), row_value(walk, RSTD)};
  float totals[2] = {0, 0}, result[VECTOR];
  terms t;
  FOR_PIECES(walk, v) {
    get_terms(params, walk, m, v, &t);
    float along = 0, sum = 0;
    FOR_ELEMENTS(i, v) {
      along += t.weighted[i] * t.normal[i];
      sum += t.weighted[i];
      result[i] = t.grad_out[i] * t.normal[i];
    }
    totals[0] += along, totals[1] += sum;
    accumulate(walk, GRAD_WEIGHT, v, result);
    accumulate(walk, GRAD_BIAS, v, t.grad_out);
  }
  row_sum(walk, totals, 1 + PRESENT(MEAN));
  float projection = totals[0] * walk->p->inverse_width;
  float average = PRESENT(MEAN) ? totals[1] * walk->p->inverse_width : 0;

  WRITE_PIECES(walk, v) {
    get_terms(params, walk, m, v, &t);
    get(walk, GRAD_SUM, v, result);
    FOR_ELEMENTS(i, v) result[i] += (t.weighted[i] - t.normal[i] * projection - average) * m.rstd;
    put(walk, GRAD_X, v, result);
    put(walk, GRAD_RESIDUAL, v, result);
  }
}

KERNEL(norm_backward, norm_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) differentiate_row(&params, &walk);
}
