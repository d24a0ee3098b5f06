/* out = weight[id] + position_weight[position] + type_weight[type]. A TEAM of threads takes a token, VECTOR elements to
 * a thread at a time. An id outside its table gives a row of NaN. */
#include "ops/embedding/params.cuh"
#include "ptx/element.cuh"

enum { BLOCK_TEAMS = THREADS / TEAM };

DEVICE void get(float *values, const embedding_table *table, i64 row, i64 column) {
  load_run(values, table->data, DTYPE, row * table->pitch, table->step, column, VECTOR);
}

DEVICE void add(float *sums, const embedding_table *table, i64 row, i64 column) {
  float values[VECTOR];
  get(values, table, row, column);
  UNROLL for (int i = 0; i < VECTOR; i++) sums[i] += values[i];
}

DEVICE void look_up(const embedding_params *p, i64 token) {
  i64 id = load_integer(p->ids, ID_DTYPE, strided_offset(&p->id_layout, token));
  i64 type = TYPE_DTYPE ? load_integer(p->type_ids, TYPE_DTYPE, strided_offset(&p->type_layout, token)) : 0;
  bool known = id >= 0 && id < p->vocabulary && (!TYPES || (type >= 0 && type < p->types));
  i64 to = strided_offset(&p->out.starts, token), position = POSITIONS ? token % p->length : 0;
  for (i64 column = (i64)(thread_index() % TEAM) * VECTOR; column < p->width; column += (i64)TEAM * VECTOR) {
    float values[VECTOR];
    UNROLL for (int i = 0; i < VECTOR; i++) values[i] = not_a_number();
    if (known) {
      get(values, &p->weight, id, column);
      if (POSITIONS) add(values, &p->position_weight, position, column);
      if (TYPES) add(values, &p->type_weight, type, column);
    }
    store_run(p->out.data, OUT_DTYPE, to, p->out.step, column, values, VECTOR);
  }
}

KERNEL(embedding_look_up, embedding_params) {
  await_previous_kernel();
  i64 token = (i64)block_index() * BLOCK_TEAMS + thread_index() / TEAM;
  for (; token < params.tokens; token += (i64)block_count() * BLOCK_TEAMS) look_up(&params, token);
}
