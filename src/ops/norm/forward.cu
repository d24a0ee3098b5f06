/* RMSNorm, or with CENTRES LayerNorm. The mean is found roughly first, and the pass that finds the variance around it
 * also finds what it lacks, so that a large common offset costs no digits. */
#include "ops/norm/params.cuh"
#include "ops/rows/walk.cuh"

enum { X, WEIGHT, BIAS, RESIDUAL, MASK, OUT, SUM, COPY, RSTD, MEAN };

DEVICE void get_sum(const row_walk *walk, int v, float *sum) {
  get(walk, X, v, sum);
  if (!PRESENT(RESIDUAL)) return;
  float residual[VECTOR];
  get(walk, RESIDUAL, v, residual);
  FOR_ELEMENTS(i, v) sum[i] += residual[i];
}

DEVICE float rough_mean(row_walk *walk) {
  float total = 0, x[VECTOR];
  FOR_PIECES(walk, v) {
    get_sum(walk, v, x);
    float part = 0;
    FOR_ELEMENTS(i, v) part += x[i];
    total += part;
  }
  row_sum(walk, &total, 1);
  return total * walk->p->inverse_width;
}

DEVICE void normalize_row(const norm_params *params, row_walk *walk) {
  const row_params *p = walk->p;
  bool valid = !PRESENT(MASK) || *address_of(p, MASK, walk->row, 0);
  float origin = CENTRES ? rough_mean(walk) : 0, totals[2] = {0, 0}, x[VECTOR];
  FOR_PIECES(walk, v) {
    get_sum(walk, v, x);
    float squares = 0, sum = 0;
    FOR_ELEMENTS(i, v) {
      squares += (x[i] - origin) * (x[i] - origin);
      sum += x[i] - origin;
    }
    totals[0] += squares, totals[1] += sum;
  }
  row_sum(walk, totals, 1 + CENTRES);
  float lack = CENTRES ? totals[1] * p->inverse_width : 0, variance = totals[0] * p->inverse_width - lack * lack;
  float rstd = rsqrtf((variance < 0 ? 0 : variance) + params->eps);

  WRITE_PIECES(walk, v) {
    float weight[VECTOR], bias[VECTOR];
    get(walk, WEIGHT, v, weight);
    get(walk, BIAS, v, bias);
    get_sum(walk, v, x);
    put(walk, SUM, v, x);
    FOR_ELEMENTS(i, v) {
      float value = CENTRES ? (x[i] - origin) * rstd - lack * rstd : x[i] * rstd;
      if (PRESENT(WEIGHT)) value *= weight[i] + params->weight_offset;
      if (PRESENT(BIAS)) value += bias[i];
      x[i] = valid ? value : 0;
    }
    put(walk, OUT, v, x);
    put(walk, COPY, v, x);
  }
  if (!leads_row(walk)) return;
  put_element(p, RSTD, walk->row, 0, rstd);
  put_element(p, MEAN, walk->row, 0, origin + lack);
}

KERNEL(norm_forward, norm_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) normalize_row(&params, &walk);
}
