/* A recipe's text: reading its words, and writing them. */
#include "base/integer.h"
#include "base/notation.h"
#include "operator/recipe.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WORD = 64 + KILN_MAX_TEXT };
static const double max_elements = 0x1p48;

static const char *const layout_names[KILN_LAYOUT_COUNT] = {"transposed", "permuted",   "padded",
                                                            "strided",    "misaligned", "broadcast"};

static bool stands_for_many(const kiln_operation *operation, int dimension) {
  for (int i = 0; i < operation->field_count; i++)
    if (operation->fields[i].first == KILN_FIRST_MANY && operation->fields[i].shape[0] == dimension) return true;
  return false;
}

static unsigned usual_layout(const kiln_field *field) {
  int rank = kiln_field_rank(field);
  bool summed_first = field->fill == KILN_FILL_WEIGHT && rank >= 2 && field->shape[rank - 2] == field->fill_by;
  return summed_first ? KILN_LAYOUT_TRANSPOSED : 0;
}

/* ---- Reading ---- */

typedef struct {
  kiln_recipe *recipe;
  kiln_dtype dtype; /* for the tensors that name none */
  bool takes_handles;
  bool sized[KILN_MAX_DIMENSIONS];
  bool wanted[KILN_MAX_FIELDS];
} reader;

/* Cuts the next piece off *text, which becomes NULL after the last. */
static char *cut(char **text, char separator) {
  char *piece = *text;
  *text = strchr(piece, separator);
  if (*text) *(*text)++ = '\0';
  return piece;
}

static kiln_status read_size(reader *r, int dimension, char *text) {
  bool many = stands_for_many(r->recipe->operation, dimension);
  int64_t factors[KILN_MAX_FACTORS] = {0};
  int count = 0;
  double product = 1;
  while (text) {
    if (count == (many ? KILN_MAX_FACTORS : 1))
      return KILN_FAIL(KILN_INVALID, "too many dimensions; it can have %d", count);
    char *piece = cut(&text, 'x'), *end = piece;
    errno = 0;
    factors[count] = strtoll(piece, &end, 10);
    if (*piece < '0' || *piece > '9' || *end) return KILN_FAIL(KILN_INVALID, "a size is a whole number");
    product *= (double)factors[count++];
    if (errno || product > max_elements) return KILN_FAIL(KILN_INVALID, "a size is at most 2^48");
  }
  factors[count - 1] = 0;
  if (many) memcpy(r->recipe->factors, factors, sizeof r->recipe->factors);
  r->recipe->size[dimension] = (int64_t)product;
  r->sized[dimension] = true;
  return KILN_OK;
}

static bool read_alias(const kiln_operation *operation, const kiln_field *field, const char *name,
                       kiln_ingredient *ingredient) {
  for (int i = 0; i < KILN_COUNT(field->may_be) && field->may_be[i]; i++) {
    const kiln_field *input = &operation->fields[kiln_field_index(operation, field->may_be[i])];
    if (strcmp(name, input->name) != 0) continue;
    ingredient->same_as = input;
    return true;
  }
  return false;
}

static kiln_status read_tensor(reader *r, int index, char *text) {
  const kiln_operation *operation = r->recipe->operation;
  kiln_ingredient *ingredient = &r->recipe->fields[index];
  bool laid_out = false;
  unsigned layout = 0;
  while (text) {
    const char *piece = cut(&text, ',');
    int bit = 0;
    while (bit < KILN_LAYOUT_COUNT && strcmp(piece, layout_names[bit]) != 0) bit++;
    if (bit < KILN_LAYOUT_COUNT || strcmp(piece, "dense") == 0) {
      laid_out = true;
      if (bit < KILN_LAYOUT_COUNT) layout |= 1U << bit;
    } else if (kiln_dtype_parse(piece)) {
      ingredient->dtype = kiln_dtype_parse(piece);
    } else if (read_alias(operation, &operation->fields[index], piece, ingredient)) {
      r->wanted[ingredient->same_as - operation->fields] = true;
    } else {
      return KILN_FAIL(KILN_INVALID,
                       "'%s' is not a dtype, an input that this may be, or a layout (dense, transposed, permuted, "
                       "padded, strided, misaligned, broadcast)",
                       piece);
    }
  }
  if (laid_out) ingredient->layout = layout;
  r->wanted[index] = true;
  return KILN_OK;
}

static kiln_status read_scalar(const kiln_field *field, const char *text, double *value) {
  if (field->type == KILN_FIELD_REAL)
    return kiln_parse_real(text, value) ? KILN_OK : KILN_FAIL(KILN_INVALID, "it takes a number");
  if (field->type == KILN_FIELD_INTEGER) {
    char *end = NULL;
    *value = (double)strtoll(text, &end, 10);
    if (*text && !*end && fabs(*value) <= max_elements) return KILN_OK;
    return KILN_FAIL(KILN_INVALID, "it takes a whole number from -2^48 to 2^48");
  }
  static const char *const flag_choices[] = {"0", "1", NULL};
  int32_t index = 0;
  KILN_TRY(kiln_parse_choice(text, field->type == KILN_FIELD_FLAG ? flag_choices : field->choices, &index));
  *value = index;
  return KILN_OK;
}

static kiln_status read_text(kiln_recipe *recipe, int field, char *text) {
  size_t length = strlen(text);
  if (length >= 2 && text[0] == '\'' && text[length - 1] == '\'') text[length - 1] = '\0', text++;
  if (strchr(text, '\'')) return KILN_FAIL(KILN_INVALID, "a text has no quote inside it");
  return kiln_recipe_set_text(recipe, field, text);
}

static kiln_status read_setting(reader *r, char *value) {
  const kiln_operation *operation = r->recipe->operation;
  const char *name = cut(&value, '=');
  if (!value) return KILN_FAIL(KILN_INVALID, "expected NAME=VALUE");
  if (strcmp(name, "dtype") == 0) {
    r->dtype = kiln_dtype_parse(value);
    return r->dtype ? KILN_OK : KILN_FAIL(KILN_INVALID, "no such dtype; try fp32, fp16 or bf16");
  }
  kiln_set_error("no such name; there are: dtype");
  for (int d = 1; d < operation->dimension_count; d++) {
    if (kiln_dimension_follows(&operation->dimensions[d])) continue;
    if (strcmp(name, operation->dimensions[d].name) == 0) return read_size(r, d, value);
    kiln_set_error("%s %s", kiln_last_error(), operation->dimensions[d].name);
  }
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    if (field->type == KILN_FIELD_HANDLE) continue;
    if (strcmp(name, field->name) == 0 && field->type == KILN_FIELD_TEXT) return read_text(r->recipe, i, value);
    if (strcmp(name, field->name) == 0)
      return kiln_field_is_tensor(field) ? read_tensor(r, i, value)
                                         : read_scalar(field, value, &r->recipe->fields[i].value);
    kiln_set_error("%s %s", kiln_last_error(), field->name);
  }
  return KILN_INVALID;
}

static kiln_status read_word(reader *r, const char *word, size_t length) {
  const char *operation = r->recipe->operation->name;
  if (length >= MAX_WORD) return KILN_FAIL(KILN_INVALID, "%s: a setting is at most %d bytes", operation, MAX_WORD - 1);
  char copy[MAX_WORD] = {0};
  memcpy(copy, word, length);
  if (read_setting(r, copy) == KILN_OK) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: %.*s: %s", operation, (int)length, word, kiln_last_error());
}

static kiln_status begin(reader *r, const kiln_operation *operation) {
  *r->recipe = (kiln_recipe){.operation = operation};
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    if (field->type == KILN_FIELD_HANDLE && !(r->takes_handles && operation->make_handle))
      return KILN_FAIL(KILN_UNSUPPORTED, "%s takes a %s, which cannot be made up from sizes", operation->name,
                       field->name);
    r->recipe->fields[i] = (kiln_ingredient){.layout = usual_layout(field), .value = field->initial};
    r->wanted[i] = kiln_field_is_tensor(field) && !field->optional;
  }
  return KILN_OK;
}

/* A size that is not given keeps step with its like: keys with queries, and key heads with query heads. */
static int64_t usual_size(const reader *r, int dimension) {
  const kiln_dimension *all = r->recipe->operation->dimensions, *own = &all[dimension];
  const int64_t *size = r->recipe->size;
  if (own->divides) {
    bool fits = own->example != all[own->divides].example && size[own->divides] % own->example == 0;
    return fits ? own->example : size[own->divides];
  }
  if (own->at_least) return kiln_max(own->example, size[own->at_least]);
  const kiln_dimension *previous = own - 1;
  return own->run_time && previous->run_time && own->example == previous->example ? size[dimension - 1] : own->example;
}

static kiln_dtype usual_dtype(const reader *r, const kiln_field *field) {
  kiln_dtype dtype = r->dtype ? r->dtype : KILN_BFLOAT16;
  kiln_dtype like = field->like ? r->recipe->fields[kiln_field_index(r->recipe->operation, field->like)].dtype : 0;
  if (field->like && (!field->dtypes || (like && !r->dtype))) dtype = like;
  if (field->dtypes && kiln_dtype_in(dtype, KILN_FP8S & ~field->dtypes)) dtype = KILN_BFLOAT16;
  if (!field->dtypes || (field->dtypes & KILN_FLOATS) == KILN_FLOATS || kiln_dtype_in(dtype, field->dtypes))
    return dtype;
  return (kiln_dtype)__builtin_ctz(field->dtypes);
}

static void finish(const reader *r) {
  kiln_recipe *recipe = r->recipe;
  const kiln_operation *operation = recipe->operation;
  for (int d = 1; d < operation->dimension_count; d++)
    if (!r->sized[d]) recipe->size[d] = operation->dimensions[d].example;
  for (int d = 1; d < operation->dimension_count; d++)
    if (!r->sized[d]) recipe->size[d] = usual_size(r, d);
  for (int i = 0; i < operation->field_count; i++) {
    kiln_ingredient *ingredient = &recipe->fields[i];
    if (ingredient->same_as) {
      const kiln_ingredient *input = &recipe->fields[ingredient->same_as - operation->fields];
      ingredient->dtype = input->dtype, ingredient->layout = input->layout;
    } else if (r->wanted[i] && !ingredient->dtype) {
      ingredient->dtype = usual_dtype(r, &operation->fields[i]);
    }
  }
}

static kiln_status read_words(reader r, const kiln_operation *operation, int word_count, char *const *words) {
  KILN_TRY(begin(&r, operation));
  for (int i = 0; i < word_count; i++) KILN_TRY(read_word(&r, words[i], strlen(words[i])));
  finish(&r);
  return KILN_OK;
}

kiln_status kiln_recipe_parse(kiln_recipe *recipe, const kiln_operation *operation, int word_count,
                              char *const *words) {
  return read_words((reader){.recipe = recipe}, operation, word_count, words);
}

kiln_status kiln_recipe_parse_any(kiln_recipe *recipe, const kiln_operation *operation, int word_count,
                                  char *const *words) {
  return read_words((reader){.recipe = recipe, .takes_handles = true}, operation, word_count, words);
}

size_t kiln_recipe_word_length(const char *line) {
  size_t length = 0;
  for (bool quoted = false; line[length] && (quoted || !strchr(" \t", line[length])); length++)
    quoted ^= line[length] == '\'';
  return length;
}

kiln_status kiln_recipe_parse_line(kiln_recipe *recipe, const kiln_operation *operation, const char *line) {
  reader r = {.recipe = recipe};
  KILN_TRY(begin(&r, operation));
  for (line += strspn(line, " \t"); *line; line += strspn(line, " \t")) {
    size_t length = kiln_recipe_word_length(line);
    KILN_TRY(read_word(&r, line, length));
    line += length;
  }
  finish(&r);
  return KILN_OK;
}

/* ---- Writing ---- */

static void describe_field(const kiln_recipe *recipe, int index, kiln_text *text) {
  const kiln_field *field = &recipe->operation->fields[index];
  const kiln_ingredient *ingredient = &recipe->fields[index];
  if (ingredient->text) {
    kiln_text_add(text, " %s='%s'", field->name, kiln_recipe_text(recipe, index));
  } else if (ingredient->same_as) {
    kiln_text_add(text, " %s=%s", field->name, ingredient->same_as->name);
  } else if (kiln_field_is_tensor(field)) {
    if (!ingredient->dtype) return;
    kiln_text_add(text, " %s=%s", field->name, kiln_dtype_name(ingredient->dtype));
    if (!ingredient->layout && usual_layout(field)) kiln_text_add(text, ",dense");
    for (int bit = 0; bit < KILN_LAYOUT_COUNT; bit++)
      if (ingredient->layout >> bit & 1) kiln_text_add(text, ",%s", layout_names[bit]);
  } else if (ingredient->value != field->initial && !(isnan(ingredient->value) && isnan(field->initial))) {
    if (field->type == KILN_FIELD_CHOICE)
      kiln_text_add(text, " %s=%s", field->name, field->choices[(int)ingredient->value]);
    else
      kiln_text_add(text, " %s=%.15g", field->name, ingredient->value);
  }
}

void kiln_recipe_describe_fields(const kiln_recipe *recipe, kiln_text *text) {
  for (int i = 0; i < recipe->operation->field_count; i++) describe_field(recipe, i, text);
}

void kiln_recipe_describe(const kiln_recipe *recipe, kiln_text *text) {
  const kiln_operation *operation = recipe->operation;
  kiln_text_add(text, "%s", operation->name);
  for (int d = 1; d < operation->dimension_count; d++) {
    if (kiln_dimension_follows(&operation->dimensions[d])) continue;
    int64_t shape[KILN_MAX_FACTORS] = {recipe->size[d]};
    int count = stands_for_many(operation, d) ? kiln_recipe_split(recipe, recipe->size[d], shape) : 1;
    kiln_text_add(text, " %s", operation->dimensions[d].name);
    for (int i = 0; i < count; i++) kiln_text_add(text, "%c%" PRId64, i ? 'x' : '=', shape[i]);
  }
  kiln_recipe_describe_fields(recipe, text);
}
