#include "operator/recipe.h"

#include "base/integer.h"

#include <string.h>

enum { ROW_ALIGNMENT = 16 };

void kiln_recipe_settle(kiln_recipe *recipe) {
  const kiln_operation *operation = recipe->operation;
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    kiln_ingredient *ingredient = &recipe->fields[i];
    if (field->is_if && recipe->fields[kiln_field_index(operation, field->is_if)].value != 0)
      ingredient->same_as = &operation->fields[kiln_field_index(operation, field->may_be[0])];
    if (ingredient->same_as) {
      const kiln_ingredient *input = &recipe->fields[ingredient->same_as - operation->fields];
      ingredient->dtype = input->dtype, ingredient->layout = input->layout;
    } else if (ingredient->dtype && !field->dtypes) {
      ingredient->dtype = recipe->fields[kiln_field_index(operation, field->like)].dtype;
    }
  }
}

const char *kiln_recipe_text(const kiln_recipe *recipe, int field) {
  return recipe->fields[field].text ? &recipe->texts[recipe->fields[field].text] : NULL;
}

kiln_status kiln_recipe_set_text(kiln_recipe *recipe, int field, const char *text) {
  char packed[sizeof recipe->texts] = {0};
  int starts[KILN_MAX_FIELDS] = {0};
  size_t used = 1;
  for (int i = 0; i < recipe->operation->field_count; i++) {
    const char *own = i == field ? text : kiln_recipe_text(recipe, i);
    if (!own || !*own) continue;
    size_t bytes = strlen(own) + 1;
    if (bytes > sizeof packed - used)
      return KILN_FAIL(KILN_UNSUPPORTED, "a call has at most %d bytes of text", KILN_MAX_TEXT - 1);
    memcpy(packed + used, own, bytes);
    starts[i] = (int)used;
    used += bytes;
  }
  memcpy(recipe->texts, packed, sizeof packed);
  for (int i = 0; i < recipe->operation->field_count; i++) recipe->fields[i].text = starts[i];
  return KILN_OK;
}

/* ---- Views ---- */

int kiln_recipe_split(const kiln_recipe *recipe, int64_t size, int64_t *shape) {
  int count = 0;
  for (; count < KILN_COUNT(recipe->factors) && recipe->factors[count] && size % recipe->factors[count] == 0; count++) {
    shape[count] = recipe->factors[count];
    size /= shape[count];
  }
  shape[count] = size;
  return count + 1;
}

static void swap(int *a, int *b) {
  int kept = *a;
  *a = *b, *b = kept;
}

static void lay_out(kiln_tensor *tensor, unsigned layout) {
  int order[KILN_MAX_RANK] = {0}; /* innermost first */
  for (int i = 0; i < tensor->rank; i++) order[i] = tensor->rank - 1 - i;
  if (layout & KILN_LAYOUT_PERMUTED && tensor->rank >= 3) swap(&order[1], &order[2]);
  if (layout & KILN_LAYOUT_TRANSPOSED && tensor->rank >= 2) swap(&order[0], &order[1]);

  int repeated = layout & KILN_LAYOUT_BROADCAST ? 0 : tensor->rank;
  while (repeated < tensor->rank && tensor->shape[repeated] == 1) repeated++;

  int size = kiln_dtype_size(tensor->dtype);
  uint64_t stride = layout & KILN_LAYOUT_STRIDED ? 2 : 1;
  for (int i = 0; i < tensor->rank; i++) {
    int axis = order[i];
    tensor->strides[axis] = axis == repeated ? 0 : (int64_t)stride;
    if (axis != repeated) stride *= (uint64_t)kiln_max(tensor->shape[axis], 1);
    if (i == 0 && layout & KILN_LAYOUT_PADDED) stride = kiln_round_up((int64_t)stride + 1, ROW_ALIGNMENT / size);
  }

  tensor->data = (void *)(uintptr_t)(layout & KILN_LAYOUT_MISALIGNED ? size : 0);
}

/* The arguments, of whose tensors only the dtypes are set. */
static void write_scalars(const kiln_recipe *recipe, kiln_header *args) {
  const kiln_operation *operation = recipe->operation;
  kiln_operation_init(operation, args, operation->args_size);
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    void *member = kiln_member(args, field->offset);
    if (field->type == KILN_FIELD_REAL)
      *(double *)member = recipe->fields[i].value;
    else if (field->type == KILN_FIELD_INTEGER)
      *(int64_t *)member = (int64_t)recipe->fields[i].value;
    else if (field->type == KILN_FIELD_TEXT)
      *(const char **)member = kiln_recipe_text(recipe, i);
    else if (field->type == KILN_FIELD_HANDLE)
      *(void **)member = recipe->handle;
    else if (kiln_field_is_tensor(field))
      ((kiln_tensor *)member)->dtype = recipe->fields[i].dtype;
    else
      *(int32_t *)member = (int32_t)recipe->fields[i].value;
  }
}

static int64_t size_of(const kiln_recipe *recipe, int dimension) {
  const kiln_dimension *own = &recipe->operation->dimensions[dimension];
  if (own->same_as && !(own->unless && recipe->fields[kiln_field_index(recipe->operation, own->unless)].dtype))
    return recipe->size[own->same_as] + own->plus;
  if (!own->derive) return recipe->size[dimension];
  kiln_any_args args;
  write_scalars(recipe, &args.header);
  return own->derive(&args.header, recipe->size);
}

kiln_tensor kiln_recipe_tensor(const kiln_recipe *recipe, int field, int device) {
  const kiln_field *row = &recipe->operation->fields[field];
  const kiln_ingredient *ingredient = &recipe->fields[field];
  if (!ingredient->dtype) return (kiln_tensor){0};
  kiln_tensor tensor = {.dtype = ingredient->dtype, .device = device};
  for (int i = 0; i < kiln_field_rank(row); i++) {
    int64_t size = size_of(recipe, row->shape[i]);
    if (i == 0 && row->first == KILN_FIRST_MANY)
      tensor.rank = kiln_recipe_split(recipe, size, tensor.shape);
    else if (i > 0 || row->first == KILN_FIRST_ONE || size != 1)
      tensor.shape[tensor.rank++] = size;
  }
  lay_out(&tensor, ingredient->layout);
  return tensor;
}

kiln_status kiln_recipe_bind(const kiln_recipe *recipe, int device, const kiln_options *options,
                             const kiln_target *target, kiln_call *call) {
  const kiln_operation *operation = recipe->operation;
  kiln_any_args args;
  write_scalars(recipe, &args.header);
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    if (kiln_field_is_tensor(field))
      *(kiln_tensor *)kiln_member(&args.header, field->offset) = kiln_recipe_tensor(recipe, i, device);
  }
  return kiln_call_bind(call, operation, &args.header, options, target);
}
