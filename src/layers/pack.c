#include "layers/pack.h"

#include "base/integer.h"
#include "layers/fused/launch.h"

enum { MOST_RUNS = 1024 };

const char *kiln_pack_declines(const kiln_call *call) {
  const kiln_transformer_args *args = kiln_call_args(call);
  return kiln_tensor_present(&args->mask) ? NULL : "there is no mask";
}

double kiln_pack_expected_share(bool packs) { return packs ? 0.8 : 1; }

double kiln_pack_expected_tokens(const kiln_call *call, bool packs) {
  return kiln_pack_expected_share(packs) * (double)call->size[TRANSFORMER_B] * (double)call->size[TRANSFORMER_S];
}

kiln_tensor kiln_pack_scratch(kiln_job *job, int64_t sequences, int64_t length) {
  return kiln_job_scratch(job, KILN_INT32, 1, (int64_t[]){MOST_RUNS + sequences * length + sequences + 1});
}

kiln_status kiln_pack(kiln_piece *piece, kiln_tensor scratch) {
  const token_rows tokens = kiln_fused_tokens(piece);
  int64_t sequences = piece->input.shape[0];
  kiln_tensor offsets = kiln_tensor_slice(scratch, 0, MOST_RUNS + tokens.count, sequences + 1);
  pack_params params = {.tokens = tokens,
                        .order = kiln_tensor_slice(scratch, 0, MOST_RUNS, tokens.count).data,
                        .offsets = offsets.data,
                        .counts = scratch.data,
                        .run = (int)kiln_round_up(kiln_ceil_div(tokens.count, MOST_RUNS), WARP)};
  for (int counts = 1; counts >= 0; counts--) {
    kiln_kernel_spec kernel = {.file = "layers/pack.cu",
                               .entry = "transformer_pack",
                               .threads = WARP,
                               .starts_early = true,
                               .defines = {{"COUNTS", counts}, {"PACKED", false}}};
    KILN_TRY(kiln_job_launch(piece->job, &kernel, kiln_ceil_div(tokens.count, params.run) - counts, &params));
  }
  piece->args.mask = (kiln_tensor){0};
  piece->packing = (kiln_packing){tokens.length, kiln_tensor_slice(offsets, 0, sequences, 1).data};
  piece->order = params.order;
  piece->offsets = offsets;
  return KILN_OK;
}
