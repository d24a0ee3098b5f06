#include "operator/problem.h"

#include "base/integer.h"
#include "base/notation.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum { MAX_WORDS = 96, MAX_TEXT = 4096 };

/* ---- From a call ---- */

static bool unit_stride(const kiln_tensor *tensor, int axis) {
  return axis < 0 || tensor->shape[axis] <= 1 || tensor->strides[axis] == 1;
}

static bool vectorizable(const kiln_tensor *tensor, int axis) {
  return axis >= 0 && kiln_tensor_vectorizable(tensor, axis);
}

static bool repeats(const kiln_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] > 1 && tensor->strides[axis] == 0) return true;
  return false;
}

static bool has_pitch(const kiln_tensor *tensor, int rank) {
  int64_t pitch = 0;
  return kiln_tensor_pitch(tensor, rank, &pitch);
}

/* Each difference is weighted by how much families care about it. */
static int distance(const kiln_tensor *a, const kiln_tensor *b) {
  int total = 0;
  for (int back = 1; back <= 2; back++) {
    total += 16 * (vectorizable(a, a->rank - back) != vectorizable(b, b->rank - back));
    total += 4 * (unit_stride(a, a->rank - back) != unit_stride(b, b->rank - back));
  }
  return total + 4 * (repeats(a) != repeats(b)) + (kiln_tensor_dense(a) != kiln_tensor_dense(b)) +
         (has_pitch(a, a->rank - 1) != has_pitch(b, b->rank - 1)) +
         (((uintptr_t)a->data % 16 == 0) != ((uintptr_t)b->data % 16 == 0));
}

/* Merges the leading dimensions, which can be walked with one stride. */
static kiln_tensor flatten(const kiln_tensor *tensor, int leading) {
  kiln_tensor flat = *tensor;
  flat.rank = tensor->rank - leading + 1;
  flat.shape[0] = 1;
  kiln_tensor_pitch(tensor, leading, &flat.strides[0]);
  for (int axis = 0; axis < leading; axis++) flat.shape[0] *= tensor->shape[axis];
  for (int axis = 1; axis < flat.rank; axis++)
    flat.shape[axis] = tensor->shape[leading + axis - 1], flat.strides[axis] = tensor->strides[leading + axis - 1];
  return flat;
}

/* Leading dimensions are kept apart only if some tensor's strides keep them apart. */
static bool keep_factors(const kiln_call *call, kiln_recipe *recipe) {
  const kiln_operation *operation = call->operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->first != KILN_FIRST_MANY || field->any_layout) continue;
    const kiln_tensor *tensor = kiln_call_tensor(call, field);
    int leading = kiln_field_leading_rank(field, tensor);
    if (!kiln_tensor_present(tensor) || has_pitch(tensor, leading)) continue;
    for (int axis = 0; axis < kiln_min(leading - 1, KILN_COUNT(recipe->factors)); axis++)
      recipe->factors[axis] = tensor->shape[axis];
    return true;
  }
  return false;
}

/* Of the layouts that are equally near, the one with the fewest words. */
static void name_layout(kiln_recipe *recipe, int index, const kiln_tensor *tensor) {
  const kiln_field *field = &recipe->operation->fields[index];
  kiln_ingredient *ingredient = &recipe->fields[index];
  unsigned best = 0;
  int least = INT_MAX;
  for (unsigned layout = 0; layout < 1U << KILN_LAYOUT_COUNT && least > 0; layout++) {
    if (layout & KILN_LAYOUT_BROADCAST && field->type == KILN_FIELD_OUTPUT) continue;
    ingredient->layout = layout;
    kiln_tensor named = kiln_recipe_tensor(recipe, index, tensor->device);
    if (field->first == KILN_FIRST_OPTIONAL && named.rank < tensor->rank) named = kiln_tensor_insert_axis(named, 0, 1);
    int cost = (KILN_LAYOUT_COUNT + 1) * distance(tensor, &named) + __builtin_popcount(layout);
    if (cost < least) least = cost, best = layout;
  }
  ingredient->layout = best;
}

void kiln_problem_of(const kiln_call *call, kiln_problem *problem) {
  const kiln_operation *operation = call->operation;
  kiln_recipe *recipe = &problem->recipe;
  *recipe = (kiln_recipe){.operation = operation};
  for (int d = 1; d < operation->dimension_count; d++)
    if (!kiln_dimension_follows(&operation->dimensions[d])) recipe->size[d] = call->size[d];
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    const void *member = kiln_member(&call->args.header, field->offset);
    if (field->type == KILN_FIELD_HANDLE) recipe->handle = *(void *const *)member;
    recipe->fields[i].value = kiln_field_is_mode(field) ? *(const int32_t *)member : field->initial;
    /* A checked call's texts fit. */
    if (field->type == KILN_FIELD_TEXT) kiln_recipe_set_text(recipe, i, *(const char *const *)member);
  }

  bool flat = !keep_factors(call, recipe);
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    if (!kiln_field_is_tensor(field)) continue;
    kiln_tensor tensor = *kiln_call_tensor(call, field);
    recipe->fields[i].dtype = tensor.dtype;
    if (!kiln_tensor_present(&tensor) || field->any_layout) continue;
    if (flat && field->first == KILN_FIRST_MANY) tensor = flatten(&tensor, kiln_field_leading_rank(field, &tensor));
    name_layout(recipe, i, &tensor);
  }
  kiln_recipe_settle(recipe);

  kiln_options *options = &problem->options;
  kiln_options_init(options, sizeof *options);
  options->precision = call->options.precision;
  options->determinism = call->options.determinism;
  options->num_sms = call->options.num_sms;
  options->atol = call->options.atol, options->rtol = call->options.rtol;
}

kiln_status kiln_problem_furnish(kiln_problem *problem, int device, bool hollow) {
  kiln_recipe *recipe = &problem->recipe;
  return recipe->operation->make_handle ? recipe->operation->make_handle(recipe->size, device, hollow, &recipe->handle)
                                        : KILN_OK;
}

void kiln_problem_release(kiln_problem *problem) {
  if (problem->recipe.handle) problem->recipe.operation->destroy_handle(problem->recipe.handle);
  problem->recipe.handle = NULL;
}

/* ---- Text ---- */

/* What follows "name=" in a word, or NULL. */
static const char *value_of(const char *word, const char *name) {
  size_t length = strlen(name);
  return strncmp(word, name, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

static kiln_status read_choice(const char *word, const char *value, const char *const *choices, int32_t *index) {
  if (kiln_parse_choice(value, choices, index) == KILN_OK) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: %s", word, kiln_last_error());
}

static kiln_status read_number(const char *word, const char *value, double *number) {
  if (kiln_parse_real(value, number) && *number >= 0 && isfinite(*number)) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: it takes a finite number that is not negative", word);
}

/* Sets *taken if the word is an option's. */
static kiln_status read_option(const char *word, kiln_options *options, bool *taken) {
  const char *value = NULL;
  *taken = true;
  if ((value = value_of(word, "precision"))) return read_choice(word, value, kiln_precision_names, &options->precision);
  if ((value = value_of(word, "determinism")))
    return read_choice(word, value, kiln_determinism_names, &options->determinism);
  if ((value = value_of(word, "atol"))) return read_number(word, value, &options->atol);
  if ((value = value_of(word, "rtol"))) return read_number(word, value, &options->rtol);
  *taken = (value = value_of(word, "num_sms")) != NULL;
  if (!*taken) return KILN_OK;
  double count = 0;
  KILN_TRY(read_number(word, value, &count));
  if (count != floor(count) || count > INT16_MAX) return KILN_FAIL(KILN_INVALID, "%s: it takes a count of SMs", word);
  options->num_sms = (int32_t)count;
  return KILN_OK;
}

kiln_status kiln_problem_parse(kiln_problem *problem, const kiln_operation *operation, int word_count,
                               char *const *words) {
  char *kept[MAX_WORDS];
  int count = 0;
  if (word_count > MAX_WORDS) return KILN_FAIL(KILN_INVALID, "a call is at most %d words", MAX_WORDS);
  for (int i = 0; i < word_count; i++) {
    bool taken = false;
    KILN_TRY(read_option(words[i], &problem->options, &taken));
    if (!taken) kept[count++] = words[i];
  }
  return kiln_recipe_parse_any(&problem->recipe, operation, count, kept);
}

kiln_status kiln_problem_parse_line(kiln_problem *problem, const kiln_operation *operation, const char *line) {
  char copy[MAX_TEXT], *words[MAX_WORDS + 1];
  size_t length = strlen(line);
  if (length >= sizeof copy) return KILN_FAIL(KILN_INVALID, "a call is at most %d bytes", MAX_TEXT - 1);
  memcpy(copy, line, length + 1);
  int count = 0;
  for (char *next = copy + strspn(copy, " \t"); *next && count <= MAX_WORDS; next += strspn(next, " \t")) {
    words[count++] = next;
    next += kiln_recipe_word_length(next);
    if (*next) *next++ = '\0';
  }
  kiln_options_init(&problem->options, sizeof problem->options);
  return kiln_problem_parse(problem, operation, count, words);
}

static void describe_options(const kiln_options *options, kiln_text *text) {
  if (options->precision) kiln_text_add(text, " precision=%s", kiln_precision_names[options->precision]);
  if (options->atol > 0) kiln_text_add(text, " atol=%.15g", options->atol);
  if (options->rtol > 0) kiln_text_add(text, " rtol=%.15g", options->rtol);
  if (options->determinism) kiln_text_add(text, " determinism=%s", kiln_determinism_names[options->determinism]);
  if (options->num_sms) kiln_text_add(text, " num_sms=%d", options->num_sms);
}

void kiln_problem_describe(const kiln_problem *problem, kiln_text *text) {
  kiln_recipe_describe(&problem->recipe, text);
  describe_options(&problem->options, text);
}

static int64_t contracted_size(const kiln_recipe *recipe, int dimension) {
  size_t flag = recipe->operation->dimensions[dimension].varies_if;
  bool varies = flag && recipe->fields[kiln_field_index(recipe->operation, flag)].value != 0;
  return varies ? kiln_bucket_of(recipe->size[dimension]) : recipe->size[dimension];
}

/* Sizes of 0 are left out, so that an operation can gain optional tensors and keep its contracts. */
void kiln_problem_contract(const kiln_problem *problem, kiln_text *text) {
  const kiln_recipe *recipe = &problem->recipe;
  const kiln_operation *operation = recipe->operation;
  kiln_text_add(text, "%s", operation->name);
  for (int d = 1; d < operation->dimension_count; d++)
    if (!operation->dimensions[d].run_time && recipe->size[d])
      kiln_text_add(text, " %s=%" PRId64, operation->dimensions[d].name, contracted_size(recipe, d));
  kiln_recipe_describe_fields(recipe, text);
  describe_options(&problem->options, text);
}
