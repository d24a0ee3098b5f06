#include "ops/attention/attention.h"

#include "base/integer.h"
#include "ops/attention/table.h"

#include <inttypes.h>
#include <math.h>

const kiln_dimension kiln_attention_dimensions[] = {
    [B] = {"B", .example = 4, .run_time = true},    [S] = {"S", .example = 4096, .run_time = true},
    [T] = {"T", .example = 4096, .run_time = true}, [H] = {"H", .example = 16},
    [G] = {"G", .example = 16, .divides = H},       [D] = {"D", .example = 128, .max = ATTENTION_MAX_HEAD_SIZE},
    [N] = {"N", .example = 5, .run_time = true},
};

const char *const kiln_attention_variants[] = {"", "B=1 cu_seqlens_q=int32", NULL};

/* Each offset strays from an even split by up to two fifths of a sequence. */
static double make_offset(int64_t tokens, int64_t offsets, int64_t index, kiln_random *random) {
  if (index == 0 || index >= offsets - 1) return index ? (double)tokens : 0;
  double stray = (double)kiln_random_below(random, 81) / 100 - 0.4;
  return floor(((double)index + stray) * (double)tokens / (double)(offsets - 1));
}

double kiln_attention_make_query_offset(const int64_t *size, int64_t index, kiln_random *random) {
  return make_offset(size[S], size[N], index, random);
}

double kiln_attention_make_key_offset(const int64_t *size, int64_t index, kiln_random *random) {
  return make_offset(size[T], size[N], index, random);
}

#define ARGS kiln_attention_args
static const kiln_field fields[] = {
    ATTENTION_INPUTS,
    {OUTPUT(out), BATCHED(S, H, D), .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true},
    {OUTPUT(lse), BATCHED(H, S), .optional = true, ONLY(KILN_FLOAT32), .any_layout = true},
    ATTENTION_OPTIONS,
};

static kiln_status check_packing(const kiln_attention_args *args) {
  if (!kiln_tensor_present(&args->cu_seqlens_q))
    return kiln_tensor_present(&args->cu_seqlens_k) ? KILN_FAIL(KILN_INVALID, "cu_seqlens_k needs cu_seqlens_q")
                                                    : KILN_OK;
  int64_t offsets = args->cu_seqlens_q.shape[0];
  if (offsets < 1 || offsets > ATTENTION_MAX_LENGTH)
    return KILN_FAIL(KILN_INVALID, "cu_seqlens_q has %" PRId64 " offsets; it must have from 1 to 2^28", offsets);
  if (args->q.rank == 4 && args->q.shape[0] != 1)
    return KILN_FAIL(KILN_INVALID, "q is %s; packed sequences have no B", kiln_tensor_shape_text(&args->q).text);
  if (kiln_tensor_present(&args->mask) || kiln_tensor_present(&args->score_mask))
    return KILN_FAIL(KILN_UNSUPPORTED, "packed sequences take neither mask nor score_mask");
  return KILN_OK;
}

kiln_status kiln_attention_check(const kiln_attention_args *args, double *scale) {
  const kiln_tensor *q = &args->q, *k = &args->k;
  if (k->rank != q->rank || args->v.rank != q->rank || args->mask.rank > q->rank - 2)
    return KILN_FAIL(KILN_INVALID, "q is %s; k and v must have a B if it has, and no tensor may if it has not",
                     kiln_tensor_shape_text(q).text);
  const int64_t *shape = q->shape + q->rank - 3;
  if (shape[2] == 0) return KILN_FAIL(KILN_INVALID, "q's D is 0; a head needs at least one channel");
  if (kiln_max(kiln_max(shape[0], shape[1]), k->shape[k->rank - 3]) > ATTENTION_MAX_LENGTH)
    return KILN_FAIL(KILN_UNSUPPORTED, "q is %s and k is %s; the limit for tokens and for heads is 2^28",
                     kiln_tensor_shape_text(q).text, kiln_tensor_shape_text(k).text);
  if (!(args->softcap >= 0) || isinf(args->softcap))
    return KILN_FAIL(KILN_INVALID, "softcap is %g; it must be finite and positive, or 0 for none", args->softcap);
  if (args->window_left < -1 || args->window_right < -1)
    return KILN_FAIL(KILN_INVALID, "the window is (%" PRId64 ", %" PRId64 "); a side is at least 0, or -1 for no limit",
                     args->window_left, args->window_right);
  if (isnan(*scale)) *scale = 1 / sqrt((double)shape[2]);
  return check_packing(args);
}

static kiln_status check(kiln_call *call) {
  kiln_attention_args *args = (kiln_attention_args *)&call->args;
  return kiln_attention_check(args, &args->scale);
}

static double flops(const kiln_call *call) {
  attention_problem problem = kiln_attention_problem(kiln_call_args(call));
  return 4 * kiln_attention_pairs(&problem) * problem.head_size;
}

const kiln_operation kiln_attention_operation = {
    .id = KILN_OP_ATTENTION,
    .name = "attention",
    .summary = "softmax(scale * q @ k') @ v for each head",
    TABLES(kiln_attention_args, kiln_attention_dimensions, fields),
    .variants = kiln_attention_variants,
    .check = check,
    .products = 2,
    .flops = flops,
};
