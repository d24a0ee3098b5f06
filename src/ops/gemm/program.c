#include "ops/gemm/program.h"

#include "ops/activation.h"
#include "ops/gemm/expression.h"

#include <math.h>

/* ---- Building ---- */

static int add_word(kiln_program *program, uint32_t word) {
  program->full |= program->step_count == KILN_MAX_STEPS;
  if (program->full) return 0;
  program->steps[program->step_count] = word;
  return program->step_count++;
}

int kiln_program_step(kiln_program *program, int operation, int a, int b) {
  return add_word(program, STEP_WORD(operation, a, b, 0));
}

int kiln_program_scalar(kiln_program *program, double value) {
  program->full |= program->scalar_count == GEMM_MAX_SCALARS;
  if (program->full) return 0;
  program->scalars[program->scalar_count] = value;
  return kiln_program_step(program, STEP_SCALAR, program->scalar_count++, 0);
}

int kiln_program_load(kiln_program *program, gemm_matrix matrix, int dtype) {
  program->full |= program->load_count == GEMM_MAX_LOADS;
  if (program->full) return 0;
  program->loads[program->load_count] = matrix;
  return kiln_program_step(program, STEP_LOAD, program->load_count++, dtype);
}

void kiln_program_store(kiln_program *program, int value, const kiln_tensor *tensor) {
  program->full |= program->store_count == GEMM_MAX_STORES;
  if (program->full) return;
  program->stores[program->store_count] = tensor;
  add_word(program, STEP_WORD(STEP_STORE, value, program->store_count++, tensor->dtype));
}

/* `value` combined with a vector, if there is one: [B, M] for the rows, and [B, N] or [N] for the columns. */
static int with_vector(kiln_program *program, int operation, int value, const kiln_tensor *vector, bool for_rows) {
  if (!kiln_tensor_present(vector)) return value;
  gemm_matrix matrix = {.data = vector->data,
                        .batch = vector->rank == 2 && vector->shape[0] > 1 ? vector->strides[0] : 0};
  *(for_rows ? &matrix.row : &matrix.column) = kiln_tensor_step(vector);
  return kiln_program_step(program, operation, value, kiln_program_load(program, matrix, vector->dtype));
}

static int scaled_product(kiln_program *program, int which, int factor, const kiln_tensor *bias) {
  int value = kiln_program_step(program, STEP_MULTIPLY, kiln_program_step(program, STEP_PRODUCT, which, 0), factor);
  return with_vector(program, STEP_ADD, value, bias, false);
}

kiln_status kiln_program_build(kiln_program *program, const kiln_gemm_args *args) {
  return kiln_program_build_for(program, args, false);
}

kiln_status kiln_program_build_for(kiln_program *program, const kiln_gemm_args *args, bool store_adds) {
  program->step_count = program->load_count = program->store_count = program->scalar_count = 0;
  program->full = false;
  int factor = kiln_program_scalar(program, args->alpha);
  int of_rows = with_vector(program, STEP_MULTIPLY, factor, &args->scale_a, true);
  factor = with_vector(program, STEP_MULTIPLY, of_rows, &args->scale_b, false);
  int value = scaled_product(program, 0, factor, &args->bias);
  if (kiln_tensor_present(&args->scale_b_up))
    factor = with_vector(program, STEP_MULTIPLY, of_rows, &args->scale_b_up, false);
  int up = kiln_tensor_present(&args->b_up) ? scaled_product(program, 1, factor, &args->bias_up) : -1;

  kiln_activation activation = (kiln_activation)args->activation;
  if (activation) value = kiln_program_step(program, STEP_ACTIVATE, value, (int)kiln_activation_of_gate(activation));
  if (kiln_activation_gated(activation)) value = kiln_program_step(program, STEP_MULTIPLY, value, up);
  if (args->epilogue) KILN_TRY(kiln_expression_build(program, args, &value, up));

  if (kiln_tensor_present(&args->c) && !store_adds) {
    int c = kiln_program_load(program, kiln_gemm_matrix(&args->c), args->c.dtype);
    c = kiln_program_step(program, STEP_MULTIPLY, c, kiln_program_scalar(program, args->beta));
    value = kiln_program_step(program, STEP_ADD, value, c);
  }
  kiln_program_store(program, value, &args->out);
  if (!program->full) return KILN_OK;
  return KILN_FAIL(KILN_UNSUPPORTED, "the epilogue has more than %d steps or %d numbers", KILN_MAX_STEPS,
                   GEMM_MAX_SCALARS);
}

/* ---- Running on the CPU ---- */

static int64_t offset_of(gemm_matrix matrix, int64_t batch, int64_t row, int64_t column) {
  return batch * matrix.batch + row * matrix.row + column * matrix.column;
}

static double compute(uint32_t word, const double *values) {
  int operation = STEP_OPERATION(word);
  double x = values[STEP_A(word)], y = operation >= STEP_ADD ? values[STEP_B(word)] : 0;
  switch (operation) {
  case STEP_ACTIVATE: return kiln_activate((kiln_activation)STEP_B(word), x);
  case STEP_SLOPE: return kiln_activation_slope((kiln_activation)STEP_B(word), x);
  case STEP_NEGATE: return -x;
  case STEP_EXP: return exp(x);
  case STEP_TANH: return tanh(x);
  case STEP_SIGMOID: return 1 / (1 + exp(-x));
  case STEP_ADD: return x + y;
  case STEP_SUBTRACT: return x - y;
  case STEP_MULTIPLY: return x * y;
  case STEP_DIVIDE: return x / y;
  case STEP_MAXIMUM: return x > y || isnan(x) ? x : y;
  default: return x < y || isnan(x) ? x : y;
  }
}

void kiln_program_run(const kiln_program *program, int64_t batch, int64_t row, int64_t column,
                      const double products[2]) {
  double values[KILN_MAX_STEPS] = {0}, results[GEMM_MAX_STORES] = {0};
  for (int step = 0; step < program->step_count; step++) {
    uint32_t word = program->steps[step];
    int a = STEP_A(word), b = STEP_B(word);
    switch (STEP_OPERATION(word)) {
    case STEP_PRODUCT: values[step] = products[a]; break;
    case STEP_SCALAR: values[step] = program->scalars[a]; break;
    case STEP_LOAD:
      values[step] = kiln_load(program->loads[a].data, b, offset_of(program->loads[a], batch, row, column));
      break;
    case STEP_STORE: results[b] = values[a]; break;
    default: values[step] = compute(word, values);
    }
  }
  /* Stores come last, since a result may be one of the operands. */
  for (int slot = 0; slot < program->store_count; slot++) {
    const kiln_tensor *out = program->stores[slot];
    kiln_tensor_set(out, offset_of(kiln_gemm_matrix(out), batch, row, column), results[slot]);
  }
}

/* ---- Handing it to a kernel ---- */

static int load_flags(gemm_matrix matrix, int dtype, int64_t columns) {
  uintptr_t start = (uintptr_t)matrix.data / (uintptr_t)kiln_dtype_size(dtype);
  bool pairs = matrix.column == 1 && (start | (uintptr_t)(matrix.batch | matrix.row | columns)) % 2 == 0;
  return (matrix.row ? 0 : LOAD_SAME_ROWS) | (matrix.column ? 0 : LOAD_SAME_COLUMNS) | (pairs ? LOAD_PAIRS : 0);
}

static gemm_matrix oriented(gemm_matrix matrix, bool swapped) {
  return swapped ? (gemm_matrix){matrix.data, matrix.batch, matrix.column, matrix.row} : matrix;
}

void kiln_program_bind(const kiln_program *program, bool swapped, kiln_kernel_spec *kernel, gemm_epilogue *epilogue) {
  int64_t columns = program->stores[0]->shape[swapped ? 1 : 2];
  kernel->step_count = program->step_count;
  for (int step = 0; step < program->step_count; step++) {
    uint32_t word = program->steps[step];
    int a = STEP_A(word), b = STEP_B(word);
    if (STEP_OPERATION(word) == STEP_SCALAR) epilogue->scalars[a] = (float)program->scalars[a];
    if (STEP_OPERATION(word) == STEP_STORE)
      epilogue->stores[b] = oriented(kiln_gemm_matrix(program->stores[b]), swapped);
    if (STEP_OPERATION(word) == STEP_LOAD) {
      epilogue->loads[a] = oriented(program->loads[a], swapped);
      word |= STEP_WORD(0, 0, 0, load_flags(epilogue->loads[a], b, columns));
    }
    kernel->steps[step] = word;
  }
}
