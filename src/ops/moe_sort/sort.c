#include "ops/moe_sort/sort.h"

#include "ops/table.h"

enum { E = SORT_E, BOUNDS, T, K, R };

int64_t kiln_routed_rows(int64_t tokens, int64_t top_k) {
  return top_k >= 0 && (top_k == 0 || tokens <= MOE_MAX_ROWS / top_k) ? tokens * top_k : MOE_MAX_ROWS + 1;
}

kiln_status kiln_check_moe_limits(int64_t experts, int64_t rows) {
  if (experts > MOE_MAX_EXPERTS)
    return KILN_FAIL(KILN_UNSUPPORTED, "there are %lld experts; the limit is %d", (long long)experts, MOE_MAX_EXPERTS);
  return rows <= MOE_MAX_ROWS ? KILN_OK : KILN_FAIL(KILN_UNSUPPORTED, "there are more than 2^30 routed rows");
}

double kiln_make_expert_id(int64_t experts, kiln_random *random) {
  return experts == 0 || kiln_random_chance(random, 1.0 / 32) ? -1 : (double)kiln_random_below(random, experts);
}

static int64_t experts_of(const kiln_header *args, const int64_t *size) {
  (void)size;
  return ((const kiln_moe_sort_args *)args)->experts;
}

static int64_t sorted_bounds(const kiln_header *args, const int64_t *size) {
  return kiln_min(experts_of(args, size), MOE_MAX_EXPERTS) + 1;
}

static int64_t counted_bounds(const kiln_header *args, const int64_t *size) {
  (void)args;
  return size[E] + 1;
}

static int64_t rows_of(const kiln_header *args, const int64_t *size) {
  (void)args;
  return kiln_routed_rows(size[T], size[K]);
}

static double make_id(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return kiln_make_expert_id(size[E], random);
}

static double make_count(const int64_t *size, int64_t index, kiln_random *random) {
  (void)size, (void)index;
  return (double)kiln_random_below(random, 1000) - 100;
}

static double make_row(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return (double)kiln_random_below(random, size[UNSORT_R] + 2) - 1;
}

static const kiln_dimension dimensions[] = {
    [E] = {"E", .derive = experts_of},
    [BOUNDS] = {"E + 1", .derive = sorted_bounds},
    [T] = {"T", .example = 8192, .run_time = true},
    [K] = {"K", .example = 8},
    [R] = {"R", .run_time = true, .derive = rows_of},
};

static const kiln_dimension offsets_dimensions[] = {
    [E] = {"E", .example = 128, .max = MOE_MAX_EXPERTS},
    [BOUNDS] = {"E + 1", .derive = counted_bounds},
};

static const kiln_dimension unsort_dimensions[] = {
    [UNSORT_R] = {"R", .example = 65536, .run_time = true},
    [UNSORT_P] = {"P", .example = 65536, .run_time = true},
};

#define PER_PAIR .first = KILN_FIRST_MANY, .shape = {T, K}, .any_layout = true
#define VECTOR(length) .shape = {length}, .any_layout = true

#define ARGS kiln_moe_sort_args
static const kiln_field fields[] = {
    {INPUT(expert_ids), PER_PAIR, .dtypes = KILN_INDICES, .make = make_id},
    {INPUT(expert_weights), PER_PAIR, .dtypes = KILN_FLOATS},
    {OUTPUT(rows), PER_PAIR, ONLY(KILN_INT32)},
    {OUTPUT(expert_offsets), VECTOR(BOUNDS), ONLY(KILN_INT32)},
    {OUTPUT(token_indices), VECTOR(R), ONLY(KILN_INT32)},
    {OUTPUT(router_weights), VECTOR(R), ONLY(KILN_FLOAT32)},
    {SCALAR(experts, INTEGER), .initial = 1},
};

#undef ARGS
#define ARGS kiln_moe_offsets_args
static const kiln_field offsets_fields[] = {
    {INPUT(counts), VECTOR(E), .dtypes = KILN_INDICES, .make = make_count},
    {OUTPUT(expert_offsets), VECTOR(BOUNDS), ONLY(KILN_INT32)},
};

#undef ARGS
#define ARGS kiln_moe_unsort_args
#define PAIRS .first = KILN_FIRST_MANY, .shape = {UNSORT_P}, .any_layout = true
static const kiln_field unsort_fields[] = {
    {INPUT(values), VECTOR(UNSORT_R), ONLY(KILN_FLOAT32)},
    {INPUT(rows), PAIRS, ONLY(KILN_INT32), .make = make_row},
    {OUTPUT(out), PAIRS, .dtypes = KILN_FLOATS, .like = AT(values)},
};

static kiln_status check_unsort(kiln_call *call) {
  return kiln_check_moe_limits(0, kiln_max(call->size[UNSORT_R], call->size[UNSORT_P]));
}

static kiln_status check(kiln_call *call) {
  if (call->size[E] < 0) return KILN_FAIL(KILN_INVALID, "experts is %lld; it is negative", (long long)call->size[E]);
  return kiln_check_moe_limits(call->size[E], call->size[R]);
}

const kiln_operation kiln_moe_sort_operation = {
    .id = KILN_OP_MOE_SORT,
    .name = "moe_sort",
    .summary = "pairs of token and expert, sorted by expert",
    TABLES(kiln_moe_sort_args, dimensions, fields),
    .check = check,
};

const kiln_operation kiln_moe_offsets_operation = {
    .id = KILN_OP_MOE_OFFSETS,
    .name = "moe_offsets",
    .summary = "the running sum of the experts' counts",
    TABLES(kiln_moe_offsets_args, offsets_dimensions, offsets_fields),
};

const kiln_operation kiln_moe_unsort_operation = {
    .id = KILN_OP_MOE_UNSORT,
    .name = "moe_unsort",
    .summary = "a value for each sorted row, back in the order of the pairs",
    TABLES(kiln_moe_unsort_args, unsort_dimensions, unsort_fields),
    .check = check_unsort,
};
