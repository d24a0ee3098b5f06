/* Reading the mask. */
#ifndef KILN_LAYERS_FUSED_TOKENS_CUH
#define KILN_LAYERS_FUSED_TOKENS_CUH

#include "layers/fused/params.cuh"
#include "ptx/element.cuh"

DEVICE bool token_valid(const token_rows *tokens, int token) {
  if (!tokens->mask) return true;
  u32 sequence = (u32)token / (u32)tokens->length, position = (u32)token % (u32)tokens->length;
  return tokens->mask[sequence * tokens->mask_batch + position * tokens->mask_token] != 0;
}

#endif
