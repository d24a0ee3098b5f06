#include "layers/stream/stream.h"

#include "base/integer.h"
#include "layers/fused/launch.h"
#include "layers/stream/params.cuh"

#include <string.h>

static norm_vectors vectors_of(const kiln_module *norm) {
  return norm ? (norm_vectors){norm->weight.data, norm->bias.data} : (norm_vectors){0};
}

/* Adds what block.cuh needs to the kernel's own defines. */
static kiln_status launch(const kiln_piece *piece, kiln_kernel_spec kernel, const void *params) {
  int64_t width = piece->model->config.width, tokens = piece->input.shape[0] * piece->input.shape[1];
  const kiln_define defines[] = {{"WIDTH", (int)width},
                                 {"PACKED", kiln_piece_packed(piece)},
                                 {"IN_DTYPE", piece->input.dtype},
                                 {"OUT_DTYPE", piece->output.dtype}};
  kiln_define *unused = kernel.defines;
  while (unused->name) unused++;
  memcpy(unused, defines, sizeof defines);
  kernel.threads = (int)kiln_max(kiln_round_up_power(width / STREAM_VECTOR), WARP);
  kernel.shared_bytes = STREAM_ROWS * 2 * WARP * (int)sizeof(float);
  kernel.starts_early = true;
  return kiln_job_launch(piece->job, &kernel, kiln_ceil_div(tokens, STREAM_ROWS), params);
}

kiln_split_stream kiln_split_start(const kiln_piece *piece, int64_t offset) {
  int64_t width = piece->model->config.width;
  return (kiln_split_stream){.normed = kiln_piece_extra(piece, offset, width),
                             .standard = kiln_piece_extra(piece, offset + 2 * width, 0).data,
                             .remainders = kiln_piece_extra(piece, offset + 6 * width, 0).data,
                             .moments = kiln_piece_extra(piece, offset + 7 * width, 0).data};
}

kiln_status kiln_split_add(const kiln_piece *piece, kiln_split_stream *stream, kiln_tensor change,
                           const kiln_module *norm, bool last) {
  const kiln_config *config = &piece->model->config;
  split_params params = {.tokens = kiln_fused_tokens(piece),
                         .change = change.data,
                         .normed = stream->normed.data,
                         .remainders = stream->remainders,
                         .standard = stream->standard,
                         .moments = stream->moments,
                         .previous = vectors_of(stream->norm),
                         .norm = vectors_of(norm),
                         .eps = (float)config->eps};
  kiln_kernel_spec kernel = {.file = "layers/stream/split.cu",
                             .entry = "transformer_split",
                             .defines = {{"JOINS", stream->norm != NULL}, {"SPLITS", !last}}};
  stream->norm = norm;
  return launch(piece, kernel, &params);
}

static kiln_status move(const kiln_piece *piece, bool gathers, bool keeps, kiln_tensor change,
                        const kiln_module *norm) {
  const kiln_config *config = &piece->model->config;
  move_params params = {.tokens = kiln_fused_tokens(piece),
                        .residual = piece->residual.data,
                        .operand = piece->operand.data,
                        .change = change.data,
                        .norm = vectors_of(norm),
                        .eps = (float)config->eps};
  kiln_kernel_spec kernel = {.file = "layers/stream/move.cu",
                             .entry = "transformer_move",
                             .defines = {{"GATHERS", gathers},
                                         {"KEEPS", keeps},
                                         {"ADDS", kiln_tensor_present(&change)},
                                         {"NORMS", norm != NULL},
                                         {"POST_NORM", config->post_norm},
                                         {"OPERAND_DTYPE", piece->operand.dtype}}};
  return launch(piece, kernel, &params);
}

kiln_status kiln_stream_gather(const kiln_piece *piece, const kiln_module *norm, bool keeps) {
  return move(piece, true, keeps, (kiln_tensor){0}, norm);
}

kiln_status kiln_stream_scatter(const kiln_piece *piece, kiln_tensor change, const kiln_module *norm) {
  return move(piece, false, false, change, norm);
}
