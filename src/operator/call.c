#include "operator/call.h"

#include "base/header.h"
#include "base/integer.h"

#include <inttypes.h>
#include <string.h>

const char *const kiln_precision_names[] = {"auto", "ieee", "tf32", "fp16", "bf16", NULL};
const char *const kiln_tune_mode_names[] = {"default", "tuned", "running", "static", NULL};
const char *const kiln_determinism_names[] = {"repeatable", "batch_invariant", "free", NULL};

void kiln_options_init(kiln_options *options, size_t size) {
  kiln_header_init((kiln_header *)options, KILN_KIND_OPTIONS, size);
}

kiln_status kiln_call_limit_sms(kiln_call *call, int count) {
  const kiln_target *whole = kiln_target_whole(call->target);
  if (count < 0 || (whole->arch && count > whole->sm_count))
    return KILN_FAIL(KILN_INVALID, "num_sms is %d, and %s has %d SMs", count, whole->name, whole->sm_count);
  call->options.num_sms = whole->arch && count < whole->sm_count ? count : 0;
  call->target = whole;
  return call->options.num_sms ? kiln_target_share(whole, count, &call->target) : KILN_OK;
}

static bool may_be(const kiln_field *output, const kiln_field *input) {
  return output->may_be[0] == input->offset || output->may_be[1] == input->offset;
}

static kiln_status check_promise(const kiln_call *call, const kiln_field *field) {
  const kiln_operation *operation = call->operation;
  if (!field->is_if || !*(const int32_t *)kiln_member(&call->args.header, field->is_if)) return KILN_OK;
  const kiln_field *input = &operation->fields[kiln_field_index(operation, field->may_be[0])];
  if (kiln_tensor_same(kiln_call_tensor(call, field), kiln_call_tensor(call, input))) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: under %s, %s must be %s", operation->name,
                   operation->fields[kiln_field_index(operation, field->is_if)].name, field->name, input->name);
}

static kiln_status check_output(const kiln_call *call, const kiln_field *field) {
  KILN_TRY(check_promise(call, field));
  const kiln_operation *operation = call->operation;
  const kiln_tensor *output = kiln_call_tensor(call, field);
  for (int axis = 0; axis < output->rank; axis++) {
    if (output->shape[axis] > 1 && output->strides[axis] == 0)
      return KILN_FAIL(KILN_INVALID, "%s: %s has a stride of 0, so it overlaps itself", operation->name, field->name);
  }
  for (const kiln_field *other = operation->fields; other < operation->fields + operation->field_count; other++) {
    if (other == field || !kiln_field_is_tensor(other)) continue;
    const kiln_tensor *tensor = kiln_call_tensor(call, other);
    if (kiln_tensor_overlap(output, tensor) && !(may_be(field, other) && kiln_tensor_same(output, tensor))) {
      return KILN_FAIL(KILN_INVALID, "%s: %s overlaps %s%s", operation->name, field->name, other->name,
                       may_be(field, other) ? " without being the very same view" : "");
    }
  }
  return KILN_OK;
}

kiln_status kiln_call_check_memory(const kiln_call *call) {
  const kiln_operation *operation = call->operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (!kiln_field_is_tensor(field)) continue;
    const kiln_tensor *tensor = kiln_call_tensor(call, field);
    if (kiln_tensor_elements(tensor) == 0) continue;
    if (!tensor->data) return KILN_FAIL(KILN_INVALID, "%s: %s's data is NULL", operation->name, field->name);
    if ((uintptr_t)tensor->data & (uintptr_t)(kiln_dtype_size(tensor->dtype) - 1))
      return KILN_FAIL(KILN_INVALID, "%s: %s's data is not aligned to its dtype", operation->name, field->name);
    if (field->type == KILN_FIELD_OUTPUT) KILN_TRY(check_output(call, field));
  }
  return KILN_OK;
}

/* The words that a key is the hash of. */
typedef struct {
  int64_t words[KILN_MAX_FIELDS + 2 * KILN_MAX_DIMENSIONS + 8];
  size_t count;
} key_words;

static void add_word(key_words *key, int64_t word) { key->words[key->count++] = word; }

/* The dtype, and what families ask about a layout. Masks are read a byte at a time, and their alignment, which changes
 * with a sequence's length, must not split a bucket. */
static int64_t tensor_word(const kiln_field *field, const kiln_tensor *tensor) {
  if (field->any_layout || tensor->rank == 0) return tensor->dtype;
  int last = tensor->rank - 1;
  int64_t pitch;
  if (tensor->dtype == KILN_BOOL) return tensor->dtype | kiln_tensor_pitch(tensor, tensor->rank, &pitch) << 13;
  return tensor->dtype | kiln_tensor_vectorizable(tensor, last) << 8 |
         (last > 0 && kiln_tensor_vectorizable(tensor, last - 1)) << 9 | kiln_tensor_pitch(tensor, last, &pitch) << 10 |
         kiln_tensor_dense(tensor) << 11 | ((uintptr_t)tensor->data % 16 == 0) << 12 |
         kiln_tensor_pitch(tensor, tensor->rank, &pitch) << 13 | (kiln_tensor_step(tensor) == 1) << 14;
}

static int64_t text_word(const char *text) { return text ? (int64_t)kiln_hash_bytes(text, strlen(text)).low : 0; }

/* A batch-invariant choice must not depend on which size came first. */
static bool varies(const kiln_call *call, const kiln_dimension *dimension) {
  return dimension->varies_if && *(const int32_t *)kiln_member(&call->args.header, dimension->varies_if) &&
         call->options.determinism != KILN_BATCH_INVARIANT;
}

static void add_contract(key_words *key, const kiln_call *call) {
  const kiln_operation *operation = call->operation;
  key->count = 0;
  add_word(key, operation->id);
  add_word(key, call->target->arch);
  add_word(key, (int64_t)call->options.num_sms << 16 | call->options.determinism << 8 | call->options.precision);
  memcpy(&key->words[key->count++], &call->options.atol, sizeof(double));
  memcpy(&key->words[key->count++], &call->options.rtol, sizeof(double));
  for (int i = 1; i < operation->dimension_count; i++) {
    const kiln_dimension *dimension = &operation->dimensions[i];
    if (!dimension->run_time && !kiln_dimension_follows(dimension))
      add_word(key, varies(call, dimension) ? kiln_bucket_of(call->size[i]) : call->size[i]);
  }
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    const void *member = kiln_member(&call->args.header, field->offset);
    if (kiln_field_is_tensor(field)) add_word(key, tensor_word(field, member));
    if (field->type == KILN_FIELD_TEXT) add_word(key, text_word(*(const char *const *)member));
    if (kiln_field_is_mode(field)) add_word(key, *(const int32_t *)member);
  }
}

kiln_hash kiln_call_contract(const kiln_call *call) {
  key_words key;
  add_contract(&key, call);
  return kiln_hash_bytes(key.words, key.count * sizeof *key.words);
}

int64_t kiln_bucket_of(int64_t size) {
  int64_t power = kiln_round_up_power(size);
  return size <= 2 ? size : size <= power / 4 * 3 ? power / 4 * 3 : power;
}

kiln_hash kiln_call_bucket(const kiln_call *call) {
  key_words key;
  add_contract(&key, call);
  add_word(&key, call->device);
  for (int i = 1; i < call->operation->dimension_count; i++) {
    if (call->operation->dimensions[i].run_time) add_word(&key, kiln_bucket_of(call->size[i]));
  }
  return kiln_hash_bytes(key.words, key.count * sizeof *key.words);
}

kiln_dtype kiln_call_operand_dtype(const kiln_call *call, kiln_dtype dtype) {
  const kiln_options *options = &call->options;
  if (dtype != KILN_FLOAT32) return dtype;
  if (options->precision == KILN_PRECISION_BF16) return KILN_BFLOAT16;
  bool tolerant = options->precision == KILN_PRECISION_AUTO && kiln_options_tolerant(options);
  return tolerant || options->precision == KILN_PRECISION_FP16 ? KILN_FLOAT16 : KILN_FLOAT32;
}

double kiln_call_flops(const kiln_call *call) { return call->operation->flops ? call->operation->flops(call) : 0; }

double kiln_call_bytes(const kiln_call *call) {
  const kiln_operation *operation = call->operation;
  if (operation->bytes) return operation->bytes(call);
  double total = 0;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (!kiln_field_is_tensor(field)) continue;
    const kiln_tensor *tensor = kiln_call_tensor(call, field);
    double bytes = kiln_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->strides[axis] ? (double)tensor->shape[axis] : 1;
    total += bytes;
  }
  return total;
}

void kiln_call_describe(const kiln_call *call, kiln_text *text) {
  const kiln_operation *operation = call->operation;
  kiln_text_add(text, "%s", operation->name);
  for (int i = 1; i < operation->dimension_count; i++)
    if (!kiln_dimension_follows(&operation->dimensions[i]))
      kiln_text_add(text, " %s=%" PRId64, operation->dimensions[i].name, call->size[i]);
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (kiln_field_is_tensor(field) && kiln_dtype_in(kiln_call_tensor(call, field)->dtype, ~KILN_INDICES)) {
      kiln_text_add(text, " %s", kiln_dtype_name(kiln_call_tensor(call, field)->dtype));
      return;
    }
  }
}
