/* The declarations of release 0.1, as a program built then saw them. */
#include <stddef.h>
#include <stdint.h>

const char *kiln_version(void);
typedef enum kiln_status {
  KILN_OK = 0,
  KILN_INVALID = 1,
  KILN_UNSUPPORTED = 2,
  KILN_OUT_OF_MEMORY = 3,
  KILN_COMPILE_ERROR = 4,
  KILN_DEVICE_ERROR = 5,
  KILN_IO_ERROR = 6,
  KILN_STALE = 7
} kiln_status;
const char *kiln_last_error(void);
typedef void (*kiln_warning_hook)(void *user, const char *message);
void kiln_set_warning_hook(kiln_warning_hook hook, void *user);
typedef enum kiln_dtype {
  KILN_NO_DTYPE = 0,
  KILN_FLOAT32 = 1,
  KILN_FLOAT16 = 2,
  KILN_BFLOAT16 = 3,
  KILN_INT32 = 4,
  KILN_INT64 = 5,
  KILN_BOOL = 6,
  KILN_FLOAT8_E4M3 = 7,
  KILN_FLOAT8_E5M2 = 8
} kiln_dtype;
enum { KILN_MAX_RANK = 8, KILN_CPU = -1 };
typedef struct kiln_tensor {
  void *data;
  int32_t dtype;
  int32_t device;
  int32_t rank;
  int32_t reserved;
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK];
} kiln_tensor;
kiln_tensor kiln_tensor_view(void *data, kiln_dtype dtype, int32_t device, int32_t rank, const int64_t *shape);
uint64_t kiln_tensor_bytes(const kiln_tensor *tensor);
int32_t kiln_gpu_count(void);
kiln_status kiln_allocate(int32_t device, uint64_t bytes, void **memory);
void kiln_free(int32_t device, void *memory);
kiln_status kiln_copy(void *to, int32_t to_device, const void *from, int32_t from_device, uint64_t bytes, void *stream);
kiln_status kiln_synchronize(int32_t device, void *stream);
typedef struct kiln_graph kiln_graph;
typedef kiln_status (*kiln_enqueue)(void *user, void *stream);
kiln_status kiln_graph_create(int32_t device, kiln_enqueue enqueue, void *user, kiln_graph **graph);
kiln_status kiln_graph_launch(kiln_graph *graph, void *stream);
void kiln_graph_destroy(kiln_graph *graph);
typedef struct kiln_header {
  uint32_t magic;
  uint32_t size;
  int32_t kind;
  uint32_t reserved;
} kiln_header;
typedef struct kiln_settings {
  kiln_header header;
  const char *cache_dir;
} kiln_settings;
void kiln_settings_init(kiln_settings *settings, size_t size);
typedef struct kiln_context kiln_context;
kiln_status kiln_context_create(const kiln_settings *settings, kiln_context **context);
void kiln_context_destroy(kiln_context *context);
kiln_status kiln_set_num_sms(kiln_context *context, int32_t count);
int32_t kiln_get_num_sms(const kiln_context *context, int32_t device);
void kiln_freeze(kiln_context *context);
kiln_status kiln_save_manifest(kiln_context *context, const char *path);
typedef enum kiln_precision {
  KILN_PRECISION_AUTO = 0,
  KILN_PRECISION_IEEE = 1,
  KILN_PRECISION_TF32 = 2,
  KILN_PRECISION_FP16 = 3,
  KILN_PRECISION_BF16 = 4
} kiln_precision;
typedef enum kiln_tune_mode {
  KILN_TUNE_DEFAULT = 0,
  KILN_TUNE_TUNED = 1,
  KILN_TUNE_RUNNING = 2,
  KILN_TUNE_STATIC = 3
} kiln_tune_mode;
typedef enum kiln_determinism { KILN_REPEATABLE = 0, KILN_BATCH_INVARIANT = 1, KILN_FREE = 2 } kiln_determinism;
typedef struct kiln_options {
  kiln_header header;
  void *stream;
  int32_t precision;
  int32_t tune_mode;
  int32_t determinism;
  int32_t num_sms;
  double atol;
  double rtol;
  void *workspace;
  uint64_t workspace_size;
  uint64_t workspace_zeroed;
  kiln_status (*allocate)(void *allocator, int32_t device, uint64_t bytes, void *stream, void **memory);
  void (*release)(void *allocator, int32_t device, void *memory, void *stream);
  void *allocator;
} kiln_options;
void kiln_options_init(kiln_options *options, size_t size);
kiln_status kiln_args_init(kiln_header *args, int32_t operation, size_t size);
kiln_status kiln_args_shape_outputs(kiln_header *args);
kiln_status kiln_run(kiln_context *context, const kiln_header *args, const kiln_options *options);
kiln_status kiln_workspace_size(kiln_context *context, const kiln_header *args, const kiln_options *options,
                                uint64_t *bytes);
typedef enum kiln_op {
  KILN_OP_ADD = 1,
  KILN_OP_CONVERT = 2,
  KILN_OP_EMBEDDING = 3,
  KILN_OP_LAYERNORM = 4,
  KILN_OP_GEMM = 5,
  KILN_OP_ATTENTION = 6,
  KILN_OP_TRANSFORMER = 7,
  KILN_OP_RMSNORM = 10,
  KILN_OP_LAYERNORM_BACKWARD = 11,
  KILN_OP_RMSNORM_BACKWARD = 12,
  KILN_OP_SOFTMAX = 13,
  KILN_OP_SOFTMAX_BACKWARD = 14,
  KILN_OP_CROSS_ENTROPY = 15,
  KILN_OP_CROSS_ENTROPY_BACKWARD = 16,
  KILN_OP_ROTARY = 17,
  KILN_OP_ROTARY_BACKWARD = 18,
  KILN_OP_ACTIVATION = 19,
  KILN_OP_ACTIVATION_BACKWARD = 20,
  KILN_OP_ATTENTION_BACKWARD = 30,
  KILN_OP_ATTENTION_DECODE = 31,
  KILN_OP_QUANTIZE = 40,
  KILN_OP_LINEAR = 42,
  KILN_OP_LINEAR_BACKWARD = 43,
  KILN_OP_MLP = 44,
  KILN_OP_MLP_BACKWARD = 45,
  KILN_OP_GEMM_RAGGED_M = 46,
  KILN_OP_GEMM_RAGGED_K = 47,
  KILN_OP_MOE = 50,
  KILN_OP_MOE_BACKWARD = 51,
  KILN_OP_MOE_EXPERTS = 52,
  KILN_OP_MOE_EXPERTS_BACKWARD = 53,
  KILN_OP_GROUP_GEMM = 54,
  KILN_OP_GROUP_GEMM_BACKWARD = 55,
  KILN_OP_GROUP_MLP = 56,
  KILN_OP_GROUP_MLP_BACKWARD = 57,
  KILN_OP_MOE_UP_PROJ_ACT = 58,
  KILN_OP_MOE_DOWN_PROJ_DACT = 59,
  KILN_OP_LINEAR_CROSS_ENTROPY = 60,
  KILN_OP_LINEAR_CROSS_ENTROPY_BACKWARD = 61,
  KILN_OP_SCALE = 64,
  KILN_OP_MOE_ROUTE = 70,
  KILN_OP_MOE_ROUTE_BACKWARD = 71,
  KILN_OP_MOE_SORT = 72,
  KILN_OP_MOE_COMBINE = 74
} kiln_op;
typedef enum kiln_activation {
  KILN_NO_ACTIVATION = 0,
  KILN_RELU = 1,
  KILN_RELU_SQ = 2,
  KILN_SILU = 3,
  KILN_GELU = 4,
  KILN_GELU_TANH = 5,
  KILN_SWIGLU = 6,
  KILN_GEGLU = 7,
  KILN_REGLU = 8
} kiln_activation;
typedef struct kiln_add_args {
  kiln_header header;
  kiln_tensor a;
  kiln_tensor b;
  kiln_tensor out;
} kiln_add_args;
typedef struct kiln_convert_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor out;
  kiln_tensor mask;
} kiln_convert_args;
typedef struct kiln_embedding_args {
  kiln_header header;
  kiln_tensor ids;
  kiln_tensor weight;
  kiln_tensor position_weight;
  kiln_tensor out;
  kiln_tensor type_weight;
  kiln_tensor type_ids;
} kiln_embedding_args;
typedef struct kiln_attention_args {
  kiln_header header;
  kiln_tensor q;
  kiln_tensor k;
  kiln_tensor v;
  kiln_tensor mask;
  kiln_tensor score_mask;
  kiln_tensor cu_seqlens_q;
  kiln_tensor cu_seqlens_k;
  kiln_tensor out;
  kiln_tensor lse;
  double scale;
  double softcap;
  int64_t window_left;
  int64_t window_right;
  int32_t causal;
  int32_t reserved;
} kiln_attention_args;
typedef struct kiln_attention_backward_args {
  kiln_header header;
  kiln_tensor q, k, v, mask, score_mask, cu_seqlens_q, cu_seqlens_k, out, lse;
  kiln_tensor grad_out;
  kiln_tensor grad_q;
  kiln_tensor grad_k;
  kiln_tensor grad_v;
  double scale, softcap;
  int64_t window_left, window_right;
  int32_t causal;
  int32_t reserved;
} kiln_attention_backward_args;
typedef struct kiln_attention_decode_args {
  kiln_header header;
  kiln_tensor q;
  kiln_tensor k_cache;
  kiln_tensor v_cache;
  kiln_tensor cache_lengths;
  kiln_tensor cache_starts;
  kiln_tensor page_table;
  kiln_tensor k_new;
  kiln_tensor v_new;
  kiln_tensor cos;
  kiln_tensor sin;
  kiln_tensor out;
  kiln_tensor lse;
  double scale, softcap;
  int64_t window_left, window_right;
  int32_t causal;
  int32_t interleaved;
} kiln_attention_decode_args;
typedef struct kiln_checkpoint kiln_checkpoint;
kiln_status kiln_checkpoint_open(const char *path, kiln_checkpoint **checkpoint);
void kiln_checkpoint_close(kiln_checkpoint *checkpoint);
kiln_status kiln_checkpoint_find(const kiln_checkpoint *checkpoint, const char *name, kiln_tensor *tensor);
kiln_status kiln_checkpoint_read(const kiln_checkpoint *checkpoint, const char *name, const kiln_tensor *to,
                                 void *stream);
typedef struct kiln_gemm_args {
  kiln_header header;
  kiln_tensor a;
  kiln_tensor b;
  kiln_tensor bias;
  kiln_tensor c;
  kiln_tensor out;
  double alpha;
  double beta;
  int32_t activation;
  int32_t k_varies;
  kiln_tensor b_up;
  kiln_tensor bias_up;
  kiln_tensor scale_a;
  kiln_tensor scale_b;
  kiln_tensor scale_b_up;
  kiln_tensor block_scale_a;
  kiln_tensor block_scale_b;
  const char *epilogue;
  const char *operand_names, *stored_names, *scalar_names;
  kiln_tensor operands[4];
  kiln_tensor stored[3];
  double scalars[4];
  kiln_tensor offsets;
  kiln_tensor indices;
  int32_t accumulates;
  int32_t reserved;
} kiln_gemm_args;
typedef struct kiln_linear_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weight;
  kiln_tensor bias;
  kiln_tensor out;
  kiln_tensor pre;
  int32_t activation;
  int32_t reserved;
} kiln_linear_args;
typedef struct kiln_linear_backward_args {
  kiln_header header;
  kiln_tensor x, weight;
  kiln_tensor pre;
  kiln_tensor grad_out;
  kiln_tensor grad_x;
  kiln_tensor grad_weight;
  kiln_tensor grad_bias;
  int32_t activation;
  int32_t reserved;
} kiln_linear_backward_args;
typedef struct kiln_mlp_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weight1;
  kiln_tensor weight2;
  kiln_tensor bias1;
  kiln_tensor bias2;
  kiln_tensor out;
  kiln_tensor pre;
  kiln_tensor hidden;
  int32_t activation;
  int32_t reserved;
  kiln_tensor weight_up;
  kiln_tensor bias_up;
} kiln_mlp_args;
typedef struct kiln_mlp_backward_args {
  kiln_header header;
  kiln_tensor x, weight1, weight2, pre, hidden;
  kiln_tensor grad_out;
  kiln_tensor grad_x, grad_weight1, grad_weight2, grad_bias1, grad_bias2;
  int32_t activation;
  int32_t reserved;
  kiln_tensor weight_up;
  kiln_tensor grad_weight_up, grad_bias_up;
} kiln_mlp_backward_args;
typedef struct kiln_norm_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weight;
  kiln_tensor bias;
  kiln_tensor residual;
  kiln_tensor mask;
  kiln_tensor out;
  kiln_tensor sum;
  double eps;
  double weight_offset;
  kiln_tensor rstd;
  kiln_tensor mean;
  kiln_tensor copy;
} kiln_norm_args, kiln_layernorm_args, kiln_rmsnorm_args;
typedef struct kiln_norm_backward_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weight;
  kiln_tensor rstd;
  kiln_tensor mean;
  kiln_tensor grad_out;
  kiln_tensor grad_sum;
  kiln_tensor grad_x;
  kiln_tensor grad_residual;
  kiln_tensor grad_weight;
  kiln_tensor grad_bias;
  double weight_offset;
} kiln_norm_backward_args, kiln_layernorm_backward_args, kiln_rmsnorm_backward_args;
typedef struct kiln_softmax_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor out;
} kiln_softmax_args;
typedef struct kiln_softmax_backward_args {
  kiln_header header;
  kiln_tensor out;
  kiln_tensor grad_out;
  kiln_tensor grad_x;
} kiln_softmax_backward_args;
typedef enum kiln_reduction { KILN_REDUCTION_MEAN = 0, KILN_REDUCTION_SUM = 1 } kiln_reduction;
typedef struct kiln_cross_entropy_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor target;
  kiln_tensor weight;
  kiln_tensor losses;
  kiln_tensor lse;
  kiln_tensor loss;
  kiln_tensor total_weight;
  int64_t ignore_index;
  double label_smoothing;
  double z_loss;
  double softcap;
  int32_t reduction;
  int32_t reserved;
} kiln_cross_entropy_args;
typedef struct kiln_cross_entropy_backward_args {
  kiln_header header;
  kiln_tensor x, target, weight;
  kiln_tensor lse;
  kiln_tensor grad_losses;
  kiln_tensor total_weight;
  kiln_tensor grad_x;
  int64_t ignore_index;
  double label_smoothing, z_loss, softcap;
} kiln_cross_entropy_backward_args;
typedef struct kiln_rotary_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor cos;
  kiln_tensor sin;
  kiln_tensor positions;
  kiln_tensor out;
  int32_t interleaved;
  int32_t reserved;
} kiln_rotary_args;
typedef struct kiln_rotary_backward_args {
  kiln_header header;
  kiln_tensor grad_out;
  kiln_tensor cos, sin, positions;
  kiln_tensor grad_x;
  int32_t interleaved;
  int32_t reserved;
} kiln_rotary_backward_args;
typedef struct kiln_activation_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor up;
  kiln_tensor out;
  int32_t activation;
  int32_t reserved;
} kiln_activation_args;
typedef struct kiln_activation_backward_args {
  kiln_header header;
  kiln_tensor x, up;
  kiln_tensor grad_out;
  kiln_tensor grad_x;
  kiln_tensor grad_up;
  int32_t activation;
  int32_t reserved;
} kiln_activation_backward_args;
typedef struct kiln_linear_cross_entropy_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weight;
  kiln_tensor bias;
  kiln_tensor target;
  kiln_tensor class_weight;
  kiln_tensor losses;
  kiln_tensor loss;
  kiln_tensor total_weight;
  kiln_tensor sum_grad_x, sum_grad_weight, sum_grad_bias;
  int64_t ignore_index;
  double label_smoothing, z_loss, softcap;
  int64_t chunk_size;
  int32_t reduction;
  int32_t reserved;
} kiln_linear_cross_entropy_args;
typedef struct kiln_linear_cross_entropy_backward_args {
  kiln_header header;
  kiln_tensor x, weight, bias, target, class_weight;
  kiln_tensor grad_losses;
  kiln_tensor grad_x, grad_weight, grad_bias;
  int64_t ignore_index;
  double label_smoothing, z_loss, softcap;
  int64_t chunk_size;
} kiln_linear_cross_entropy_backward_args;
typedef struct kiln_scale_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor factor;
  kiln_tensor divisor;
  kiln_tensor out;
} kiln_scale_args;
typedef struct kiln_moe_experts_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor expert_ids;
  kiln_tensor expert_weights;
  kiln_tensor gate_up_weight;
  kiln_tensor down_weight;
  kiln_tensor out;
  kiln_tensor pre;
  kiln_tensor rows, expert_offsets, token_indices, router_weights;
  int32_t activation;
  int32_t reserved;
} kiln_moe_experts_args;
typedef struct kiln_moe_experts_backward_args {
  kiln_header header;
  kiln_tensor x, gate_up_weight, down_weight, pre;
  kiln_tensor rows, expert_offsets, token_indices, router_weights;
  kiln_tensor grad_out;
  kiln_tensor grad_x, grad_expert_weights, grad_gate_up_weight, grad_down_weight;
  int32_t activation;
  int32_t reserved;
} kiln_moe_experts_backward_args;
typedef struct kiln_moe_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor router_logits;
  kiln_tensor gate_up_weight, down_weight, out, pre;
  kiln_tensor rows, expert_offsets, token_indices, router_weights;
  int64_t top_k;
  int32_t normalize;
  int32_t activation;
} kiln_moe_args;
typedef struct kiln_moe_backward_args {
  kiln_header header;
  kiln_tensor x, router_logits, gate_up_weight, down_weight, pre;
  kiln_tensor rows, expert_offsets, token_indices, router_weights;
  kiln_tensor grad_out;
  kiln_tensor grad_x, grad_router_logits, grad_gate_up_weight, grad_down_weight;
  int32_t normalize;
  int32_t activation;
} kiln_moe_backward_args;
typedef struct kiln_group_gemm_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor weights;
  kiln_tensor counts;
  kiln_tensor out;
} kiln_group_gemm_args;
typedef struct kiln_group_gemm_backward_args {
  kiln_header header;
  kiln_tensor x, weights, counts;
  kiln_tensor grad_out;
  kiln_tensor grad_x;
  kiln_tensor grad_weights;
} kiln_group_gemm_backward_args;
typedef struct kiln_group_mlp_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor gate_up_weight, down_weight;
  kiln_tensor counts;
  kiln_tensor out;
  kiln_tensor pre;
  int32_t activation;
  int32_t reserved;
} kiln_group_mlp_args;
typedef struct kiln_group_mlp_backward_args {
  kiln_header header;
  kiln_tensor x, gate_up_weight, down_weight, counts, pre;
  kiln_tensor grad_out;
  kiln_tensor grad_x, grad_gate_up_weight, grad_down_weight;
  int32_t activation;
  int32_t reserved;
} kiln_group_mlp_backward_args;
typedef enum kiln_gate_up_layout { KILN_CONCAT = 0, KILN_INTERLEAVED = 1 } kiln_gate_up_layout;
typedef struct kiln_moe_up_proj_act_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor gate_up_weight;
  kiln_tensor expert_offsets;
  kiln_tensor token_indices;
  kiln_tensor gate_up_bias;
  kiln_tensor postact;
  kiln_tensor preact;
  int32_t activation;
  int32_t gate_up_layout;
} kiln_moe_up_proj_act_args;
typedef struct kiln_moe_down_proj_dact_args {
  kiln_header header;
  kiln_tensor grad_output;
  kiln_tensor down_weight;
  kiln_tensor gate_up_preact;
  kiln_tensor expert_offsets;
  kiln_tensor token_indices;
  kiln_tensor router_weights;
  kiln_tensor grad_preact;
  kiln_tensor weighted_postact;
  kiln_tensor grad_router_weights;
  int32_t activation;
  int32_t reserved;
} kiln_moe_down_proj_dact_args;
typedef struct kiln_moe_route_args {
  kiln_header header;
  kiln_tensor router_logits;
  kiln_tensor expert_weights;
  kiln_tensor expert_ids;
  int64_t top_k;
  int32_t normalize;
  int32_t reserved;
} kiln_moe_route_args;
typedef struct kiln_moe_route_backward_args {
  kiln_header header;
  kiln_tensor router_logits;
  kiln_tensor grad_expert_weights;
  kiln_tensor grad_router_logits;
  int32_t normalize;
  int32_t reserved;
} kiln_moe_route_backward_args;
typedef struct kiln_moe_sort_args {
  kiln_header header;
  kiln_tensor expert_ids;
  kiln_tensor expert_weights;
  kiln_tensor rows;
  kiln_tensor expert_offsets;
  kiln_tensor token_indices;
  kiln_tensor router_weights;
  int64_t experts;
} kiln_moe_sort_args;
typedef struct kiln_moe_combine_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor rows;
  kiln_tensor router_weights;
  kiln_tensor out;
} kiln_moe_combine_args;
typedef struct kiln_operator kiln_operator;
typedef struct kiln_query {
  kiln_header header;
  int32_t operation;
  int32_t reserved;
  const char *target;
  const kiln_header *args;
  const kiln_options *options;
  const char *const *epilogue;
  int32_t (*filter)(void *user, const kiln_operator *op);
  void *user;
} kiln_query;
void kiln_query_init(kiln_query *query, size_t size);
kiln_status kiln_operators_find(kiln_context *context, const kiln_query *query, const kiln_operator **found,
                                int32_t capacity, int32_t *count);
const char *kiln_operator_metadata(const kiln_operator *op, const char *key);
const char *kiln_operator_key(const kiln_operator *op, int32_t index);
kiln_status kiln_operator_supports(const kiln_operator *op, const kiln_header *args, const kiln_options *options,
                                   const char *target);
typedef struct kiln_artifact kiln_artifact;
kiln_status kiln_operator_compile(const kiln_operator *op, const kiln_header *args, const kiln_options *options,
                                  const char *target, kiln_artifact **artifact);
void kiln_artifact_destroy(kiln_artifact *artifact);
const kiln_operator *kiln_artifact_operator(const kiln_artifact *artifact);
int32_t kiln_artifact_arch(const kiln_artifact *artifact);
kiln_status kiln_artifact_save(const kiln_artifact *artifact, const char *path);
kiln_status kiln_artifact_open(kiln_context *context, const char *path, const kiln_header *args,
                               const kiln_options *options, kiln_artifact **artifact);
kiln_status kiln_artifact_workspace(const kiln_artifact *artifact, const kiln_header *args, const kiln_options *options,
                                    uint64_t *size, uint64_t *alignment, uint64_t *zeroed);
kiln_status kiln_artifact_initialize_workspace(const kiln_artifact *artifact, const kiln_header *args,
                                               const kiln_options *options);
enum { KILN_ASSUME_SUPPORTED_ARGS = 1 };
kiln_status kiln_operator_run(const kiln_operator *op, kiln_artifact *artifact, const kiln_header *args,
                              const kiln_options *options, uint32_t flags);
kiln_status kiln_operator_check(const kiln_operator *op, int32_t device, uint64_t seed);
kiln_status kiln_operators_benchmark(const kiln_operator *const *ops, int32_t count, const kiln_header *args,
                                     const kiln_options *options, double *seconds, double *errors);
typedef struct kiln_job kiln_job;
typedef struct kiln_family_definition {
  kiln_header header;
  const char *name;
  int32_t operation;
  int32_t revision;
  int32_t min_arch;
  int32_t max_arch;
  const char *source;
  const char *const *knobs;
  const int32_t *configs;
  int32_t knob_count;
  int32_t config_count;
  const char *(*declines)(void *user, const kiln_header *args, const int32_t *config);
  kiln_status (*run)(void *user, kiln_job *job, const kiln_header *args, const int32_t *config);
  void *user;
} kiln_family_definition;
void kiln_family_definition_init(kiln_family_definition *definition, size_t size);
kiln_status kiln_family_register(kiln_context *context, const kiln_family_definition *definition);
kiln_status kiln_job_launch_own(kiln_job *job, int64_t blocks, int32_t threads, int32_t shared_bytes,
                                const void *params);
void *kiln_job_workspace(kiln_job *job, uint64_t bytes);
void *kiln_job_zeroed(kiln_job *job, uint64_t bytes);
int32_t kiln_job_num_sms(const kiln_job *job);
typedef enum kiln_granularity {
  KILN_PER_TENSOR = 0,
  KILN_PER_ROW = 1,
  KILN_PER_1X128 = 2,
  KILN_PER_128X128 = 3
} kiln_granularity;
typedef struct kiln_quantize_args {
  kiln_header header;
  kiln_tensor x;
  kiln_tensor out;
  kiln_tensor scale;
  int32_t granularity;
  int32_t reserved;
} kiln_quantize_args;
typedef struct kiln_model kiln_model;
typedef struct kiln_load_options {
  kiln_header header;
  int32_t device;
  int32_t precision;
  double atol;
  double rtol;
  int32_t heads;
  int32_t causal;
  int32_t post_norm;
  int32_t activation;
  double eps;
  void *stream;
  kiln_tensor sample;
  kiln_context *context;
} kiln_load_options;
void kiln_load_options_init(kiln_load_options *options, size_t size);
kiln_status kiln_model_load(const char *path, const kiln_load_options *options, kiln_model **model);
kiln_status kiln_model_create(const char *const *names, const kiln_tensor *tensors, int64_t count,
                              const kiln_load_options *options, kiln_model **model);
void kiln_model_destroy(kiln_model *model);
kiln_status kiln_model_property(const kiln_model *model, const char *key, int64_t *value);
kiln_status kiln_model_check_tokens(const kiln_model *model, const kiln_tensor *ids, void *stream);
kiln_status kiln_model_check_types(const kiln_model *model, const kiln_tensor *type_ids, void *stream);
typedef struct kiln_transformer_args {
  kiln_header header;
  const kiln_model *model;
  kiln_tensor x;
  kiln_tensor ids;
  kiln_tensor mask;
  kiln_tensor out;
  kiln_tensor logits;
  kiln_tensor last_logits;
  kiln_tensor type_ids;
  kiln_tensor pooled;
  kiln_tensor class_logits;
} kiln_transformer_args;
kiln_status kiln_model_warm_up(kiln_context *context, const kiln_transformer_args *largest,
                               const kiln_options *options);
