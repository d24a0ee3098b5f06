/* The linear loss as child calls, a chunk of rows at a time: one product makes the logits, their gradient takes their
 * place, and two more products turn that into the gradients of x and the weight.
 *
 * Every chunk adds to all the sums for the weight's gradient, as its product is stored. They are float32, so
 * that the error does not grow with the number of chunks, and a chunk is long enough for its product to outlast that
 * traffic. */
#include "base/integer.h"
#include "layers/loss/loss.h"
#include "layers/tokens.h"
#include "ops/add/add.h"
#include "ops/column_sum/column_sum.h"
#include "ops/convert/convert.h"
#include "ops/cross_entropy/cross_entropy.h"

enum {
  CHUNK_ROWS = 2048,
  CHUNK_LOGITS = 1 << 26, /* with few classes, chunks are longer, and so fewer */
  TILE_ROWS = 128,
  LINE = 64 /* the rows of logits start on cache lines */
};

/* Either operation, with its tokens in one dimension. Any output may be absent. */
typedef struct {
  kiln_tensor x, weight, bias;
  kiln_cross_entropy_fused_args rows; /* all but the logits and their gradient */
  kiln_tensor grad_x, grad_weight, grad_bias;
  int64_t chunk_size;
} problem;

/* ---- Tokens in one dimension ---- */

static kiln_tensor as_rows_of_one(const kiln_tensor *per_token) {
  return kiln_tensor_insert_axis(*per_token, per_token->rank, 1);
}

static kiln_tensor first_column(kiln_tensor matrix) {
  if (kiln_tensor_present(&matrix)) matrix.rank = 1;
  return matrix;
}

static kiln_status add(kiln_job *job, kiln_tensor a, kiln_tensor b, kiln_tensor out) {
  kiln_add_args sum;
  kiln_operation_init(&kiln_add_operation, &sum.header, sizeof sum);
  sum.a = a, sum.b = b, sum.out = out;
  return kiln_job_call(job, &kiln_add_operation, &sum.header);
}

/* Rows of one integer, as rows of its 32-bit words. */
static kiln_tensor as_words(kiln_tensor rows) {
  int last = rows.rank - 1, words = kiln_dtype_size(rows.dtype) / kiln_dtype_size(KILN_INT32);
  for (int axis = 0; axis < last; axis++) rows.strides[axis] *= words;
  rows.dtype = KILN_INT32, rows.shape[last] = words, rows.strides[last] = 1;
  return rows;
}

/* `convert` takes no integers, so targets that do not merge, such as labels[:, 1:], are copied by adding 0. */
static kiln_status gather_targets(kiln_job *job, const kiln_tensor *given, kiln_tensor *targets) {
  kiln_tensor rows = as_rows_of_one(given);
  kiln_tokens view = kiln_tokens_of(job, &rows);
  *targets = first_column(view.matrix);
  if (!kiln_tensor_present(&view.copy)) return KILN_OK;
  kiln_tensor words = as_words(rows);
  kiln_tensor zeros = kiln_tensor_view(kiln_job_zeroed(job, sizeof(int32_t)), KILN_INT32, words.device, 0, NULL);
  for (int axis = 0; axis < words.rank; axis++) zeros = kiln_tensor_insert_axis(zeros, axis, words.shape[axis]);
  return add(job, words, zeros, as_words(view.copy));
}

/* ---- A chunk ---- */

typedef struct {
  int64_t first, rows;
  bool last;
  kiln_tensor logits;
  kiln_tensor weight_sums, bias_sums; /* of the chunks so far */
  kiln_tensor own_bias_sums;
} chunk;

static kiln_tensor rows_in(const chunk *c, kiln_tensor all) { return kiln_tensor_slice(all, 0, c->first, c->rows); }

static kiln_status make_logits(kiln_job *job, const problem *p, const chunk *c) {
  kiln_gemm_args gemm = kiln_product_of(rows_in(c, p->x), kiln_tensor_transpose(p->weight, 0, 1), c->logits);
  gemm.bias = p->bias;
  return kiln_loss_multiply(job, &gemm);
}

static kiln_status score(kiln_job *job, const problem *p, const chunk *c) {
  kiln_cross_entropy_args rows;
  kiln_operation_init(&kiln_cross_entropy_operation, &rows.header, sizeof rows);
  rows.x = c->logits, rows.weight = p->rows.weight;
  rows.target = rows_in(c, p->rows.target), rows.losses = rows_in(c, p->rows.losses);
  rows.ignore_index = p->rows.ignore_index, rows.label_smoothing = p->rows.label_smoothing;
  rows.z_loss = p->rows.z_loss, rows.softcap = p->rows.softcap;
  return kiln_job_call(job, &kiln_cross_entropy_operation, &rows.header);
}

static kiln_status score_and_differentiate(kiln_job *job, const problem *p, const chunk *c) {
  kiln_cross_entropy_fused_args rows = p->rows;
  rows.x = rows.grad_x = c->logits;
  rows.target = rows_in(c, rows.target), rows.losses = rows_in(c, rows.losses);
  rows.grad_losses = rows_in(c, rows.grad_losses);
  return kiln_job_call(job, &kiln_cross_entropy_fused_operation, &rows.header);
}

static kiln_status differentiate_input(kiln_job *job, const problem *p, const chunk *c) {
  kiln_gemm_args gemm = kiln_product_of(c->logits, p->weight, rows_in(c, p->grad_x));
  return kiln_loss_multiply(job, &gemm);
}

static kiln_status differentiate_weight(kiln_job *job, const problem *p, const chunk *c) {
  kiln_tensor out = c->last ? p->grad_weight : c->weight_sums;
  kiln_gemm_args gemm = kiln_product_of(kiln_tensor_transpose(c->logits, 0, 1), rows_in(c, p->x), out);
  gemm.k_varies = true;
  if (c->first > 0) gemm.c = c->weight_sums, gemm.accumulates = !c->last || out.dtype == KILN_FLOAT32;
  return kiln_loss_multiply(job, &gemm);
}

static kiln_status differentiate_bias(kiln_job *job, const problem *p, const chunk *c) {
  if (!kiln_tensor_present(&p->grad_bias)) return KILN_OK;
  if (c->first == 0) return kiln_job_column_sum(job, c->logits, c->last ? p->grad_bias : c->bias_sums);
  KILN_TRY(kiln_job_column_sum(job, c->logits, c->own_bias_sums));
  KILN_TRY(add(job, c->bias_sums, c->own_bias_sums, c->bias_sums));
  return c->last ? kiln_job_convert(job, c->bias_sums, p->grad_bias) : KILN_OK;
}

static kiln_status run_chunk(kiln_job *job, const problem *p, const chunk *c) {
  KILN_TRY(make_logits(job, p, c));
  if (!kiln_tensor_present(&p->grad_x) && !kiln_tensor_present(&p->grad_weight) && !kiln_tensor_present(&p->grad_bias))
    return score(job, p, c);
  KILN_TRY(score_and_differentiate(job, p, c));
  KILN_TRY(differentiate_input(job, p, c));
  KILN_TRY(differentiate_weight(job, p, c));
  return differentiate_bias(job, p, c);
}

/* ---- All chunks ---- */

/* By default the chunks are made alike, so that the last is not nearly empty. */
static int64_t rows_per_chunk(int64_t chunk_size, int64_t rows, int64_t classes) {
  int64_t most = chunk_size ? chunk_size : kiln_max(CHUNK_ROWS, CHUNK_LOGITS / classes / TILE_ROWS * TILE_ROWS);
  if (rows <= most) return rows;
  return chunk_size ? chunk_size : kiln_round_up(kiln_ceil_div(rows, kiln_ceil_div(rows, most)), TILE_ROWS);
}

static kiln_tensor sums_like(kiln_job *job, const kiln_tensor *gradient) {
  return kiln_tensor_present(gradient) ? kiln_job_scratch(job, KILN_FLOAT32, gradient->rank, gradient->shape)
                                       : *gradient;
}

/* With no rows there is still one chunk, which makes the gradients zero. */
static kiln_status run_chunks(kiln_job *job, const problem *p) {
  int64_t rows = p->x.shape[0], classes = p->weight.shape[0], step = rows_per_chunk(p->chunk_size, rows, classes);
  kiln_tensor room = kiln_job_scratch(job, p->x.dtype, 2, (int64_t[]){step, kiln_round_up(classes, LINE)});
  chunk c = {0};
  if (step < rows) {
    c.weight_sums = p->grad_weight.dtype == KILN_FLOAT32 ? p->grad_weight : sums_like(job, &p->grad_weight);
    c.bias_sums = sums_like(job, &p->grad_bias), c.own_bias_sums = sums_like(job, &p->grad_bias);
  }
  for (; !c.last; c.first += c.rows) {
    c.rows = kiln_min(step, rows - c.first);
    c.last = c.first + c.rows == rows;
    c.logits = kiln_tensor_slice(kiln_tensor_slice(room, 1, 0, classes), 0, 0, c.rows);
    KILN_TRY(run_chunk(job, p, &c));
  }
  return KILN_OK;
}

/* ---- The operations ---- */

/* Takes the problem with x, the targets and x's gradient as they were given. */
static kiln_status solve(kiln_job *job, problem *p) {
  kiln_tensor x = p->x, target = p->rows.target;
  kiln_tokens grad_x = kiln_tokens_of(job, &p->grad_x);
  p->grad_x = grad_x.matrix;
  KILN_TRY(kiln_tokens_gather(job, &x, &p->x));
  KILN_TRY(gather_targets(job, &target, &p->rows.target));
  KILN_TRY(run_chunks(job, p));
  return kiln_tokens_deliver(job, &grad_x);
}

/* Fills in what the two argument structs name alike. */
#define DESCRIBE(p, args)                                                                             \
  do {                                                                                                \
    (p).x = (args)->x, (p).weight = (args)->weight, (p).bias = (args)->bias;                          \
    kiln_operation_init(&kiln_cross_entropy_fused_operation, &(p).rows.header, sizeof(p).rows);       \
    (p).rows.target = (args)->target, (p).rows.weight = (args)->class_weight;                         \
    (p).rows.ignore_index = (args)->ignore_index, (p).rows.label_smoothing = (args)->label_smoothing; \
    (p).rows.z_loss = (args)->z_loss, (p).rows.softcap = (args)->softcap;                             \
    (p).chunk_size = (args)->chunk_size;                                                              \
  } while (0)

static kiln_status run_linear_cross_entropy(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_linear_cross_entropy_args *args = kiln_call_args(call);
  problem p = {.grad_x = args->sum_grad_x, .grad_weight = args->sum_grad_weight, .grad_bias = args->sum_grad_bias};
  DESCRIBE(p, args);
  kiln_tensor given = as_rows_of_one(&args->losses);
  kiln_tokens losses = kiln_tokens_of(job, &given);
  p.rows.losses = kiln_tensor_present(&given) ? first_column(losses.matrix)
                                              : kiln_job_scratch(job, KILN_FLOAT32, 1, &call->size[LOSS_M]);
  KILN_TRY(solve(job, &p));

  kiln_loss_total_args total;
  kiln_operation_init(&kiln_loss_total_operation, &total.header, sizeof total);
  total.losses = p.rows.losses, total.target = p.rows.target, total.weight = args->class_weight;
  total.loss = args->loss, total.total_weight = args->total_weight;
  total.ignore_index = args->ignore_index, total.reduction = args->reduction;
  KILN_TRY(kiln_job_call(job, &kiln_loss_total_operation, &total.header));
  return kiln_tokens_deliver(job, &losses);
}

static kiln_status run_linear_cross_entropy_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_linear_cross_entropy_backward_args *args = kiln_call_args(call);
  problem p = {.grad_x = args->grad_x, .grad_weight = args->grad_weight, .grad_bias = args->grad_bias};
  DESCRIBE(p, args);
  kiln_tensor given = as_rows_of_one(&args->grad_losses), grad_losses;
  KILN_TRY(kiln_tokens_gather(job, &given, &grad_losses));
  p.rows.grad_losses = first_column(grad_losses);
  return solve(job, &p);
}

KILN_PRODUCT_FAMILIES(linear_cross_entropy);
KILN_PRODUCT_FAMILIES(linear_cross_entropy_backward);
