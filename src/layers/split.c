#include "layers/split.h"

#include "base/integer.h"
#include "layers/fused/launch.h"
#include "layers/split.cuh"

kiln_split_stream kiln_split_start(const kiln_piece *piece, int64_t offset) {
  int64_t width = piece->model->config.width;
  return (kiln_split_stream){.normed = kiln_piece_extra(piece, offset, width),
                             .remainder = kiln_piece_extra(piece, offset + 2 * width, width),
                             .moments = kiln_piece_extra(piece, offset + 4 * width, 0).data};
}

static split_norm vectors_of(const kiln_module *norm) {
  return norm ? (split_norm){norm->weight.data, norm->bias.data} : (split_norm){0};
}

kiln_status kiln_split_add(const kiln_piece *piece, kiln_split_stream *stream, kiln_tensor change,
                           const kiln_module *norm, bool last) {
  const kiln_config *config = &piece->model->config;
  split_params params = {.tokens = kiln_fused_tokens(piece),
                         .change = change.data,
                         .normed = stream->normed.data,
                         .remainder = stream->remainder.data,
                         .moments = stream->moments,
                         .previous = vectors_of(stream->norm),
                         .norm = vectors_of(norm),
                         .eps = (float)config->eps};
  kiln_kernel_spec kernel = {.file = "layers/split.cu",
                             .entry = "transformer_split",
                             .threads = (int)kiln_max(kiln_round_up_power(config->width / SPLIT_VECTOR), WARP),
                             .shared_bytes = SPLIT_ROWS * 2 * WARP * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"WIDTH", (int)config->width},
                                         {"JOINS", stream->norm != NULL},
                                         {"SPLITS", !last},
                                         {"IN_DTYPE", piece->input.dtype},
                                         {"OUT_DTYPE", piece->output.dtype}}};
  stream->norm = norm;
  return kiln_job_launch(piece->job, &kernel, kiln_ceil_div(params.tokens.count, SPLIT_ROWS), &params);
}
