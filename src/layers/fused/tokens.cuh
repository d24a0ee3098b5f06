/* Reading the mask, or the lists that pack.cu made of it. */
#ifndef KILN_LAYERS_FUSED_TOKENS_CUH
#define KILN_LAYERS_FUSED_TOKENS_CUH

#include "layers/fused/params.cuh"
#include "ptx/element.cuh"

DEVICE bool token_valid(const token_rows *tokens, int token) {
  if (!tokens->mask) return true;
  u32 sequence = (u32)token / (u32)tokens->length, position = (u32)token % (u32)tokens->length;
  return tokens->mask[sequence * tokens->mask_batch + position * tokens->mask_token] != 0;
}

/* If the tokens are PACKED, the valid ones have the first rows. Otherwise each has its own. */
DEVICE int token_in_row(const token_rows *tokens, int row) { return PACKED ? tokens->order[row] : row; }

DEVICE bool row_valid(const token_rows *tokens, int row) {
  return PACKED ? row < *tokens->valid_count : token_valid(tokens, row);
}

#endif
