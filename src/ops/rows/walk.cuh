/* The skeleton of every kernel along rows:
 *
 *     start_walk(&walk, &params.rows);
 *     FOR_ROWS(&walk) {
 *       FOR_PIECES(&walk, v) { get(&walk, X, v, x); ... }
 *       row_sum(&walk, totals, 1);
 *       WRITE_PIECES(&walk, v) { get(&walk, X, v, x); ... put(&walk, OUT, v, y); }
 *     }
 *
 * A row belongs to a team (team.cuh), whose members take turns at its pieces of VECTOR elements, PIECES each. With
 * EDGES, the elements after the last whole piece go one to a member, as a further piece of length 1. With DRIFTS, so do
 * those before the first aligned piece of operand 0, and all operands that are not SCATTERED are aligned as it is.
 * Where one is SHIFTED, so does the last whole piece, which keeps the loads around the one before it within the row.
 *
 * A thread reads its pieces once and holds them, packed, for all passes: in registers, or with STAGES in shared memory,
 * in slots of its own that need no barrier. A team that LOOPS over rows has the next STAGES - 1 on their way meanwhile.
 * With KEEPS_COLUMNS it reads the column inputs once too; otherwise they come from the cache when they are needed.
 *
 * A row that is wider than that takes several ROUNDS, and is read again in each pass. Passes go to and fro, so
 * that each starts with what is still in the cache. Or, if there is nothing to reduce, the row is SPLIT: each round is
 * a task for another team. If the rows are COUNTED, a block skips those past a count that is in device memory. */
#ifndef KILN_OPS_ROWS_WALK_CUH
#define KILN_OPS_ROWS_WALK_CUH

#include "ops/rows/operand.cuh"
#include "ops/rows/team.cuh"

/* With one row staged, registers are plenty. Given a ration the compiler fills it with early loads, and then spills. */
#if STAGES == 1 && defined(__CUDACC__)
#undef BLOCKS_PER_SM
#define BLOCKS_PER_SM 0
#endif

enum {
  EDGE = PIECES, /* the number of the piece of length 1 */
  SLOTS = PIECES + EDGES,
  MARGIN = SHIFTED ? VECTOR : 0,
  SWEEP = TEAM * VECTOR,
  STAGED = STAGES ? ROW_INPUTS : 0,
  STAGED_EDGES = STAGES > 1 && EDGES ? ROW_INPUTS : 0,
  STAGED_WORDS = STAGED_EDGES | ROW_VALUES,
  KEPT = KEEPS_COLUMNS ? COLUMN_INPUTS : 0,
  HELD = ROW_INPUTS | KEPT,
  SUMS_IN_REGISTERS = ROUNDS ? 0 : COLUMN_SUMS,

  /* With column operands, the launcher gives a team rows that are all aligned alike, so its share never changes. */
  SHARE_MOVES = ROUNDS || (DRIFTS && !(COLUMN_INPUTS | COLUMN_SUMS)),
};
STATIC_ASSERT(!EDGES || TEAM >= 2 * VECTOR + MARGIN, "a member for each element of the edges");

/* A thread's share of one round of a row. */
typedef struct {
  i64 column, edge_column; /* of its first piece, and of the one of length 1 */
  int pieces;              /* how many start before the row's last whole piece ends; it may exceed PIECES */
  bool has_edge;
} share;

typedef struct {
  const row_params *p;
  i64 wanted, row; /* a team past the end repeats a row, for the sake of the block's barriers */
  int member, round, stage, count;
  u32 reductions;
  bool done, returning; /* the latter, in a pass from the last round to the first */
  share mine;
  piece held[SET_SIZE(HELD)][SLOTS];
  float sums[SET_SIZE(SUMS_IN_REGISTERS) + 1][SLOTS][VECTOR];
} row_walk;

DEVICE int piece_length(int v) { return v == EDGE ? 1 : VECTOR; }
DEVICE i64 piece_column(const share *s, int v) { return v == EDGE ? s->edge_column : s->column + (i64)v * SWEEP; }

/* The launcher makes PIECES just large enough, so only the last is in doubt, and none in a row that FILLS them. */
DEVICE bool has_piece(const share *s, int v) {
  return v == EDGE ? s->has_edge : FILLS || (!ROUNDS && !SPLIT && v < PIECES - 1) || v < s->pieces;
}

DEVICE bool row_is_real(const row_walk *walk) { return BLOCK_TEAMS == 1 || walk->wanted == walk->row; }

/* Whether this is the one thread that writes what the row has one of. */
DEVICE bool leads_row(const row_walk *walk) { return walk->member == 0 && row_is_real(walk); }

DEVICE i64 team_count(void) { return (i64)(block_count() / CLUSTER) * BLOCK_TEAMS; }

/* The row that this team takes `turns` from now, or if there is none, the one that it has. */
DEVICE i64 row_after(const row_walk *walk, int turns) {
  i64 row = walk->wanted + turns * team_count();
  return row < walk->p->rows ? row : walk->row;
}

DEVICE bool block_has_row(const row_walk *walk, int turns) {
  return walk->wanted - thread_index() / TEAM + turns * team_count() < (COUNTED ? walk->count : walk->p->rows);
}

DEVICE share share_of(const row_walk *walk, i64 row, int round) {
  const row_params *p = walk->p;
  int head = DRIFTS ? (int)((0 - (u64)address_of(p, 0, row, 0)) / SIZE_OF(DTYPE_OF(0)) % VECTOR) : 0;
  i64 body = (i64)((u64)(p->width - head - MARGIN) / VECTOR * VECTOR);
  i64 first = (i64)round * PIECES * SWEEP + (i64)walk->member * VECTOR;
  share s = {head + first, walk->member < head ? walk->member : walk->member + body, 0, false};
  s.pieces = (int)((u32)min_i64(body - first + SWEEP - 1, (i64)PIECES * SWEEP) / SWEEP);
  if (first >= body) s.pieces = 0;
  s.has_edge = round == 0 && s.edge_column < p->width;
  return s;
}

/* ---- Holding pieces ---- */

DEVICE piece read_piece(const row_walk *walk, int operand, i64 row, const share *s, int v) {
  const row_params *p = walk->p;
  if (IN_SET(SHIFTED, operand) && v != EDGE)
    return load_shifted_piece(operand, address_of(p, operand, row, s->column), v * TEAM);
  return load_piece(p, operand, address_of(p, operand, row, piece_column(s, v)), piece_length(v));
}

DEVICE void hold(row_walk *walk, int operands) {
  UNROLL for (int v = 0; v < SLOTS; v++) {
    FOR_OPERANDS(operand, operands) {
      if (IN_SET(v == EDGE ? STAGED_EDGES : STAGED, operand) || !has_piece(&walk->mine, v)) continue;
      walk->held[PLACE_IN(HELD, operand)][v] = read_piece(walk, operand, walk->row, &walk->mine, v);
    }
  }
  start_loads_here(walk->p->rounds < 0);
}

/* Shared memory is laid out by stage, operand, piece and thread. */
DEVICE char *staged_piece(int stage, int operand, int v) {
  int before = 0, all = 0, bytes = VECTOR * SIZE_OF(DTYPE_OF(operand));
  FOR_OPERANDS(other, STAGED) {
    if (other == operand) before = all;
    all += PIECES * THREADS * VECTOR * SIZE_OF(DTYPE_OF(other));
  }
  return (char *)shared_memory() + (EXCHANGE_BYTES + stage * all + before + (v * THREADS + thread_index()) * bytes);
}

/* After all stages' pieces come their single elements, likewise. Loaded ahead into registers, they would make the row
 * before them wait, since the compiler likes to move a value early. */
DEVICE u32 *staged_word(int stage, int operand) {
  int bytes = 0, place = stage * SET_SIZE(STAGED_WORDS) + PLACE_IN(STAGED_WORDS, operand);
  FOR_OPERANDS(other, STAGED) bytes += STAGES * PIECES * THREADS * VECTOR * SIZE_OF(DTYPE_OF(other));
  return (u32 *)((char *)shared_memory() + (EXCHANGE_BYTES + bytes)) + (place * THREADS + thread_index());
}

/* How far into its word an element starts. */
DEVICE int offset_in_word(int operand, const char *element) {
  return DTYPE_OF(operand) == F32 ? 0 : (int)((u64)element % 4);
}

DEVICE void stage_element(const row_walk *walk, int stage, int operand, i64 row, i64 column) {
  const char *from = address_of(walk->p, operand, row, column);
  int offset = offset_in_word(operand, from);
  copy_async_word(staged_word(stage, operand), from - offset, offset + SIZE_OF(DTYPE_OF(operand)));
}

DEVICE void fill_stage(const row_walk *walk, int stage, int turns) {
  if (block_has_row(walk, turns)) {
    i64 row = row_after(walk, turns);
    share s = share_of(walk, row, 0);
    UNROLL for (int v = 0; v < PIECES; v++) {
      FOR_OPERANDS(operand, STAGED) {
        if (has_piece(&s, v))
          copy_async(staged_piece(stage, operand, v), address_of(walk->p, operand, row, piece_column(&s, v)),
                     VECTOR * SIZE_OF(DTYPE_OF(operand)));
      }
    }
    FOR_OPERANDS(operand, ROW_VALUES) stage_element(walk, stage, operand, row, 0);
    FOR_OPERANDS(operand, STAGED_EDGES) {
      if (s.has_edge) stage_element(walk, stage, operand, row, s.edge_column);
    }
  }
  copy_commit();
}

/* ---- What a kernel does with a piece ---- */

/* An absent input reads as 0. */
DEVICE void get(const row_walk *walk, int operand, int v, float *values) {
  piece packed = {{0}};
  if (IN_SET(STAGED, operand) && v != EDGE) {
    packed = load_vector_piece(operand, staged_piece(walk->stage, operand, v));
  } else if (IN_SET(STAGED_EDGES, operand)) {
    int offset = offset_in_word(operand, address_of(walk->p, operand, walk->row, walk->mine.edge_column));
    packed.words[0] = *staged_word(walk->stage, operand) >> 8 * offset;
  } else if (IN_SET(HELD, operand)) {
    packed = walk->held[PLACE_IN(HELD, operand)][v];
  } else if (PRESENT(operand)) {
    packed = read_piece(walk, operand, 0, &walk->mine, v);
  }
  unpack_piece(values, operand, packed, piece_length(v));
}

/* The row's element of an input with the shape [...], or 0 if that is absent. */
DEVICE float row_value(const row_walk *walk, int operand) {
  if (IN_SET(ROW_VALUES, operand)) return float_from_bits(*staged_word(walk->stage, operand));
  return PRESENT(operand) ? get_element(walk->p, operand, walk->row, 0) : 0;
}

/* For the last pass. An absent output is skipped. */
DEVICE void put(const row_walk *walk, int operand, int v, const float *values) {
  if (!PRESENT(operand)) return;
  char *to = address_of(walk->p, operand, walk->row, piece_column(&walk->mine, v));
  store_piece(walk->p, operand, to, values, piece_length(v));
}

DEVICE char *partial_sums(const row_walk *walk, int operand, i64 column) {
  return address_of(walk->p, operand, block_index() / CLUSTER, column);
}

/* Adds a piece to one of the COLUMN_SUMS, if it is present. */
DEVICE void accumulate(row_walk *walk, int operand, int v, const float *values) {
  if (!PRESENT(operand) || !row_is_real(walk)) return;
  if (IN_SET(SUMS_IN_REGISTERS, operand)) {
    FOR_LENGTH(i, piece_length(v)) walk->sums[PLACE_IN(SUMS_IN_REGISTERS, operand)][v][i] += values[i];
    return;
  }
  char *partial = partial_sums(walk, operand, piece_column(&walk->mine, v));
  float sums[VECTOR];
  unpack_piece(sums, operand, load_piece(walk->p, operand, partial, piece_length(v)), piece_length(v));
  FOR_LENGTH(i, piece_length(v)) sums[i] += values[i];
  store_piece(walk->p, operand, partial, sums, piece_length(v));
}

DEVICE void reduce_row(row_walk *walk, float *totals, int count, bool peaked) {
  team_reduce(totals, count, peaked, walk->reductions++);
  if (STAGED && TEAM <= WARP) warp_sync(); /* or the compiler would keep the staged pieces in registers as well */
}

DEVICE void row_sum(row_walk *walk, float *totals, int count) { reduce_row(walk, totals, count, false); }

/* The first two totals are those of add_exponentials(), and any others are summed. */
DEVICE void row_sum_exponentials(row_walk *walk, float *totals, int count) { reduce_row(walk, totals, count, true); }

/* ---- Sums down the columns. Each block, or cluster, leaves one row of partial sums, or if alone, the result. ---- */

DEVICE void clear_partial_sums(const row_walk *walk) {
  FOR_OPERANDS(operand, COLUMN_SUMS) {
    for (int round = 0; round < walk->p->rounds; round++) {
      share s = share_of(walk, walk->row, round);
      float zeros[VECTOR] = {0};
      UNROLL for (int v = 0; v < SLOTS; v++) {
        if (has_piece(&s, v))
          store_piece(walk->p, operand, partial_sums(walk, operand, piece_column(&s, v)), zeros, piece_length(v));
      }
    }
  }
}

DEVICE bool sums_are_whole(void) { return block_count() == CLUSTER; }

DEVICE void put_whole_sum(const row_params *p, int operand, i64 column, float sum) {
  int which = PLACE_IN(COLUMN_SUMS, operand);
  store_float(p->sums[which].data, DTYPE_IN(SUM_DTYPES, which), column * p->sums[which].step, sum);
}

DEVICE void put_whole_sums(const row_params *p, int operand, i64 column, const float *sums, int length) {
  int which = PLACE_IN(COLUMN_SUMS, operand), dtype = DTYPE_IN(SUM_DTYPES, which);
  char *to = (char *)p->sums[which].data + column * SIZE_OF(dtype);
  if (length > 1 && p->sums[which].step == 1 && (u64)to % (u64)min_int(VECTOR * SIZE_OF(dtype), 16) == 0)
    store_vector(to, dtype, sums);
  else
    FOR_LENGTH(i, length) put_whole_sum(p, operand, column + i, sums[i]);
}

/* The teams of one block meet in shared memory, which the stages no longer need. */
DEVICE void fold_teams(const row_walk *walk, int operand) {
  float *by_team = (float *)((char *)shared_memory() + EXCHANGE_BYTES);
  int width = (int)walk->p->width, pitch = (width + FOLD_VECTOR - 1) / FOLD_VECTOR * FOLD_VECTOR;
  block_sync();
  UNROLL for (int v = 0; v < SLOTS; v++) {
    const float *sums = walk->sums[PLACE_IN(SUMS_IN_REGISTERS, operand)][v];
    int at = thread_index() / TEAM * pitch + (int)piece_column(&walk->mine, v);
    if (!has_piece(&walk->mine, v)) continue;
    if (DRIFTS || piece_length(v) == 1) {
      FOR_LENGTH(i, piece_length(v)) by_team[at + i] = sums[i];
    } else {
      store_floats(by_team, F32, at, sums, VECTOR);
    }
  }
  block_sync();
  ROLLED for (int column = thread_index() * FOLD_VECTOR; column < width; column += THREADS * FOLD_VECTOR) {
    float sums[FOLD_VECTOR] = {0}, values[FOLD_VECTOR];
    for (int team = 0; team < BLOCK_TEAMS; team++) {
      load_floats(values, by_team, F32, team * pitch + column, FOLD_VECTOR);
      UNROLL for (int i = 0; i < FOLD_VECTOR; i++) sums[i] += values[i];
    }
    if (!sums_are_whole()) store_floats(partial_sums(walk, operand, column), F32, 0, sums, FOLD_VECTOR);
    UNROLL for (int i = 0; i < FOLD_VECTOR; i++) {
      if (sums_are_whole() && column + i < width) put_whole_sum(walk->p, operand, column + i, sums[i]);
    }
  }
}

DEVICE void write_partial_sums(const row_walk *walk) {
  if (BLOCK_TEAMS > 1) FOR_OPERANDS(operand, SUMS_IN_REGISTERS) fold_teams(walk, operand);
  UNROLL for (int v = 0; v < SLOTS; v++) {
    FOR_OPERANDS(operand, SUMS_IN_REGISTERS) {
      if (BLOCK_TEAMS > 1 || !has_piece(&walk->mine, v)) continue;
      const float *sums = walk->sums[PLACE_IN(SUMS_IN_REGISTERS, operand)][v];
      i64 column = piece_column(&walk->mine, v);
      if (sums_are_whole())
        put_whole_sums(walk->p, operand, column, sums, piece_length(v));
      else
        store_piece(walk->p, operand, partial_sums(walk, operand, column), sums, piece_length(v));
    }
  }
}

/* ---- The loops ---- */

DEVICE void start_walk(row_walk *walk, const row_params *p) {
  team_start();
  int team = block_index() / CLUSTER;
  walk->p = p;
  walk->member = block_index() % CLUSTER * THREADS + thread_index() % TEAM;
  if (SPLIT && BLOCK_TEAMS == 1) {
    walk->round = (int)((u32)team % (u32)p->rounds);
    team = (int)((u32)team / (u32)p->rounds);
  }
  walk->wanted = (i64)team * BLOCK_TEAMS + thread_index() / TEAM;
  walk->row = BLOCK_TEAMS > 1 || LOOPS ? min_i64(walk->wanted, p->rows - 1) : walk->wanted;
  walk->mine = share_of(walk, walk->row, walk->round);
  await_previous_kernel();
  if (COUNTED) walk->count = *p->count, walk->done = !block_has_row(walk, 0);
  UNROLL for (int stage = 0; stage < STAGES; stage++) fill_stage(walk, stage, stage);
  if (KEPT && LOOPS) hold(walk, KEPT);
  if (ROUNDS) clear_partial_sums(walk);
}

/* Gets the row's first round, or if there is no row, ends the walk. */
DEVICE bool enter_row(row_walk *walk) {
  if (LOOPS ? !block_has_row(walk, 0) : walk->done) {
    if (CLUSTER > 1 && walk->reductions == 0) cluster_wait();
    write_partial_sums(walk);
    return false;
  }
  if (LOOPS && SHARE_MOVES) walk->mine = share_of(walk, walk->row, walk->round = 0);
  hold(walk, LOOPS ? ROW_INPUTS : HELD);
#if STAGES
  copy_wait(STAGES - 1);
#endif
  return true;
}

DEVICE void leave_row(row_walk *walk) {
  walk->done = true;
  if (!LOOPS) return;
#if STAGES
  fill_stage(walk, walk->stage, STAGES);
  walk->stage = walk->stage == STAGES - 1 ? 0 : walk->stage + 1;
#endif
  walk->row = row_after(walk, 1);
  walk->wanted += team_count();
}

DEVICE bool enter_round(row_walk *walk, int step) {
  if (!ROUNDS) return step == 0;
  if (step == walk->p->rounds) return false;
  if (step == 0) walk->returning = walk->round != 0;
  int round = walk->returning ? walk->p->rounds - 1 - step : step;
  if (round != walk->round) {
    walk->mine = share_of(walk, walk->row, walk->round = round);
    hold(walk, ROW_INPUTS);
  }
  return true;
}

/* Runs once for each row of this thread's team, after start_walk(). */
#define FOR_ROWS(walk) for (; enter_row(walk); leave_row(walk))

/* One pass over this thread's pieces of the row. */
#define FOR_PIECES(walk, v)                           \
  for (int step = 0; enter_round(walk, step); step++) \
  UNROLL for (int v = 0; v < SLOTS; v++) if (has_piece(&(walk)->mine, v))

/* The last pass, which a team that only repeats a row leaves out. */
#define WRITE_PIECES(walk, v) \
  if (row_is_real(walk)) FOR_PIECES(walk, v)

#define FOR_ELEMENTS(i, v) FOR_LENGTH(i, piece_length(v))

#endif
