#include "ops/rows/plan.h"

#include "base/integer.h"
#include "ops/layout.h"

enum {
  VECTOR_BYTES = 16,
  SHORTEST_PEELED = 64,   /* a shorter row with ragged ends moves an element at a time */
  SCALAR_PIECES = 4,      /* and this many to a thread */
  SHORTEST_SHIFTED = 256, /* a row that keeps a team of four times `vector` busy */
  FEWEST_IN_TEAM = 2,     /* whose vectors cover a memory sector between them */
  FEWEST_STAGING = 8,     /* and a cache line */
  FEWEST_THREADS = 128,   /* in a block, unless each has so little that starting blocks would set the pace */
  USUAL_THREADS = 256,    /* larger blocks are only for teams that fill them */
  SM_REGISTERS = 65536,
  MOST_REGISTERS = 255,
  SYSTEM_SHARED = 1024, /* what each block costs in shared memory beyond its own */
};

static const kiln_row_knobs general_knobs = {.threads = 256, .pieces = 4, .cluster = 1};

static bool has(int set, int operand) { return set >> operand & 1; }

int kiln_row_plan_bytes(const kiln_row_plan *plan, int operands) {
  int bytes = 0;
  for (int i = 0; operands >> i; i++) bytes += has(operands, i) ? kiln_dtype_size(plan->tensors[i]->dtype) : 0;
  return bytes;
}

/* Sorts the call's tensors by their shapes in the field table. Scalars are the operation's own business. */
static void find_operands(kiln_row_plan *plan, const kiln_call *call) {
  const kiln_operation *operation = call->operation;
  for (int i = 0; i < operation->field_count && kiln_field_is_tensor(&operation->fields[i]); i++) {
    const kiln_field *field = &operation->fields[i];
    const kiln_tensor *tensor = kiln_member(&call->args.header, field->offset);
    if (!kiln_tensor_present(tensor) || !field->shape[0]) continue;
    bool input = field->type == KILN_FIELD_INPUT;
    int64_t pitch = 0;
    if (field->shape[1]) {
      *(input ? &plan->row_inputs : &plan->row_outputs) |= 1 << i;
      plan->uneven |= !kiln_tensor_pitch(tensor, tensor->rank - 1, &pitch) << i;
    } else if (field->shape[0] == ROWS_M) {
      plan->per_row |= 1 << i;
      plan->row_values |= (plan->stages > 1 && input && tensor->dtype == KILN_FLOAT32) << i;
      plan->uneven |= !kiln_tensor_pitch(tensor, tensor->rank, &pitch) << i;
    } else if (input) {
      plan->column_inputs |= 1 << i;
    } else {
      plan->sum_dtypes |= tensor->dtype << DTYPE_BITS * __builtin_popcount(plan->column_sums);
      plan->column_sums |= 1 << i;
    }
    plan->tensors[i] = tensor;
    plan->dtypes |= (has(plan->column_sums, i) ? KILN_FLOAT32 : tensor->dtype) << DTYPE_BITS * i;
  }
}

/* Settles what a piece is, and which operands move as vectors. Says whether the call is treated as one long row. */
static bool choose_pieces(kiln_row_plan *plan, const kiln_call *call) {
  int rows = plan->row_inputs | plan->row_outputs, columns = plan->column_inputs | plan->column_sums;
  int aligned = plan->column_sums, dense = 0, widest = 2;
  for (int i = 0; i < MAX_OPERANDS; i++) {
    const kiln_tensor *tensor = plan->tensors[i];
    if (has(rows | plan->column_inputs, i)) aligned |= kiln_tensor_vectorizable(tensor, tensor->rank - 1) << i;
    if (!has(rows, i)) continue;
    dense |= (kiln_tensor_dense(tensor) && (uintptr_t)tensor->data % VECTOR_BYTES == 0) << i;
    if (tensor->dtype == KILN_FLOAT32) widest = 4;
  }
  plan->precise = widest == 4;
  plan->vector = VECTOR_BYTES / widest;
  plan->edges = plan->width % plan->vector != 0;

  if (plan->split && !columns && !plan->per_row && dense == rows) {
    plan->width *= plan->rows, plan->rows = 1;
    return true;
  }
  if (plan->edges && plan->width < SHORTEST_PEELED) {
    plan->vector = 1, plan->edges = false;
    aligned = 0;
  }
  /* Where a row is peeled decides the order of its sums. */
  plan->drifts = plan->width >= SHORTEST_PEELED && !(aligned & rows) && kiln_tensor_step(plan->tensors[0]) == 1 &&
                 !(columns && has(plan->uneven, 0)) && call->options.determinism != KILN_BATCH_INVARIANT;
  if (plan->drifts) {
    plan->edges = true;
    aligned = has(dense, 0) ? dense : 1;
  }
  plan->scattered = (rows | columns) & ~aligned;
  for (int i = 0; i < MAX_OPERANDS && plan->width >= SHORTEST_SHIFTED; i++)
    if (has(plan->scattered & plan->column_inputs, i)) plan->shifted |= (kiln_tensor_step(plan->tensors[i]) == 1) << i;
  plan->edges |= plan->shifted != 0;
  return false;
}

/* A cluster lies within one group of SMs, and only the largest GPUs have groups of 16. */
static int largest_cluster(const kiln_target *target) {
  if (target->arch < 90 || target->arch >= 120) return 1;
  return target->sm_count >= 128 ? 16 : 8;
}

static void choose_team(kiln_row_plan *plan, const kiln_call *call, const kiln_row_knobs *k) {
  bool one_row = choose_pieces(plan, call);
  int64_t vectors = kiln_max(plan->width / plan->vector - (plan->shifted != 0), 1);
  int64_t most = k->threads * kiln_min(kiln_max(k->cluster, 1), largest_cluster(call->target));
  int most_pieces = plan->vector == 1 ? SCALAR_PIECES : k->pieces;
  int64_t fewest = plan->edges
                       ? (plan->shifted ? 4LL : 2LL) * plan->vector
                       : kiln_min(kiln_round_up_power(vectors), k->stages == 1 ? FEWEST_STAGING : FEWEST_IN_TEAM);
  int64_t team = kiln_max(kiln_round_up_power(kiln_ceil_div(vectors, most_pieces)), fewest);
  plan->team = (int)(one_row ? most : kiln_min(team, most));

  /* The rounds are made alike, so that the last is not nearly empty. */
  int64_t pieces = kiln_ceil_div(vectors, plan->team);
  plan->rounds = kiln_ceil_div(pieces, most_pieces);
  plan->pieces = one_row ? k->pieces : (int)kiln_ceil_div(pieces, plan->rounds);
  plan->fills = !one_row && !plan->drifts && !plan->shifted &&
                plan->rounds * plan->pieces * plan->team == plan->width / plan->vector;
  plan->in_rounds = !plan->split && plan->rounds > 1;
  plan->loops = k->stages > 1 || plan->column_sums;
  plan->keeps_columns = plan->column_inputs && !plan->split && !plan->in_rounds && (plan->loops || plan->pieces <= 2);
  int64_t threads = plan->pieces == 1 || plan->vector == 1 ? USUAL_THREADS : FEWEST_THREADS;
  plan->threads = plan->loops ? k->threads : (int)kiln_min(kiln_max(plan->team, threads), k->threads);
}

static void plan_general(kiln_row_plan *plan) {
  plan->scattered = plan->row_inputs | plan->row_outputs | plan->column_inputs | plan->column_sums;
  plan->vector = 1, plan->pieces = general_knobs.pieces;
  plan->team = plan->threads = general_knobs.threads;
  plan->rounds = kiln_max(kiln_ceil_div(plan->width, (int64_t)plan->team * plan->pieces), 1);
  plan->in_rounds = plan->loops = plan->precise = true;
}

/* A little more than the compiler needs for each thread, going by its reports. It may keep a value unpacked from one
 * pass to the next. */
static int registers_needed(const kiln_row_plan *plan) {
  int held = plan->stages ? 0 : plan->row_inputs;
  if (plan->keeps_columns) held |= plan->column_inputs;
  bool one_pass = plan->split || !plan->row_outputs;
  int bytes = one_pass && !plan->scattered ? kiln_row_plan_bytes(plan, held) : 4 * __builtin_popcount(held);
  if (!plan->in_rounds) bytes += 4 * __builtin_popcount(plan->column_sums);
  int operands = __builtin_popcount(plan->row_inputs | plan->row_outputs | plan->column_inputs | plan->column_sums);
  int late_columns = plan->keeps_columns ? 0 : plan->column_inputs;
  int scattered = plan->scattered & (plan->row_inputs | plan->row_outputs | late_columns);
  int awkward = __builtin_popcount(scattered) + __builtin_popcount(plan->uneven);
  int working = 16 + operands * (2 + plan->vector / 4) + (plan->loops || plan->in_rounds ? 20 : 0) + 10 * awkward;
  if (plan->vector > 1) working += 8 * plan->pieces * __builtin_popcount(scattered & plan->row_inputs);
  if (plan->split && plan->uneven) working += 8;
  if (plan->edges) working += plan->loops ? 6 : 10;
  if (__builtin_popcount(plan->column_sums) > 1) working += plan->fills && plan->pieces > 4 ? 26 : 10;
  if (__builtin_popcount(plan->column_sums) == 1 && plan->cluster > 1 && plan->fills) working += 16;
  if (plan->split && plan->per_row) working += 12;
  if (!plan->split && plan->row_outputs) working += 8 * __builtin_popcount(late_columns);
  return (int)kiln_round_up(working + bytes * (plan->pieces * plan->vector + plan->edges) / 4, 8);
}

static void ration_sm(kiln_row_plan *plan, const kiln_target *target) {
  int64_t elements = (int64_t)plan->threads * plan->pieces * plan->vector;
  int64_t staged = plan->stages * elements * kiln_row_plan_bytes(plan, plan->row_inputs);
  int words = __builtin_popcount(plan->row_values | (plan->stages > 1 && plan->edges ? plan->row_inputs : 0));
  staged += 4LL * plan->stages * plan->threads * words;
  int64_t folded = plan->column_sums && plan->team < plan->threads
                       ? plan->threads / plan->team * kiln_round_up(plan->width, FOLD_VECTOR) * 4
                       : 0;
  plan->shared_bytes = EXCHANGE_BYTES + (int)kiln_round_up(kiln_max(staged, folded), SYSTEM_SHARED);
  plan->registers = registers_needed(plan);

  int sm_threads = target->arch == 80 || target->arch == 90 || target->arch == 100 ? 2048 : 1024;
  int64_t threads = kiln_min(sm_threads, SM_REGISTERS / plan->registers);
  int64_t by_shared = (target->shared_bytes + SYSTEM_SHARED) / (plan->shared_bytes + SYSTEM_SHARED);
  plan->blocks_per_sm = (int)kiln_min(threads / plan->threads, by_shared);
}

/* Clusters of more than two blocks leave some SMs out, since each must lie within one group of them. */
int64_t kiln_row_plan_resident(const kiln_row_plan *plan, const kiln_call *call) {
  int64_t blocks = kiln_resident_blocks(call, plan->blocks_per_sm);
  return kiln_max((plan->cluster > 2 ? blocks * 10 / 11 : blocks) / plan->cluster, 1) * plan->cluster;
}

static void count_blocks(kiln_row_plan *plan, const kiln_call *call) {
  int64_t block_teams = kiln_max(plan->threads / plan->team, 1);
  int64_t clusters = kiln_ceil_div(plan->rows, block_teams) * (plan->split ? plan->rounds : 1);
  if (plan->loops) {
    /* Rows that are `vector` apart are aligned alike, so a team that steps by a multiple keeps its columns. If that
     * would leave much of the GPU idle, there are several waves of teams. */
    bool keeps_step = plan->drifts && (plan->column_inputs || plan->column_sums);
    int64_t multiple = keeps_step ? kiln_ceil_div(plan->vector, block_teams) : 1;
    int64_t resident = kiln_row_plan_resident(plan, call) / plan->cluster, most = resident;
    while (8 * (most % multiple) > most) most += resident;
    most -= most % multiple;
    int64_t turns = kiln_max(kiln_ceil_div(clusters, most), 1);
    clusters = turns == 1 ? kiln_max(clusters, 1) : kiln_round_up(kiln_ceil_div(clusters, turns), multiple);
  }
  plan->blocks = clusters * plan->cluster;
}

const char *kiln_row_plan_make(kiln_row_plan *plan, const kiln_call *call, const kiln_row_knobs *knobs) {
  *plan = (kiln_row_plan){.rows = call->size[ROWS_M], .width = call->size[ROWS_N], .stages = knobs ? knobs->stages : 0};
  find_operands(plan, call);
  if (knobs) {
    plan->split = knobs->cluster == 0;
    choose_team(plan, call, knobs);
  } else {
    plan_general(plan);
  }
  plan->cluster = (int)kiln_max(plan->team / plan->threads, 1);
  ration_sm(plan, call->target);
  if (!knobs) plan->blocks_per_sm = 2;

  if (plan->stages && call->target->arch < 80) return "staging needs sm_80";
  if (plan->stages && (plan->row_inputs & plan->scattered)) return "only vectors can be staged";
  if (plan->stages == 1 && plan->pieces <= 2) return "a row is too short to be worth staging";
  if (plan->stages && plan->in_rounds) return "a row would not fit in the team's shared memory";
  if (knobs && !plan->loops && knobs->threads > USUAL_THREADS && plan->team < knobs->threads)
    return "a row would not fill the block";
  if (knobs && (!plan->blocks_per_sm || plan->registers > MOST_REGISTERS))
    return "a block's share of a row would not fit on an SM";
  count_blocks(plan, call);
  return NULL;
}
