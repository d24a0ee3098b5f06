#include "registry/registry.h"

#include "base/integer.h"
#include "layers/linear/linear.h"
#include "layers/loss/loss.h"
#include "layers/moe/moe.h"
#include "layers/transformer.h"
#include "ops/activation/activation.h"
#include "ops/add/add.h"
#include "ops/attention/attention.h"
#include "ops/attention_backward/backward.h"
#include "ops/attention_decode/decode.h"
#include "ops/column_sum/column_sum.h"
#include "ops/convert/convert.h"
#include "ops/cross_entropy/cross_entropy.h"
#include "ops/embedding/embedding.h"
#include "ops/gemm/gemm.h"
#include "ops/moe_activation/activation.h"
#include "ops/moe_combine/combine.h"
#include "ops/moe_route/route.h"
#include "ops/moe_sort/sort.h"
#include "ops/norm/norm.h"
#include "ops/pool/pool.h"
#include "ops/quantize/quantize.h"
#include "ops/rotary/rotary.h"
#include "ops/scale/scale.h"
#include "ops/softmax/softmax.h"

#include <string.h>

static const kiln_operation *const operations[] = {
    &kiln_add_operation,
    &kiln_convert_operation,
    &kiln_embedding_operation,
    &kiln_layernorm_operation,
    &kiln_gemm_operation,
    &kiln_gemm_ragged_m_operation,
    &kiln_gemm_ragged_k_operation,
    &kiln_quantize_operation,
    &kiln_column_sum_operation,
    &kiln_linear_operation,
    &kiln_linear_backward_operation,
    &kiln_mlp_operation,
    &kiln_mlp_backward_operation,
    &kiln_moe_operation,
    &kiln_moe_backward_operation,
    &kiln_moe_experts_operation,
    &kiln_moe_experts_backward_operation,
    &kiln_group_gemm_operation,
    &kiln_group_gemm_backward_operation,
    &kiln_group_mlp_operation,
    &kiln_group_mlp_backward_operation,
    &kiln_moe_up_proj_act_operation,
    &kiln_moe_down_proj_dact_operation,
    &kiln_moe_route_operation,
    &kiln_moe_route_backward_operation,
    &kiln_moe_sort_operation,
    &kiln_moe_offsets_operation,
    &kiln_moe_combine_operation,
    &kiln_moe_unsort_operation,
    &kiln_moe_activation_operation,
    &kiln_moe_activation_backward_operation,
    &kiln_attention_operation,
    &kiln_attention_backward_operation,
    &kiln_attention_decode_operation,
    &kiln_pool_operation,
    &kiln_transformer_operation,
    &kiln_rmsnorm_operation,
    &kiln_layernorm_backward_operation,
    &kiln_rmsnorm_backward_operation,
    &kiln_softmax_operation,
    &kiln_softmax_backward_operation,
    &kiln_cross_entropy_operation,
    &kiln_cross_entropy_backward_operation,
    &kiln_cross_entropy_fused_operation,
    &kiln_loss_total_operation,
    &kiln_scale_operation,
    &kiln_linear_cross_entropy_operation,
    &kiln_linear_cross_entropy_backward_operation,
    &kiln_rotary_operation,
    &kiln_rotary_backward_operation,
    &kiln_activation_operation,
    &kiln_activation_backward_operation,
};

/* clang-format off */
static const kiln_family *const families[] = {
    &kiln_add_cpu,       &kiln_add_general,       &kiln_add_vector,
    &kiln_convert_cpu,   &kiln_convert_general,   &kiln_convert_vector, &kiln_convert_tiled,
    &kiln_quantize_cpu,  &kiln_quantize_general,  &kiln_quantize_vector,
    &kiln_column_sum_cpu, &kiln_column_sum_general, &kiln_column_sum_vector,
    &kiln_embedding_cpu, &kiln_embedding_general, &kiln_embedding_vector,
    &kiln_pool_cpu,      &kiln_pool_general, &kiln_pool_vector,
    &kiln_layernorm_cpu, &kiln_layernorm_general, &kiln_layernorm_vector,
    &kiln_gemm_cpu,      &kiln_gemm_general,      &kiln_gemm_sm90,      &kiln_gemm_repack, &kiln_gemm_fp32,
    &kiln_gemm_ragged_m_cpu, &kiln_gemm_ragged_m_general, &kiln_gemm_ragged_m_sm90, &kiln_gemm_ragged_m_repack,
    &kiln_gemm_ragged_k_cpu, &kiln_gemm_ragged_k_general, &kiln_gemm_ragged_k_sm90, &kiln_gemm_ragged_k_repack,
    &kiln_gemm_sm100, &kiln_gemm_ragged_m_sm100, &kiln_gemm_ragged_k_sm100,
    &kiln_gemm_sm80,     &kiln_gemm_ragged_m_sm80,  &kiln_gemm_ragged_k_sm80,
    &kiln_gemm_sm89,     &kiln_gemm_ragged_m_sm89,
    &kiln_gemm_sm120,    &kiln_gemm_ragged_m_sm120, &kiln_gemm_ragged_k_sm120,
    &kiln_linear_cpu,    &kiln_linear_products,   &kiln_linear_backward_cpu, &kiln_linear_backward_products,
    &kiln_mlp_cpu,       &kiln_mlp_products,      &kiln_mlp_backward_cpu,    &kiln_mlp_backward_products,
    &kiln_attention_cpu, &kiln_attention_general, &kiln_attention_sm90, &kiln_attention_sm80, &kiln_attention_repack,
    &kiln_attention_backward_cpu, &kiln_attention_backward_general, &kiln_attention_backward_sm90,
    &kiln_attention_backward_sm80, &kiln_attention_backward_repack,
    &kiln_attention_decode_cpu, &kiln_attention_decode_general, &kiln_attention_decode_sm90, &kiln_attention_decode_sm80,
    &kiln_attention_split_sm90, &kiln_attention_split_sm80,
    &kiln_rmsnorm_cpu, &kiln_rmsnorm_general, &kiln_rmsnorm_vector,
    &kiln_layernorm_backward_cpu, &kiln_layernorm_backward_general, &kiln_layernorm_backward_vector,
    &kiln_rmsnorm_backward_cpu, &kiln_rmsnorm_backward_general, &kiln_rmsnorm_backward_vector,
    &kiln_softmax_cpu, &kiln_softmax_general, &kiln_softmax_vector,
    &kiln_softmax_backward_cpu, &kiln_softmax_backward_general, &kiln_softmax_backward_vector,
    &kiln_cross_entropy_cpu, &kiln_cross_entropy_general, &kiln_cross_entropy_vector,
    &kiln_cross_entropy_backward_cpu, &kiln_cross_entropy_backward_general, &kiln_cross_entropy_backward_vector,
    &kiln_cross_entropy_fused_cpu, &kiln_cross_entropy_fused_general, &kiln_cross_entropy_fused_vector,
    &kiln_loss_total_cpu, &kiln_loss_total_general, &kiln_loss_total_blocks,
    &kiln_scale_cpu, &kiln_scale_general, &kiln_scale_vector,
    &kiln_linear_cross_entropy_cpu, &kiln_linear_cross_entropy_products,
    &kiln_linear_cross_entropy_backward_cpu, &kiln_linear_cross_entropy_backward_products,
    &kiln_rotary_cpu, &kiln_rotary_general, &kiln_rotary_vector,
    &kiln_rotary_backward_cpu, &kiln_rotary_backward_general, &kiln_rotary_backward_vector,
    &kiln_activation_cpu, &kiln_activation_general, &kiln_activation_vector,
    &kiln_activation_backward_cpu, &kiln_activation_backward_general, &kiln_activation_backward_vector,
    &kiln_transformer_cpu, &kiln_transformer_steps, &kiln_transformer_layers_sm80, &kiln_transformer_layers_sm90,
    &kiln_transformer_whole_sm80, &kiln_transformer_whole_sm90,
    &kiln_moe_route_cpu, &kiln_moe_route_general, &kiln_moe_route_held,
    &kiln_moe_route_backward_cpu, &kiln_moe_route_backward_general, &kiln_moe_route_backward_held,
    &kiln_moe_sort_cpu, &kiln_moe_sort_general, &kiln_moe_sort_warps,
    &kiln_moe_offsets_cpu, &kiln_moe_offsets_general, &kiln_moe_offsets_warps,
    &kiln_moe_combine_cpu, &kiln_moe_combine_general, &kiln_moe_combine_vector,
    &kiln_moe_unsort_cpu, &kiln_moe_unsort_general, &kiln_moe_unsort_warps,
    &kiln_moe_activation_cpu, &kiln_moe_activation_general, &kiln_moe_activation_vector,
    &kiln_moe_activation_backward_cpu, &kiln_moe_activation_backward_general, &kiln_moe_activation_backward_vector,
    &kiln_moe_cpu, &kiln_moe_products,
    &kiln_moe_backward_cpu, &kiln_moe_backward_products,
    &kiln_moe_experts_cpu, &kiln_moe_experts_products,
    &kiln_moe_experts_backward_cpu, &kiln_moe_experts_backward_products,
    &kiln_group_gemm_cpu, &kiln_group_gemm_products,
    &kiln_group_gemm_backward_cpu, &kiln_group_gemm_backward_products,
    &kiln_group_mlp_cpu, &kiln_group_mlp_products,
    &kiln_group_mlp_backward_cpu, &kiln_group_mlp_backward_products,
    &kiln_moe_up_proj_act_cpu, &kiln_moe_up_proj_act_products,
    &kiln_moe_down_proj_dact_cpu, &kiln_moe_down_proj_dact_products,
};
/* clang-format on */

static const kiln_catalog catalog = {operations, KILN_COUNT(operations), families, KILN_COUNT(families)};

const kiln_catalog *kiln_registry(void) { return &catalog; }

const kiln_operation *kiln_operation_named(const char *name) {
  for (int i = 0; i < catalog.operation_count; i++) {
    if (strcmp(operations[i]->name, name) == 0) return operations[i];
  }
  return NULL;
}

kiln_status kiln_context_create(const kiln_settings *settings, kiln_context **context) {
  return kiln_context_open(&catalog, settings, context);
}

kiln_status kiln_args_init(kiln_header *args, int32_t operation, size_t size) {
  if (!args || size < sizeof *args) return KILN_FAIL(KILN_INVALID, "the arguments are NULL, or smaller than a header");
  const kiln_operation *found;
  KILN_TRY(kiln_catalog_find(&catalog, operation, &found));
  kiln_operation_init(found, args, size);
  return KILN_OK;
}

kiln_status kiln_args_shape_outputs(kiln_header *args) {
  const kiln_operation *operation;
  KILN_TRY(kiln_catalog_operation(&catalog, args, &operation));
  return kiln_call_shape_outputs(operation, args);
}
