/* Runs the epilogue that a kernel was specialised on. Every word of it is a constant, so only its arithmetic is left
 * after inlining. Two more defines say how: FAST_MATH, and WHOLE_TILES if no column is ever past the edge. */
#ifndef KILN_OPS_GEMM_EPILOGUE_CUH
#define KILN_OPS_GEMM_EPILOGUE_CUH

#include "ops/activation.cuh"
#include "ops/gemm/program.cuh"

/* Two neighbouring columns of a row, which is inside the result. The first is `column + offset`, both even; the offset
 * is a constant. A column past the last, `column + spare`, reads as one inside, so that no load needs a branch. */
typedef struct {
  i64 batch, row, column;
  int offset, spare;
} epilogue_place;

DEVICE u32 epilogue_word(int step) {
#define STEP(number, word) word,
  const u32 words[STEP_COUNT] = {STEPS};
#undef STEP
  return words[step];
}

DEVICE i64 matrix_offset(const gemm_matrix *matrix, i64 batch, i64 row, i64 column) {
  return batch * matrix->batch + row * matrix->row + column * matrix->column;
}

/* What the program loads for one place, by slot. It is kept as it was in memory, so that fetching waits for nothing. */
typedef struct {
  u32 words[GEMM_MAX_LOADS][2];
} epilogue_inputs;

DEVICE u32 load_bits(const void *data, int dtype, i64 index) {
  return dtype == F32 ? ((const u32 *)data)[index] : ((const u16 *)data)[index];
}

DEVICE void fetch_pair(u32 *words, const gemm_matrix *matrix, int dtype, int flags, epilogue_place at) {
  i64 start = at.batch * matrix->batch + (flags & LOAD_SAME_ROWS ? 0 : at.row * matrix->row);
  if (flags & LOAD_SAME_COLUMNS) {
    words[0] = words[1] = load_bits(matrix->data, dtype, start);
  } else if (flags & LOAD_PAIRS) {
    const char *first = (const char *)matrix->data + (start + at.column) * SIZE_OF(dtype);
    i64 offset = WHOLE_TILES ? at.offset : min_int(at.offset, at.spare - 1);
    load_words(words, first + offset * SIZE_OF(dtype), SIZE_OF(dtype) / 2);
  } else {
    UNROLL for (int i = 0; i < 2; i++) {
      words[i] =
          load_bits(matrix->data, dtype, start + (at.column + min_int(at.offset + i, at.spare)) * matrix->column);
    }
  }
}

DEVICE float fetched_value(const u32 *words, int dtype, int flags, int i) {
  if (dtype == F32) return float_from_bits(words[i]);
  return flags & LOAD_PAIRS ? unpack(dtype, words[0], i) : unpack(dtype, words[i], 0);
}

DEVICE void fetch_step(u32 word, const gemm_epilogue *e, epilogue_place at, epilogue_inputs *inputs) {
  if (STEP_OPERATION(word) == STEP_LOAD)
    fetch_pair(inputs->words[STEP_A(word)], &e->loads[STEP_A(word)], STEP_B(word), STEP_DETAIL(word), at);
}

DEVICE void epilogue_fetch(const gemm_epilogue *e, epilogue_place at, epilogue_inputs *inputs) {
#define STEP(number, word) fetch_step(word, e, at, inputs);
  STEPS
#undef STEP
}

DEVICE float epilogue_function(int operation, int activation, float x) {
  switch (operation) {
  case STEP_ACTIVATE: return FAST_MATH ? fast_activate(activation, x) : activate(activation, x);
  case STEP_SLOPE: return FAST_MATH ? fast_activation_slope(activation, x) : activation_slope(activation, x);
  case STEP_NEGATE: return -x;
  case STEP_EXP: return FAST_MATH ? fast_exp2(LOG2_E * x) : expf(x);
  case STEP_TANH: return tanhf(x);
  default: return FAST_MATH ? fast_sigmoid(x) : 1 / (1 + expf(-x));
  }
}

/* A maximum or minimum is NaN if either side is. */
DEVICE float epilogue_arithmetic(int operation, float x, float y) {
  switch (operation) {
  case STEP_ADD: return x + y;
  case STEP_SUBTRACT: return x - y;
  case STEP_MULTIPLY: return x * y;
  case STEP_DIVIDE: return FAST_MATH ? x * fast_reciprocal(y) : x / y;
  case STEP_MAXIMUM: return x > y || x != x ? x : y;
  default: return x < y || x != x ? x : y;
  }
}

typedef struct {
  const float *products[2]; /* a pair of each */
  float values[STEP_COUNT][2];
  float results[GEMM_MAX_STORES][2]; /* by slot, for the kernel to store */
} epilogue_state;

DEVICE void epilogue_step(int number, u32 word, const gemm_epilogue *e, const epilogue_inputs *inputs,
                          epilogue_state *state) {
  int operation = STEP_OPERATION(word), a = STEP_A(word), b = STEP_B(word);
  float *value = state->values[number];

  UNROLL for (int i = 0; i < 2; i++) {
    if (operation == STEP_PRODUCT) value[i] = state->products[a][i];
    if (operation == STEP_SCALAR) value[i] = e->scalars[a];
    if (operation == STEP_LOAD) value[i] = fetched_value(inputs->words[a], b, STEP_DETAIL(word), i);
    if (operation == STEP_STORE) state->results[b][i] = state->values[a][i];
    if (operation > STEP_STORE && operation < STEP_ADD) value[i] = epilogue_function(operation, b, state->values[a][i]);
    if (operation >= STEP_ADD) value[i] = epilogue_arithmetic(operation, state->values[a][i], state->values[b][i]);
  }
}

/* From the state's products to its results. */
DEVICE void epilogue_run(const gemm_epilogue *e, const epilogue_inputs *inputs, epilogue_state *state) {
#define STEP(number, word) epilogue_step(number, word, e, inputs, state);
  STEPS
#undef STEP
}

/* Runs it and stores the results one by one, for a kernel with no better way. */
DEVICE void epilogue_finish(const gemm_epilogue *e, epilogue_place at, const float *product, const float *product_up) {
  epilogue_inputs inputs;
  epilogue_fetch(e, at, &inputs);
  epilogue_state state;
  state.products[0] = product, state.products[1] = product_up;
  epilogue_run(e, &inputs, &state);
  UNROLL for (int step = 0; step < STEP_COUNT; step++) {
    u32 word = epilogue_word(step);
    UNROLL for (int i = 0; i < 2; i++) {
      if (STEP_OPERATION(word) != STEP_STORE || at.offset + i > at.spare) continue;
      const gemm_matrix *out = &e->stores[STEP_B(word)];
      store_float(out->data, STEP_STORE_DTYPE(word), matrix_offset(out, at.batch, at.row, at.column + at.offset + i),
                  state.results[STEP_B(word)][i]);
    }
  }
}

#endif
