/* Checking arguments against their operation's table, which turns them into a call. */
#include "base/header.h"
#include "base/integer.h"
#include "operator/call.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EXTENT ((int64_t)1 << 48) /* elements in a tensor, and between its first and last */

typedef struct {
  kiln_call *call;
  const kiln_field *given_by[KILN_MAX_DIMENSIONS]; /* the first input with each dimension */
  size_t text_bytes;
  const kiln_field *first_tensor; /* it settles the device */
} binder;

static kiln_tensor *tensor_of(const binder *b, const kiln_field *field) { return kiln_call_tensor(b->call, field); }

static int leading_rank(const binder *b, const kiln_field *field) {
  return kiln_field_leading_rank(field, tensor_of(b, field));
}

static kiln_status check_view(const char *name, const kiln_tensor *tensor) {
  if (!kiln_dtype_size(tensor->dtype)) return KILN_FAIL(KILN_INVALID, "%s has no valid dtype", name);
  if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK)
    return KILN_FAIL(KILN_INVALID, "%s has rank %d; the limit is %d", name, tensor->rank, KILN_MAX_RANK);
  if (tensor->reserved) return KILN_FAIL(KILN_INVALID, "%s's reserved field is not 0", name);
  double elements = 1, reach = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    double size = (double)tensor->shape[axis];
    if (size < 0)
      return KILN_FAIL(KILN_INVALID, "%s is %s; a size is negative", name, kiln_tensor_shape_text(tensor).text);
    if (size > 1) {
      elements *= size;
      reach += (size - 1) * fabs((double)tensor->strides[axis]);
    }
  }
  if (elements > (double)MAX_EXTENT || reach > (double)MAX_EXTENT)
    return KILN_FAIL(KILN_INVALID, "%s (%s) spans more than 2^48 elements", name, kiln_tensor_shape_text(tensor).text);
  return KILN_OK;
}

static kiln_status check_dtype(const binder *b, const kiln_field *field) {
  int dtype = tensor_of(b, field)->dtype;
  if (kiln_dtype_in(dtype, field->dtypes)) return KILN_OK;
  if (!field->dtypes) {
    const kiln_operation *operation = b->call->operation;
    const kiln_field *like = &operation->fields[kiln_field_index(operation, field->like)];
    if (dtype == tensor_of(b, like)->dtype) return KILN_OK;
    return KILN_FAIL(KILN_INVALID, "%s is %s but %s is %s; their dtypes must agree", like->name,
                     kiln_dtype_name(tensor_of(b, like)->dtype), field->name, kiln_dtype_name(dtype));
  }
  kiln_text allowed = {0};
  for (int other = 1; other < KILN_DTYPE_COUNT; other++) {
    if (kiln_dtype_in(other, field->dtypes))
      kiln_text_add(&allowed, "%s%s", allowed.length ? " or " : "", kiln_dtype_name(other));
  }
  kiln_set_error("%s is %s; its dtype must be %s", field->name, kiln_dtype_name(dtype), kiln_text_get(&allowed));
  free(allowed.data);
  return KILN_INVALID;
}

static kiln_status check_device(binder *b, const kiln_field *field) {
  int device = tensor_of(b, field)->device;
  if (!b->first_tensor) {
    b->first_tensor = field;
    b->call->device = device;
  }
  if (device == b->call->device) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is on device %d but %s is on device %d (%d is the CPU); all must be on one",
                   b->first_tensor->name, b->call->device, field->name, device, KILN_CPU);
}

static kiln_status check_rank(const binder *b, const kiln_field *field) {
  int leading = leading_rank(b, field);
  if (leading == 1 || (leading == 0 && field->first != KILN_FIRST_ONE) ||
      (leading > 1 && field->first == KILN_FIRST_MANY))
    return KILN_OK;
  kiln_text wanted = {0};
  for (int i = 0; i < kiln_field_rank(field); i++) {
    const char *name = b->call->operation->dimensions[field->shape[i]].name;
    if (i == 0 && field->first == KILN_FIRST_OPTIONAL)
      kiln_text_add(&wanted, "(%s)", name);
    else
      kiln_text_add(&wanted, "%s%s", i ? ", " : "", i == 0 && field->first == KILN_FIRST_MANY ? "..." : name);
  }
  kiln_set_error("%s is %s; its shape must be [%s]", field->name, kiln_tensor_shape_text(tensor_of(b, field)).text,
                 kiln_text_get(&wanted));
  free(wanted.data);
  return KILN_INVALID;
}

static kiln_status disagree(const binder *b, const kiln_field *field, int dimension, const char *what) {
  const kiln_field *other = b->given_by[dimension];
  kiln_shape_text shape = kiln_tensor_shape_text(tensor_of(b, field));
  if (!other)
    return KILN_FAIL(KILN_INVALID, "%s is %s; %s must be %" PRId64, field->name, shape.text, what,
                     b->call->size[dimension]);
  return KILN_FAIL(KILN_INVALID, "%s is %s but %s is %s; %s must agree", other->name,
                   kiln_tensor_shape_text(tensor_of(b, other)).text, field->name, shape.text, what);
}

static bool stands_for_another(const binder *b, const kiln_dimension *dimension) {
  return dimension->same_as &&
         !(dimension->unless && kiln_tensor_present(kiln_member(&b->call->args.header, dimension->unless)));
}

static kiln_status bind_size(binder *b, const kiln_field *field, int dimension, int64_t size) {
  const kiln_dimension *dimensions = b->call->operation->dimensions, *named = &dimensions[dimension];
  if (stands_for_another(b, named)) {
    b->call->size[dimension] = size;
    dimension = named->same_as, size -= named->plus;
    if (size < 0 || (named->plus && b->given_by[dimension] && size != b->call->size[dimension]))
      return KILN_FAIL(KILN_INVALID, "%s is %s; it must be %s, which is %" PRId64, field->name,
                       kiln_tensor_shape_text(tensor_of(b, field)).text, named->name,
                       b->call->size[dimension] + named->plus);
  }
  if (field->type == KILN_FIELD_INPUT && !b->given_by[dimension]) {
    b->given_by[dimension] = field;
    b->call->size[dimension] = size;
  }
  if (size == b->call->size[dimension]) return KILN_OK;
  return disagree(b, field, dimension, dimensions[dimension].name);
}

static kiln_status bind_shape(binder *b, const kiln_field *field) {
  const kiln_tensor *tensor = tensor_of(b, field);
  int leading = leading_rank(b, field), first = field->shape[0];
  const kiln_field *other = b->given_by[first];
  if (field->first == KILN_FIRST_MANY && other &&
      (leading != leading_rank(b, other) ||
       memcmp(tensor->shape, tensor_of(b, other)->shape, (size_t)leading * sizeof(int64_t)) != 0))
    return disagree(b, field, first, kiln_field_rank(field) > 1 ? "their leading dimensions" : "their dimensions");

  int64_t product = 1;
  for (int axis = 0; axis < leading; axis++) product *= tensor->shape[axis];
  /* An input that leaves out an optional dimension is broadcast along it. */
  bool broadcast = leading == 0 && field->first == KILN_FIRST_OPTIONAL && field->type == KILN_FIELD_INPUT;
  if (broadcast && !other) b->call->size[first] = 1;
  if (first && !broadcast) KILN_TRY(bind_size(b, field, first, product));
  for (int axis = leading; axis < tensor->rank; axis++)
    KILN_TRY(bind_size(b, field, field->shape[axis - leading + 1], tensor->shape[axis]));
  return KILN_OK;
}

/* Gives the tensor its field's whole shape, with strides of 0, as far as it broadcasts to that. */
static void stretch(const binder *b, const kiln_field *field) {
  kiln_tensor *tensor = tensor_of(b, field);
  int rank = kiln_field_rank(field), optional = field->first == KILN_FIRST_OPTIONAL;
  while (tensor->rank < rank - optional) *tensor = kiln_tensor_insert_axis(*tensor, 0, 1);
  for (int axis = 0; axis < tensor->rank && tensor->rank <= rank; axis++) {
    int64_t size = b->call->size[field->shape[axis + rank - tensor->rank]];
    if (tensor->shape[axis] == 1 && size != 1) tensor->shape[axis] = size, tensor->strides[axis] = 0;
  }
  if (optional && tensor->rank == rank && tensor->shape[0] == 1 && !b->given_by[field->shape[0]]) {
    tensor->rank--; /* so that it does not give the result that dimension */
    memmove(tensor->shape, tensor->shape + 1, (size_t)tensor->rank * sizeof *tensor->shape);
    memmove(tensor->strides, tensor->strides + 1, (size_t)tensor->rank * sizeof *tensor->strides);
  }
}

static kiln_status bind_tensor(binder *b, const kiln_field *field) {
  kiln_tensor *tensor = tensor_of(b, field);
  if (!kiln_tensor_present(tensor) && !tensor->data && !tensor->rank) {
    *tensor = (kiln_tensor){0};
    return field->optional ? KILN_OK : KILN_FAIL(KILN_INVALID, "%s is required", field->name);
  }
  KILN_TRY(check_view(field->name, tensor));
  KILN_TRY(check_dtype(b, field));
  KILN_TRY(check_device(b, field));
  if (field->broadcasts) stretch(b, field);
  KILN_TRY(check_rank(b, field));
  return bind_shape(b, field);
}

static kiln_status check_text(binder *b, const kiln_field *field, const char **text) {
  if (*text && !**text) *text = NULL;
  if (!*text) return KILN_OK;
  const char *end = memchr(*text, '\0', KILN_MAX_TEXT - b->text_bytes);
  if (!end)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s is too long; a call has at most %d bytes of text", field->name,
                     KILN_MAX_TEXT - 1);
  b->text_bytes += (size_t)(end - *text) + 1;
  return KILN_OK;
}

static kiln_status check_scalar(binder *b, const kiln_field *field) {
  void *member = kiln_member(&b->call->args.header, field->offset);
  if (field->type == KILN_FIELD_TEXT) return check_text(b, field, member);
  if (field->type == KILN_FIELD_HANDLE && !*(void **)member && !field->optional)
    return KILN_FAIL(KILN_INVALID, "%s is required", field->name);
  if (field->type == KILN_FIELD_FLAG) *(int32_t *)member = *(int32_t *)member != 0;
  if (field->type != KILN_FIELD_CHOICE) return KILN_OK;
  int32_t value = *(int32_t *)member, count = 0;
  while (field->choices[count]) count++;
  if (value >= 0 && value < count) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is %d; it must be from 0 to %d", field->name, value, count - 1);
}

static kiln_status check_limits(const binder *b, int index) {
  const kiln_dimension *dimensions = b->call->operation->dimensions, *dimension = &dimensions[index];
  const int64_t *sizes = b->call->size, size = sizes[index];
  const char *field = b->given_by[index]->name, *name = dimension->name;
  int whole = dimension->divides, least = dimension->at_least;
  if (dimension->max && size > dimension->max)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s's %s is %" PRId64 "; the limit is %" PRId64, field, name, size,
                     dimension->max);
  if (whole && (size ? sizes[whole] % size : sizes[whole]))
    return KILN_FAIL(KILN_INVALID, "%s's %s is %" PRId64 "; it must divide %s, which is %" PRId64, field, name, size,
                     dimensions[whole].name, sizes[whole]);
  if (least && size < sizes[least])
    return KILN_FAIL(KILN_INVALID, "%s's %s is %" PRId64 "; it must be at least %s, which is %" PRId64, field, name,
                     size, dimensions[least].name, sizes[least]);
  return KILN_OK;
}

static kiln_status derive_size(const binder *b, int index) {
  kiln_call *call = b->call;
  const kiln_dimension *dimension = &call->operation->dimensions[index];
  const kiln_field *field = b->given_by[index];
  int64_t given = call->size[index];
  call->size[index] = dimension->derive(&call->args.header, call->size);
  if (!field || given == call->size[index]) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is %s; %s must be %" PRId64, field->name,
                   kiln_tensor_shape_text(tensor_of(b, field)).text, dimension->name, call->size[index]);
}

kiln_status kiln_options_read(kiln_options *options, const kiln_options *given) {
  kiln_options_init(options, sizeof *options);
  if (!given) return KILN_OK;
  KILN_TRY(kiln_header_read(&options->header, &given->header, "options"));
  if (options->precision < KILN_PRECISION_AUTO || options->precision > KILN_PRECISION_BF16)
    return KILN_FAIL(KILN_INVALID, "precision is %d, which is no kiln_precision", options->precision);
  if (options->tune_mode < KILN_TUNE_DEFAULT || options->tune_mode > KILN_TUNE_STATIC)
    return KILN_FAIL(KILN_INVALID, "tune_mode is %d, which is no kiln_tune_mode", options->tune_mode);
  if (options->determinism < KILN_REPEATABLE || options->determinism > KILN_FREE)
    return KILN_FAIL(KILN_INVALID, "determinism is %d, which is no kiln_determinism", options->determinism);
  if (!(options->atol >= 0 && options->rtol >= 0))
    return KILN_FAIL(KILN_INVALID, "atol is %g and rtol is %g; neither may be negative or NaN", options->atol,
                     options->rtol);
  if (!options->allocate != !options->release)
    return KILN_FAIL(KILN_INVALID, "the options must have both allocate and release, or neither");
  return KILN_OK;
}

static kiln_status bind_inputs(binder *b, const kiln_operation *operation, const kiln_header *args,
                               const kiln_options *options) {
  kiln_call *call = b->call;
  memset(call, 0, offsetof(kiln_call, args));
  call->operation = operation;
  call->device = KILN_CPU;
  KILN_TRY(kiln_options_read(&call->options, options));
  kiln_operation_init(operation, &call->args.header, operation->args_size);
  KILN_TRY(kiln_header_read(&call->args.header, args, "arguments"));

  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->type == KILN_FIELD_INPUT) KILN_TRY(bind_tensor(b, field));
    if (!kiln_field_is_tensor(field)) KILN_TRY(check_scalar(b, field));
  }
  for (int dimension = 1; dimension < operation->dimension_count; dimension++) {
    if (operation->dimensions[dimension].derive) KILN_TRY(derive_size(b, dimension));
    if (b->given_by[dimension]) KILN_TRY(check_limits(b, dimension));
  }
  return operation->check ? operation->check(call) : KILN_OK;
}

static kiln_status bind(binder *b, const kiln_operation *operation, const kiln_header *args,
                        const kiln_options *options, const kiln_target *target) {
  KILN_TRY(bind_inputs(b, operation, args, options));
  kiln_call *call = b->call;
  const kiln_field *end = operation->fields + operation->field_count;
  call->empty = true;
  for (const kiln_field *field = operation->fields; field < end; field++) {
    if (field->type != KILN_FIELD_OUTPUT) continue;
    KILN_TRY(bind_tensor(b, field));
    if (kiln_tensor_elements(tensor_of(b, field))) call->empty = false;
  }
  for (const kiln_field *field = operation->fields; field < end; field++) {
    if (field->first == KILN_FIRST_OPTIONAL && leading_rank(b, field) == 0)
      *tensor_of(b, field) = kiln_tensor_insert_axis(*tensor_of(b, field), 0, call->size[field->shape[0]]);
  }
  call->target = target;
  if (!target) KILN_TRY(kiln_target_of_device(call->device, &call->target));
  return call->options.num_sms ? kiln_call_limit_sms(call, call->options.num_sms) : KILN_OK;
}

static kiln_status in_operation(const kiln_operation *operation, kiln_status status) {
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", operation->name, kiln_last_error());
}

kiln_status kiln_call_bind(kiln_call *call, const kiln_operation *operation, const kiln_header *args,
                           const kiln_options *options, const kiln_target *target) {
  binder b = {.call = call};
  return in_operation(operation, bind(&b, operation, args, options, target));
}

static kiln_status shape_output(const binder *b, const kiln_field *field, kiln_tensor *output) {
  const kiln_field *other = b->given_by[field->shape[0]];
  int leading = field->first == KILN_FIRST_ONE ? field->shape[0] != 0 : other ? leading_rank(b, other) : 0;
  int64_t shape[KILN_MAX_RANK + KILN_MAX_FIELD_RANK] = {b->call->size[field->shape[0]]};
  if (field->first == KILN_FIRST_MANY && other)
    memcpy(shape, tensor_of(b, other)->shape, (size_t)leading * sizeof *shape);
  int rank = leading;
  for (int i = 1; i < kiln_field_rank(field); i++) shape[rank++] = b->call->size[field->shape[i]];

  int dtype = output->dtype;
  if (!dtype && field->like) dtype = ((kiln_tensor *)kiln_member(&b->call->args.header, field->like))->dtype;
  if (kiln_dtype_in(dtype, KILN_FP8S & ~field->dtypes) && field->dtypes && !output->dtype) dtype = KILN_BFLOAT16;
  if (!dtype) dtype = __builtin_ctz(field->dtypes);
  *output = *tensor_of(b, field) = kiln_tensor_view(NULL, (kiln_dtype)dtype, b->call->device, rank, shape);
  KILN_TRY(check_view(field->name, output));
  return check_dtype(b, field);
}

static kiln_status shape_outputs(const kiln_operation *operation, kiln_header *args) {
  kiln_call call;
  binder b = {.call = &call};
  KILN_TRY(bind_inputs(&b, operation, args, NULL));
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->type != KILN_FIELD_OUTPUT || field->offset + sizeof(kiln_tensor) > args->size) continue;
    kiln_tensor *output = kiln_member(args, field->offset);
    if (!output->rank && !output->data && (output->dtype || !field->optional))
      KILN_TRY(shape_output(&b, field, output));
  }
  return KILN_OK;
}

kiln_status kiln_call_shape_outputs(const kiln_operation *operation, kiln_header *args) {
  return in_operation(operation, shape_outputs(operation, args));
}
