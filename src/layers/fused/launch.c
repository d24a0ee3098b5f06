#include "layers/fused/launch.h"

#include "base/integer.h"

enum {
  BARRIER_BYTES = 512,
  SM80_SHARED_BYTES = 99 << 10, /* what every GPU from sm_80 on has */
  RESERVED_SHARED_BYTES = 1024  /* for each block */
};

const char *kiln_fused_declines(const kiln_call *call) {
  if (!kiln_tape_fits(kiln_call_config(call)))
    return "it needs a width that is a multiple of 32 up to 256, and a feed-forward width up to 4096";
  if (kiln_plan_dtype(call) == KILN_FLOAT32) return "it needs the 16-bit operands that the model was loaded for";
  return call->size[TRANSFORMER_S] > INT32_MAX / 2 ? "the sequences are too long" : NULL;
}

static int stages_in(const kiln_call *call, int room, int fewest, int most) {
  int stages = room / kiln_fused_layout(call).tile_bytes;
  return stages < fewest ? 0 : (int)kiln_min(stages, most);
}

/* Without a producer, a lone warpgroup does best to leave room for a second block on its SM. */
int kiln_fused_stages(const kiln_call *call, int other_bytes, int warpgroups) {
  if (kiln_fused_on_hopper(call))
    return stages_in(call, call->target->shared_bytes - other_bytes - BARRIER_BYTES, 3, 16);
  int all = (int)kiln_min(call->target->shared_bytes, SM80_SHARED_BYTES);
  int in_half = warpgroups == 1 ? stages_in(call, (all - RESERVED_SHARED_BYTES) / 2 - other_bytes, 2, 4) : 0;
  return in_half ? in_half : stages_in(call, all - other_bytes, 2, 4);
}

int64_t kiln_fused_blocks(const kiln_call *call, int64_t tasks, int cluster) {
  return cluster *
         (kiln_fused_on_hopper(call) ? kiln_min(tasks, kiln_max(1, call->target->sm_count / cluster)) : tasks);
}

void kiln_fused_complete(kiln_kernel_spec *spec, const kiln_piece *piece, int warpgroups) {
  const kiln_model *model = piece->model;
  const kiln_config *config = &model->config;
  const kiln_tape_layout layout = kiln_fused_layout(piece->call);
  bool hopper = kiln_fused_on_hopper(piece->call);
  int stages = kiln_fused_stages(piece->call, spec->shared_bytes, warpgroups), count = 0;
  spec->shared_bytes += stages * layout.tile_bytes + (hopper ? BARRIER_BYTES : 0);
  spec->threads = warpgroups * WARPGROUP + (!hopper ? 0 : warpgroups == 1 ? WARP : WARPGROUP);
  spec->starts_early = true;
  const kiln_define defines[] = {
      {"HOPPER", hopper},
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
                      .length = (int)input->shape[1],
                      .order = piece->order,
                      .valid_count = piece->packing.count};
}

/* Under mma.sync each warp reads every weight from shared memory, which halves the products' rate. */
double kiln_fused_cycles(const kiln_call *call) {
  const kiln_config *config = kiln_call_config(call);
  double width = (double)config->width, ffn_width = (double)config->ffn_width;
  return width * (4 * width + 2 * ffn_width) / (kiln_fused_on_hopper(call) ? 32 : 16) + 14 * width + 7 * ffn_width;
}
