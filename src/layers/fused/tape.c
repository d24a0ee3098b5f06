#include "layers/fused/tape.h"

#include "base/integer.h"
#include "base/tensor.h"
#include "device/gpu.h"
#include "layers/fused/params.cuh"

#include <stdlib.h>
#include <string.h>

bool kiln_tape_fits(const kiln_config *config) {
  return config->width % 32 == 0 && config->width <= KILN_MAX_TAPE_WIDTH &&
         config->ffn_width <= KILN_MAX_TAPE_FFN_WIDTH;
}

kiln_tape_layout kiln_tape_layout_of(const kiln_config *config, int arch) {
  int width = (int)config->width, chunk = width % 64 || arch != 90 ? 32 : 64,
      ffn_width = (int)kiln_round_up(config->ffn_width, chunk);
  return (kiln_tape_layout){.width = width,
                            .chunk = chunk,
                            .ffn_width = ffn_width,
                            .tile_bytes = 2 * chunk * width,
                            .opening_tiles = 3 * width / chunk,
                            .closing_tiles = (width + 2 * ffn_width) / chunk,
                            .opening_floats = OPENING_VECTORS * width,
                            .closing_floats = FFN_IN_BIAS * width + ffn_width};
}

/* ---- Tiles ---- */

typedef struct {
  const uint16_t *data; /* on the CPU */
  int rows, columns;
} matrix;

/* Writes a square of a matrix as a swizzled box, and gives the box's end. */
static char *write_square(char *box, int chunk, matrix from, int first_row, int first_column) {
  int pitch = 2 * chunk;
  for (int row = 0; row < chunk && first_row + row < from.rows; row++) {
    for (int column = 0; column < chunk && first_column + column < from.columns; column++) {
      int offset = row * pitch + 2 * column, swizzled = offset ^ (offset >> 7 & (pitch / 16 - 1)) << 4;
      memcpy(box + swizzled, from.data + (int64_t)(first_row + row) * from.columns + first_column + column, 2);
    }
  }
  return box + (ptrdiff_t)chunk * pitch;
}

/* A tile has a chunk of the rows if it `expands`, and otherwise of the columns. */
static char *write_tile(char *tile, const kiln_tape_layout *layout, matrix from, int first, bool expands) {
  for (int other = 0; other < layout->width; other += layout->chunk)
    tile = write_square(tile, layout->chunk, from, expands ? first : other, expands ? other : first);
  return tile;
}

static void write_layer(char *tile, const kiln_tape_layout *layout, const matrix *matrices) {
  int width = layout->width, chunk = layout->chunk;
  for (int row = 0; row < 3 * width; row += chunk)
    tile = write_tile(tile, layout, matrices[KILN_QKV], (row + width) % (3 * width), true);
  for (int column = 0; column < width; column += chunk)
    tile = write_tile(tile, layout, matrices[KILN_OUT_PROJ], column, false);
  for (int first = 0; first < layout->ffn_width + 2 * chunk; first += chunk) {
    if (first >= 2 * chunk) tile = write_tile(tile, layout, matrices[KILN_FFN_OUT], first - 2 * chunk, false);
    if (first < layout->ffn_width) tile = write_tile(tile, layout, matrices[KILN_FFN_IN], first, true);
  }
}

/* An absent tensor leaves its place as it is. */
static kiln_status fetch(void *to, kiln_tensor tensor, void *stream) {
  if (!kiln_tensor_present(&tensor)) return KILN_OK;
  return kiln_copy(to, KILN_CPU, tensor.data, tensor.device, kiln_tensor_bytes(&tensor), stream);
}

/* `fetched` has room for the layer's matrices. */
static kiln_status record_tiles(char *tiles, const kiln_tape_layout *layout, const kiln_module *modules,
                                uint16_t *fetched, void *stream) {
  matrix matrices[KILN_LAYER_MODULES];
  for (int i = 0; i < KILN_LAYER_MODULES; i++) {
    const kiln_tensor *narrow = &modules[i].narrow;
    matrices[i] = (matrix){fetched, (int)narrow->shape[0], (int)narrow->shape[1]};
    KILN_TRY(fetch(fetched, *narrow, stream));
    fetched += narrow->shape[0] * narrow->shape[1];
  }
  write_layer(tiles, layout, matrices);
  return KILN_OK;
}

/* ---- Vectors ---- */

static kiln_status fetch_norm(float *to, const kiln_module *norm, int64_t width, void *stream) {
  KILN_TRY(fetch(to, norm->weight, stream));
  return fetch(to + width, norm->bias, stream);
}

/* A post-norm layer's last norm counts as the opening of the next. */
static kiln_status record_vectors(float *opening, const kiln_model *model, int64_t layer, void *stream) {
  const kiln_module *modules = model->layers[layer];
  int64_t width = model->config.width;
  float *closing = opening + OPENING_VECTORS * width;
  const kiln_module *first = &modules[KILN_NORM1], *second = &modules[KILN_NORM2];
  if (model->config.post_norm)
    second = first, first = layer ? &model->layers[layer - 1][KILN_NORM2] : &model->embedding_norm;
  KILN_TRY(fetch_norm(opening + OPENING_NORM * width, first, width, stream));
  KILN_TRY(fetch(opening + KEY_BIAS * width, kiln_tensor_slice(modules[KILN_QKV].bias, 0, width, 2 * width), stream));
  KILN_TRY(fetch(opening + QUERY_BIAS * width, kiln_tensor_slice(modules[KILN_QKV].bias, 0, 0, width), stream));
  KILN_TRY(fetch(closing + OUT_BIAS * width, modules[KILN_OUT_PROJ].bias, stream));
  KILN_TRY(fetch_norm(closing + CLOSING_NORM * width, second, width, stream));
  KILN_TRY(fetch(closing + FFN_OUT_BIAS * width, modules[KILN_FFN_OUT].bias, stream));
  return fetch(closing + FFN_IN_BIAS * width, modules[KILN_FFN_IN].bias, stream);
}

static kiln_status record_final_norms(float *norms, const kiln_model *model, void *stream) {
  const kiln_config *config = &model->config;
  if (config->post_norm) {
    KILN_TRY(fetch_norm(norms, &model->layers[config->layers - 1][KILN_NORM2], config->width, stream));
    norms += 2 * config->width;
  }
  return fetch_norm(norms, &model->final_norm, config->width, stream);
}

/* ---- The whole ---- */

kiln_status kiln_tape_record(kiln_model *model, void *stream) {
  const kiln_target *target = NULL;
  KILN_TRY(kiln_target_of_device(model->device, &target));
  if (target->arch < 80 || model->operand_dtype == KILN_FLOAT32 || !kiln_tape_fits(&model->config)) return KILN_OK;

  const kiln_tape_layout layout = kiln_tape_layout_of(&model->config, target->arch);
  int64_t layers = model->config.layers, layer_floats = layout.opening_floats + layout.closing_floats;
  int64_t layer_bytes = (int64_t)(layout.opening_tiles + layout.closing_tiles) * layout.tile_bytes;
  uint64_t bytes = (uint64_t)(layers * layer_bytes) + (uint64_t)((layers + 1) * layer_floats) * sizeof(float);
  char *tape = calloc(1, bytes + (size_t)layer_bytes);
  if (!tape) return KILN_NO_MEMORY();
  float *vectors = (float *)(tape + layers * layer_bytes);

  kiln_status status = record_final_norms(vectors + layers * layer_floats, model, stream);
  for (int64_t i = 0; i < layers && status == KILN_OK; i++) {
    status = record_tiles(tape + i * layer_bytes, &layout, model->layers[i], (uint16_t *)(tape + bytes), stream);
    if (status == KILN_OK) status = record_vectors(vectors + i * layer_floats, model, i, stream);
  }
  if (status == KILN_OK) status = kiln_allocate(model->device, bytes, &model->tape);
  if (status == KILN_OK) status = kiln_copy(model->tape, model->device, tape, KILN_CPU, bytes, stream);
  if (status == KILN_OK) model->tape_vectors = (const float *)((char *)model->tape + layers * layer_bytes);
  free(tape);
  return status;
}
