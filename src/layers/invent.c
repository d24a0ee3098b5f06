#include "layers/invent.h"

#include "base/integer.h"
#include "base/random.h"
#include "base/tensor.h"
#include "layers/fused/tape.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  kiln_model *model;
  bool hollow;
  int64_t drawn; /* tensors so far */
} inventor;

/* Normal values, with a variance of 1 over a matrix's columns. A vector has none. */
static kiln_status draw(const inventor *i, kiln_dtype dtype, int64_t rows, int64_t columns, kiln_tensor *tensor) {
  *tensor = kiln_tensor_view(NULL, dtype, i->model->device, columns ? 2 : 1, (int64_t[]){rows, columns});
  if (i->hollow) return KILN_OK;
  uint64_t bytes = kiln_tensor_bytes(tensor);
  KILN_TRY(kiln_allocate(tensor->device, bytes, &tensor->data));
  void *values = malloc(bytes);
  if (!values) return KILN_NO_MEMORY();
  kiln_random random = kiln_random_start((uint64_t)i->drawn, 0);
  double spread = 1 / sqrt((double)kiln_max(columns, 1));
  for (int64_t at = 0; at < rows * kiln_max(columns, 1); at++)
    kiln_store(values, dtype, at, spread * kiln_random_normal(&random));
  kiln_status status = kiln_copy(tensor->data, tensor->device, values, KILN_CPU, bytes, NULL);
  free(values);
  return status;
}

static kiln_status draw_module(inventor *i, int64_t rows, int64_t columns, bool has_bias, kiln_module *module) {
  if (!rows) return KILN_OK;
  kiln_dtype narrow = i->model->operand_dtype;
  KILN_TRY(draw(i, KILN_FLOAT32, rows, columns, &module->weight));
  if (columns && narrow != KILN_FLOAT32) KILN_TRY(draw(i, narrow, rows, columns, &module->narrow));
  i->drawn++;
  return has_bias ? draw(i, KILN_FLOAT32, rows, 0, &module->bias) : KILN_OK;
}

static kiln_status draw_model(inventor *i) {
  kiln_model *model = i->model;
  const kiln_config *config = &model->config;
  int64_t width = config->width;
  for (int64_t layer = 0; layer < config->layers; layer++) {
    for (int part = 0; part < KILN_LAYER_MODULES; part++) {
      kiln_module_shape shape = kiln_layer_module_shape(config, (kiln_layer_module)part);
      KILN_TRY(draw_module(i, shape.rows, shape.columns, true, &model->layers[layer][part]));
    }
  }
  KILN_TRY(draw_module(i, config->final_norm ? width : 0, 0, true, &model->final_norm));
  KILN_TRY(draw_module(i, config->vocabulary, width, false, &model->tokens));
  KILN_TRY(draw_module(i, config->positions, width, false, &model->positions));
  KILN_TRY(draw_module(i, config->token_types, width, false, &model->token_types));
  KILN_TRY(draw_module(i, config->vocabulary && config->post_norm ? width : 0, 0, true, &model->embedding_norm));
  KILN_TRY(draw_module(i, config->labels ? width : 0, width, true, &model->pooler));
  KILN_TRY(draw_module(i, config->labels, width, true, &model->classifier));
  return i->hollow ? KILN_OK : kiln_tape_record(model, NULL);
}

kiln_status kiln_model_invent(const kiln_config *config, kiln_dtype operand_dtype, int device, bool hollow,
                              kiln_model **model) {
  kiln_model *made = kiln_model_blank(config);
  if (!made) return KILN_NO_MEMORY();
  made->device = device;
  made->operand_dtype = operand_dtype;
  made->precision = operand_dtype == KILN_FLOAT16    ? KILN_PRECISION_FP16
                    : operand_dtype == KILN_BFLOAT16 ? KILN_PRECISION_BF16
                                                     : KILN_PRECISION_IEEE;
  kiln_status status = draw_model(&(inventor){made, hollow, 0});
  if (status != KILN_OK) kiln_model_destroy(made);
  *model = status == KILN_OK ? made : NULL;
  return status;
}
