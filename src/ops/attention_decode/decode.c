#include "ops/attention_decode/decode.h"

#include "base/integer.h"
#include "ops/table.h"

#include <inttypes.h>
#include <math.h>

#define INTEGERS ONLY(KILN_INT32), .any_layout = true

enum { B = DECODE_B, P, S, T, H, G, D, W, N, L, R };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 16, .run_time = true},
    [P] = {"P", .example = 16, .run_time = true},
    [S] = {"S", .example = 1, .run_time = true},
    [T] = {"T", .example = 4096, .run_time = true},
    [H] = {"H", .example = 32},
    [G] = {"G", .example = 8, .divides = H},
    [D] = {"D", .example = 128, .max = ATTENTION_MAX_HEAD_SIZE},
    [W] = {"W", .example = 2, .run_time = true},
    [N] = {"N", .example = 1, .run_time = true},
    [L] = {"L", .example = 8192, .run_time = true},
    [R] = {"R", .example = 64},
};

/* Made-up caches are all but full once the new keys are in. */
static double make_length(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  int64_t room = kiln_max(size[T] * kiln_max(size[W], 1) - size[N], 0);
  return (double)(room - kiln_random_below(random, kiln_min(room, 24) + 1));
}

static double make_start(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return (double)kiln_random_below(random, size[T] / 4 + 1);
}

/* Scatters the pages, and uses none twice. */
static double make_page(const int64_t *size, int64_t index, kiln_random *random) {
  (void)random;
  const int64_t prime = INT32_MAX;
  return index < size[P] ? (double)(index * prime % size[P]) : -1;
}

#define ARGS kiln_attention_decode_args
static const kiln_field fields[] = {
    {INPUT(q), .shape = {B, S, H, D}, .dtypes = KILN_FLOATS, .any_layout = true},
    {INPUT(k_cache), .shape = {P, T, G, D}, .like = AT(q), .updated = true},
    {INPUT(v_cache), .shape = {P, T, G, D}, .like = AT(q), .updated = true},
    {INPUT(cache_lengths), .shape = {B}, INTEGERS, .make = make_length},
    {INPUT(cache_starts), .optional = true, .shape = {B}, INTEGERS, .make = make_start},
    {INPUT(page_table), .optional = true, .shape = {B, W}, INTEGERS, .make = make_page},
    {INPUT(k_new), .optional = true, .shape = {B, N, G, D}, .like = AT(q), .any_layout = true},
    {INPUT(v_new), .optional = true, .shape = {B, N, G, D}, .like = AT(q), .any_layout = true},
    {INPUT(cos), .optional = true, .shape = {L, R}, .dtypes = KILN_FLOATS, .any_layout = true},
    {INPUT(sin), .optional = true, .shape = {L, R}, .like = AT(cos), .any_layout = true},
    {OUTPUT(out), .shape = {B, S, H, D}, .dtypes = KILN_FLOATS, .like = AT(q), .any_layout = true},
    {OUTPUT(lse), .optional = true, .shape = {B, H, S}, ONLY(KILN_FLOAT32), .any_layout = true},
    {SCALAR(scale, REAL), .initial = NAN},
    {SCALAR(softcap, REAL)},
    {SCALAR(window_left, INTEGER), .initial = -1},
    {SCALAR(window_right, INTEGER), .initial = -1},
    {SCALAR(causal, FLAG), .initial = 1},
    {SCALAR(interleaved, FLAG)},
};

static const char *const variants[] = {"", "page_table=int32 k_new=dense v_new=dense", NULL};

static kiln_attention_args forward_of(const kiln_attention_decode_args *args) {
  return (kiln_attention_args){.q = args->q,
                               .k = args->k_cache,
                               .v = args->v_cache,
                               .out = args->out,
                               .lse = args->lse,
                               .scale = args->scale,
                               .softcap = args->softcap,
                               .window_left = args->window_left,
                               .window_right = args->window_right,
                               .causal = args->causal};
}

static double capacity(const kiln_call *call) {
  const kiln_attention_decode_args *args = kiln_call_args(call);
  return (double)call->size[T] * (kiln_tensor_present(&args->page_table) ? (double)call->size[W] : 1);
}

/* Rounding the multiplier up errs by less than 1 / size for any key within ATTENTION_MAX_LENGTH, so it is exact. */
static void set_page_size(attention_problem *p, int64_t size) {
  int64_t divisor = kiln_min(kiln_max(size, 1), ATTENTION_MAX_LENGTH);
  int64_t scale = kiln_round_up_power(divisor * ATTENTION_MAX_LENGTH);
  p->page_multiplier = (uint32_t)kiln_ceil_div(scale, divisor);
  p->page_shift = (uint32_t)__builtin_ctzll((uint64_t)scale);
  p->page_size = (int)size;
}

attention_problem kiln_decode_problem(const kiln_call *call) {
  const kiln_attention_decode_args *args = kiln_call_args(call);
  kiln_attention_args forward = forward_of(args);
  attention_problem problem = kiln_attention_problem(&forward);
  problem.lengths = kiln_attention_tensor(args->cache_lengths);
  problem.starts = kiln_attention_tensor(args->cache_starts);
  problem.pages = kiln_attention_tensor(args->page_table);
  problem.keys = (int)capacity(call);
  problem.appended = (int)call->size[N];
  set_page_size(&problem, call->size[T]);
  problem.page_count = (int)call->size[P];
  return problem;
}

append_params kiln_decode_append_params(const kiln_call *call, kiln_tensor rotated_q) {
  const kiln_attention_decode_args *args = kiln_call_args(call);
  return (append_params){.problem = kiln_decode_problem(call),
                         .k_new = kiln_attention_tensor(args->k_new),
                         .v_new = kiln_attention_tensor(args->v_new),
                         .cos = kiln_attention_tensor(args->cos),
                         .sin = kiln_attention_tensor(args->sin),
                         .rotated_q = kiln_attention_tensor(rotated_q),
                         .pairs = (int)call->size[R],
                         .interleaved = args->interleaved,
                         .query_step = args->causal || args->window_left >= 0 || args->window_right >= 0};
}

static bool repeats(const kiln_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] == 0) return true;
  }
  return false;
}

static kiln_status check_appending(const kiln_call *call) {
  const kiln_attention_decode_args *args = kiln_call_args(call);
  bool appends = kiln_tensor_present(&args->k_new), rotates = kiln_tensor_present(&args->cos);
  if (appends != kiln_tensor_present(&args->v_new)) return KILN_FAIL(KILN_INVALID, "k_new and v_new come together");
  if (rotates != kiln_tensor_present(&args->sin)) return KILN_FAIL(KILN_INVALID, "cos and sin come together");
  if (appends && (repeats(&args->k_cache) || repeats(&args->v_cache) || repeats(&args->page_table)))
    return KILN_FAIL(KILN_INVALID, "a cache or the page table has a stride of 0, so new keys would share slots");
  if (!rotates) return KILN_OK;
  if (!appends) return KILN_FAIL(KILN_INVALID, "cos and sin need k_new");
  if (2 * call->size[R] > call->size[D])
    return KILN_FAIL(KILN_INVALID, "cos's R is %" PRId64 "; it can be at most half of D, which is %" PRId64,
                     call->size[R], call->size[D]);
  if ((double)call->size[L] < fmax(capacity(call), 1))
    return KILN_FAIL(KILN_INVALID, "cos has %" PRId64 " rows; it needs one for each of a sequence's %.0f slots",
                     call->size[L], fmax(capacity(call), 1));
  return KILN_OK;
}

static kiln_status check(kiln_call *call) {
  kiln_attention_decode_args *args = (kiln_attention_decode_args *)&call->args;
  if (!kiln_tensor_present(&args->page_table) && call->size[P] < call->size[B])
    return KILN_FAIL(KILN_INVALID,
                     "k_cache is %s; with no page_table it needs a page for each of %" PRId64 " sequences",
                     kiln_tensor_shape_text(&args->k_cache).text, call->size[B]);
  if (fmax(capacity(call), (double)kiln_max(call->size[P], call->size[N])) > ATTENTION_MAX_LENGTH)
    return KILN_FAIL(KILN_UNSUPPORTED, "the limit for pages, and for a sequence's keys, is 2^28");
  if (call->size[N] > 0 && call->size[S] == 0)
    return KILN_FAIL(KILN_UNSUPPORTED, "q's S is 0; new keys are appended only by a call that has queries");
  KILN_TRY(check_appending(call));
  kiln_attention_args forward = forward_of(args);
  return kiln_attention_check(&forward, &args->scale);
}

/* The host cannot see the lengths, so both count full caches. */
static double flops(const kiln_call *call) {
  attention_problem problem = kiln_decode_problem(call);
  return 4 * kiln_attention_pairs(&problem) * problem.head_size;
}

static double bytes(const kiln_call *call) {
  attention_problem p = kiln_decode_problem(call);
  double rows = fmin(p.keys, (double)p.left + p.queries) * p.key_heads + (double)p.queries * p.heads;
  return 2 * rows * (double)p.batches * p.head_size * kiln_dtype_size(p.q.dtype);
}

const kiln_operation kiln_attention_decode_operation = {
    .id = KILN_OP_ATTENTION_DECODE,
    .name = "attention_decode",
    .summary = "attention for a few queries against a cache, which it can append to",
    TABLES(kiln_attention_decode_args, dimensions, fields),
    .variants = variants,
    .check = check,
    .products = 2,
    .flops = flops,
    .bytes = bytes,
};
