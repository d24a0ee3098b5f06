#include "operator/sample.h"

#include "base/integer.h"
#include "base/random.h"
#include "device/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  GUARD_BYTES = 4096,
  POISON = 0xFF,
  /* Large inputs repeat after this many elements. It is prime, so an index that is off by whole rows, or that wraps at
   * a power of two, still finds another value. */
  PERIOD = 262139
};

/* The bytes from a tensor's first element to the end of its last. */
static uint64_t span_bytes(const kiln_tensor *tensor) {
  uintptr_t first = 0, end = 0;
  if (kiln_tensor_elements(tensor) > 0) kiln_tensor_span(tensor, &first, &end);
  return end - first;
}

static uint64_t buffer_bytes(const kiln_tensor *tensor) {
  int64_t used = (int64_t)((uintptr_t)tensor->data + span_bytes(tensor));
  return kiln_round_up(used, KILN_MEMORY_ALIGNMENT) + (int64_t)2 * GUARD_BYTES;
}

double kiln_sample_bytes(const kiln_recipe *recipe) {
  double bytes = 0;
  for (int i = 0; i < recipe->operation->field_count; i++) {
    kiln_tensor tensor = kiln_recipe_tensor(recipe, i, KILN_CPU);
    if (kiln_tensor_present(&tensor) && !recipe->fields[i].same_as) bytes += (double)buffer_bytes(&tensor);
  }
  return bytes;
}

/* Copies a tensor's elements, and not its gaps, between two host images of its span. */
static void copy_elements(const kiln_tensor *tensor, char *to, const char *from) {
  int64_t elements = kiln_tensor_elements(tensor), size = kiln_dtype_size(tensor->dtype);
  if (elements == 0) return;
  int last = tensor->rank - 1;
  int64_t length = tensor->rank ? tensor->shape[last] : 1, step = kiln_tensor_step(tensor) * size;
  for (int64_t row = 0; row < elements / length; row++) {
    int64_t at = kiln_tensor_offset(tensor, last, row) * size;
    if (step == size)
      memcpy(to + at, from + at, length * size);
    else
      for (int64_t i = 0; i < length; i++) memcpy(to + at + i * step, from + at + i * step, size);
  }
}

static double draw(const kiln_field *field, int dtype, int64_t by, kiln_random *random) {
  switch (field->fill) {
  case KILN_FILL_WEIGHT: return kiln_random_normal(random) / sqrt((double)by);
  case KILN_FILL_POSITIVE: return 0.5 + (double)kiln_random_below(random, 1024) / 1024;
  case KILN_FILL_INDEX: return (double)kiln_random_below(random, by);
  case KILN_FILL_MASK: return kiln_random_chance(random, 0.8);
  default:
    return kiln_dtype_in(dtype, KILN_FLOATS | KILN_FP8S) ? kiln_random_normal(random)
                                                         : (double)(int32_t)kiln_random_bits(random);
  }
}

/* A span that fits in one period has its gaps poisoned. */
static kiln_status make_pattern(kiln_sample_buffer *buffer, const kiln_field *field, int64_t by, kiln_random random) {
  const kiln_tensor *tensor = &buffer->tensor;
  int64_t size = kiln_dtype_size(tensor->dtype), span = (int64_t)span_bytes(tensor) / size;
  int64_t count = kiln_min(span, PERIOD);
  if (count == 0) return KILN_OK;
  char *values = malloc(count * size);
  if (!values) return KILN_NO_MEMORY();
  for (int64_t i = 0; i < count; i++) kiln_store(values, tensor->dtype, i, draw(field, tensor->dtype, by, &random));
  buffer->pattern = values, buffer->pattern_bytes = count * size;
  if (count < span || kiln_tensor_dense(tensor)) return KILN_OK;

  buffer->pattern = malloc(count * size);
  if (buffer->pattern) copy_elements(tensor, memset(buffer->pattern, POISON, count * size), values);
  free(values);
  return buffer->pattern ? KILN_OK : KILN_NO_MEMORY();
}

/* Such values do not repeat, so the pattern is the whole span. */
static kiln_status make_by_field(kiln_sample_buffer *buffer, const kiln_field *field, const int64_t *size,
                                 kiln_random random) {
  const kiln_tensor *tensor = &buffer->tensor;
  buffer->pattern_bytes = span_bytes(tensor);
  if (buffer->pattern_bytes == 0) return KILN_OK;
  buffer->pattern = malloc(buffer->pattern_bytes);
  if (!buffer->pattern) return KILN_NO_MEMORY();
  memset(buffer->pattern, POISON, buffer->pattern_bytes);
  for (int64_t i = 0, count = kiln_tensor_elements(tensor); i < count; i++)
    kiln_store(buffer->pattern, tensor->dtype, kiln_tensor_offset(tensor, tensor->rank, i),
               field->make(size, i, &random));
  return KILN_OK;
}

/* Repeats the first `filled` bytes up to `total`. */
static kiln_status repeat(int device, char *memory, uint64_t filled, uint64_t total) {
  for (; filled < total; filled *= 2)
    KILN_TRY(
        kiln_copy(memory + filled, device, memory, device, filled < total - filled ? filled : total - filled, NULL));
  return KILN_OK;
}

static int64_t start_of(const kiln_sample_buffer *buffer) { return (char *)buffer->tensor.data - buffer->memory; }

/* Writes one set of a buffer, as it is before a run, to `memory` on any device. */
static kiln_status paint(const kiln_sample_buffer *buffer, int device, char *memory) {
  KILN_TRY(kiln_memory_set(device, memory, POISON, buffer->bytes, NULL));
  if (!buffer->pattern) return KILN_OK;
  char *start = memory + start_of(buffer);
  KILN_TRY(kiln_copy(start, device, buffer->pattern, KILN_CPU, buffer->pattern_bytes, NULL));
  return repeat(device, start, buffer->pattern_bytes, span_bytes(&buffer->tensor));
}

/* Moves the buffer's tensor from address 0 into new memory. */
static kiln_status allocate(kiln_sample_buffer *buffer, int sets) {
  kiln_tensor *tensor = &buffer->tensor;
  buffer->bytes = buffer_bytes(tensor);
  void *memory = NULL;
  KILN_TRY(kiln_allocate(tensor->device, buffer->bytes * sets, &memory));
  buffer->memory = memory;
  tensor->data = buffer->memory + GUARD_BYTES + (uintptr_t)tensor->data;
  KILN_TRY(paint(buffer, tensor->device, buffer->memory));
  return repeat(tensor->device, buffer->memory, buffer->bytes, buffer->bytes * sets);
}

static void release(kiln_sample_buffer *buffer) {
  kiln_free(buffer->tensor.device, buffer->memory);
  free(buffer->pattern);
  *buffer = (kiln_sample_buffer){0};
}

static kiln_status add_tensor(kiln_sample *sample, const kiln_recipe *recipe, int index, uint64_t seed) {
  const kiln_field *fields = recipe->operation->fields, *field = &fields[index];
  const kiln_field *same_as = recipe->fields[index].same_as;
  sample->buffer_of[index] = same_as ? (int)(same_as - fields) : index;
  kiln_sample_buffer *buffer = &sample->buffers[sample->buffer_of[index]];
  buffer->written |= field->type == KILN_FIELD_OUTPUT || field->updated;
  if (!same_as) {
    buffer->name = field->name;
    buffer->tensor = kiln_recipe_tensor(recipe, index, sample->call.device);
    int64_t by = kiln_max(sample->call.size[field->fill_by], 1);
    if (field->make)
      KILN_TRY(make_by_field(buffer, field, sample->call.size, kiln_random_start(seed, index)));
    else if (field->type == KILN_FIELD_INPUT)
      KILN_TRY(make_pattern(buffer, field, by, kiln_random_start(seed, index)));
    KILN_TRY(allocate(buffer, sample->sets));
  }
  kiln_tensor *argument = kiln_call_tensor(&sample->call, field);
  if (kiln_tensor_present(argument)) argument->data = buffer->tensor.data; /* checking may drop an unused input */
  return KILN_OK;
}

kiln_status kiln_sample_create(const kiln_recipe *recipe, kiln_sample_settings settings, kiln_sample **sample) {
  kiln_sample *made = calloc(1, sizeof *made);
  if (!made) return KILN_NO_MEMORY();
  made->sets = settings.sets ? settings.sets : 1;
  made->recipe = *recipe;
  kiln_status status = kiln_recipe_bind(&made->recipe, settings.device, settings.options, NULL, &made->call);
  for (int i = 0; status == KILN_OK && i < recipe->operation->field_count; i++)
    if (recipe->fields[i].dtype) status = add_tensor(made, recipe, i, settings.seed);
  if (status != KILN_OK) {
    kiln_sample_destroy(made);
    return status;
  }
  *sample = made;
  return KILN_OK;
}

void kiln_sample_destroy(kiln_sample *sample) {
  if (!sample) return;
  for (int i = 0; i < KILN_MAX_FIELDS; i++) release(&sample->buffers[i]);
  release(&sample->workspace);
  free(sample);
}

kiln_status kiln_sample_set_workspace(kiln_sample *sample, uint64_t bytes) {
  kiln_sample_buffer *workspace = &sample->workspace;
  kiln_options *options = &sample->call.options;
  release(workspace);
  options->workspace = NULL, options->workspace_size = 0;
  if (bytes == 0) return KILN_OK;
  workspace->name = "the workspace", workspace->written = true;
  workspace->tensor = kiln_tensor_view(NULL, KILN_BOOL, sample->call.device, 1, (int64_t[]){(int64_t)bytes});
  KILN_TRY(allocate(workspace, 1));
  options->workspace = workspace->tensor.data, options->workspace_size = bytes;
  return KILN_OK;
}

void kiln_sample_call(const kiln_sample *sample, int set, kiln_call *call) {
  *call = sample->call;
  for (int i = 0; i < call->operation->field_count; i++) {
    const kiln_field *field = &call->operation->fields[i];
    kiln_tensor *tensor = kiln_call_tensor(call, field);
    if (kiln_field_is_tensor(field) && kiln_tensor_present(tensor))
      tensor->data = (char *)tensor->data + sample->buffers[sample->buffer_of[i]].bytes * set;
  }
}

static const kiln_sample_buffer *buffer_at(const kiln_sample *sample, int index) {
  return index < KILN_MAX_FIELDS ? &sample->buffers[index] : &sample->workspace;
}

kiln_status kiln_sample_reset(const kiln_sample *sample) {
  for (int i = 0; i <= KILN_MAX_FIELDS; i++) {
    const kiln_sample_buffer *buffer = buffer_at(sample, i);
    if (buffer->written) KILN_TRY(paint(buffer, sample->call.device, buffer->memory));
  }
  return KILN_OK;
}

/* Compares host copies of a buffer's bytes from `first` on. */
static kiln_status expect_bytes(const kiln_sample_buffer *buffer, int64_t first, const char *found,
                                const char *expected, uint64_t bytes) {
  if (memcmp(found, expected, bytes) == 0) return KILN_OK;
  int64_t at = 0;
  while (found[at] == expected[at]) at++;
  int64_t offset = first + at - start_of(buffer), span = (int64_t)span_bytes(&buffer->tensor);
  if (offset < 0) return KILN_FAIL(KILN_INVALID, "a write %" PRId64 " bytes before %s", -offset, buffer->name);
  if (offset >= span)
    return KILN_FAIL(KILN_INVALID, "a write %" PRId64 " bytes past the end of %s", offset - span, buffer->name);
  return KILN_FAIL(KILN_INVALID, "a write to %s %s, at byte %" PRId64,
                   buffer->written ? "a gap between the elements of" : "the input", buffer->name, offset);
}

static kiln_status verify_guard(const kiln_sample_buffer *buffer, int64_t first) {
  char found[GUARD_BYTES], expected[GUARD_BYTES];
  KILN_TRY(kiln_copy(found, KILN_CPU, buffer->memory + first, buffer->tensor.device, GUARD_BYTES, NULL));
  return expect_bytes(buffer, first, found, memset(expected, POISON, GUARD_BYTES), GUARD_BYTES);
}

static kiln_status verify_whole(const kiln_sample_buffer *buffer) {
  char *found = malloc(2 * buffer->bytes);
  if (!found) return KILN_NO_MEMORY();
  char *expected = found + buffer->bytes;
  kiln_status status = kiln_copy(found, KILN_CPU, buffer->memory, buffer->tensor.device, buffer->bytes, NULL);
  if (status == KILN_OK) status = paint(buffer, KILN_CPU, expected);
  if (status == KILN_OK) {
    if (buffer->written) copy_elements(&buffer->tensor, expected + start_of(buffer), found + start_of(buffer));
    status = expect_bytes(buffer, 0, found, expected, buffer->bytes);
  }
  free(found);
  return status;
}

kiln_status kiln_sample_verify(const kiln_sample *sample, uint64_t limit) {
  for (int i = 0; i <= KILN_MAX_FIELDS; i++) {
    const kiln_sample_buffer *buffer = buffer_at(sample, i);
    if (!buffer->memory) continue;
    bool all_writable = buffer->written && kiln_tensor_dense(&buffer->tensor);
    if (buffer->bytes <= limit && !all_writable) {
      KILN_TRY(verify_whole(buffer));
    } else {
      KILN_TRY(verify_guard(buffer, start_of(buffer) - GUARD_BYTES));
      KILN_TRY(verify_guard(buffer, start_of(buffer) + (int64_t)span_bytes(&buffer->tensor)));
    }
  }
  return KILN_OK;
}
