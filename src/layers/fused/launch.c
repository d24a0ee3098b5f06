#include "layers/fused/launch.h"

#include "base/integer.h"

enum { MOST_STAGES = 16 };

const char *kiln_fused_declines(const kiln_call *call) {
  if (!kiln_tape_fits(kiln_call_config(call)))
    return "it needs a width that is a multiple of 32 up to 256, and a feed-forward width up to 4096";
  if (kiln_plan_dtype(call) == KILN_FLOAT32) return "it needs the 16-bit operands that the model was loaded for";
  return call->size[TRANSFORMER_S] > INT32_MAX / 2 ? "the sequences are too long" : NULL;
}

int kiln_fused_stages(const kiln_call *call, int other_bytes) {
  int room = call->target->shared_bytes - other_bytes - FUSED_BARRIER_BYTES;
  return (int)kiln_min(room / kiln_tape_layout_of(kiln_call_config(call)).tile_bytes, MOST_STAGES);
}

void kiln_fused_complete(kiln_kernel_spec *spec, const kiln_piece *piece, int warpgroups) {
  const kiln_model *model = piece->model;
  const kiln_config *config = &model->config;
  const kiln_tape_layout layout = kiln_tape_layout_of(config);
  int stages = kiln_fused_stages(piece->call, spec->shared_bytes), count = 0;
  spec->shared_bytes += stages * layout.tile_bytes + FUSED_BARRIER_BYTES;
  spec->threads = warpgroups * WARPGROUP + (warpgroups == 1 ? WARP : WARPGROUP);
  spec->starts_early = true;
  const kiln_define defines[] = {
      {"WIDTH", layout.width},
      {"CHUNK", layout.chunk},
      {"FFN_WIDTH", layout.ffn_width},
      {"STAGES", stages},
      {"DTYPE", (int)model->operand_dtype},
      {"IN_DTYPE", piece->input.dtype},
      {"OUT_DTYPE", piece->output.dtype},
      {"ACTIVATION", config->activation},
      {"POST_NORM", config->post_norm},
      {"FIRST_NORM", !config->post_norm || kiln_plan_embedding_norm(piece->call)},
      {"FINAL_NORMS", config->post_norm + config->final_norm},
  };
  while (spec->defines[count].name) count++;
  for (int i = 0; i < KILN_COUNT(defines); i++) spec->defines[count + i] = defines[i];
}

token_rows kiln_fused_tokens(const kiln_piece *piece) {
  const kiln_tensor *mask = &piece->args.mask, *input = &piece->input;
  return (token_rows){.x = input->data,
                      .out = piece->output.data,
                      .mask = mask->data,
                      .mask_batch = mask->strides[0],
                      .mask_token = mask->strides[1],
                      .count = (int)(input->shape[0] * input->shape[1]),
                      .length = (int)input->shape[1]};
}

double kiln_fused_product_cycles(const kiln_config *config) {
  return (double)config->width * (double)(4 * config->width + 2 * config->ffn_width) / 32;
}

double kiln_fused_other_cycles(const kiln_config *config) {
  return 14 * (double)config->width + 7 * (double)config->ffn_width;
}
