#include "dispatch/metadata.h"

#include "base/integer.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_WIDTH = 16, LARGEST_WIDTH = 1 << 18, MAX_WORDS = 32, VECTOR_BYTES = 16 };

/* An operator, and a call that it accepts. */
typedef struct {
  kiln_operator op;
  const kiln_target *target;
  kiln_problem problem;
} probe;

static bool bind_accepted(const probe *p, const kiln_recipe *recipe, kiln_call *call) {
  return kiln_recipe_bind(recipe, p->target->arch ? 0 : KILN_CPU, &p->problem.options, p->target, call) == KILN_OK &&
         !kiln_operator_declines(p->op, call);
}

static bool accepts(const probe *p, const kiln_recipe *recipe) {
  kiln_call call;
  return bind_accepted(p, recipe, &call);
}

/* Tries the example sizes, and then every baked size at one power of two. */
static bool find_sizes(probe *p) {
  kiln_recipe *recipe = &p->problem.recipe;
  for (int64_t width = SMALLEST_WIDTH; !accepts(p, recipe); width *= 2) {
    if (width > LARGEST_WIDTH) return false;
    for (int d = 1; d < recipe->operation->dimension_count; d++) {
      const kiln_dimension *dimension = &recipe->operation->dimensions[d];
      recipe->size[d] = dimension->run_time ? SMALLEST_WIDTH : dimension->max ? kiln_min(width, dimension->max) : width;
    }
  }
  return true;
}

static bool find_target(probe *p) {
  const kiln_family *family = p->op.family;
  const int archs[] = {0, 90, family->min_arch, family->max_arch};
  for (int i = 0; i < KILN_COUNT(archs); i++)
    if (kiln_target_named(kiln_arch_name(archs[i]).text, &p->target) == KILN_OK &&
        kiln_family_runs_on(family, p->target))
      return true;
  return false;
}

/* `words` may be NULL. */
static kiln_status find_call(probe *p, const char *const *words, bool *found) {
  static const char *const dtypes[] = {"dtype=bf16", "dtype=fp16", "dtype=fp32"};
  const char *all[MAX_WORDS + 1];
  int count = 1;
  for (; words && words[count - 1]; count++) {
    if (count > MAX_WORDS) return KILN_FAIL(KILN_INVALID, "an epilogue is at most %d words", MAX_WORDS);
    all[count] = words[count - 1];
  }
  *found = false;
  kiln_options_init(&p->problem.options, sizeof p->problem.options);
  p->problem.options.precision = KILN_PRECISION_FP16;
  for (int i = 0; i < KILN_COUNT(dtypes) && !*found; i++) {
    all[0] = dtypes[i];
    KILN_TRY(kiln_recipe_parse(&p->problem.recipe, p->op.family->operation, count, (char *const *)all));
    *found = find_target(p) && find_sizes(p);
  }
  return KILN_OK;
}

kiln_status kiln_operator_takes(kiln_operator op, const char *const *words, bool *takes) {
  return find_call(&(probe){.op = op}, words, takes);
}

/* ---- The keys ---- */

/* Takes over `value`. */
static void put(json_t *metadata, const char *prefix, const char *name, json_t *value) {
  char *key = kiln_format("%s%s%s", prefix, *prefix ? "." : "", name);
  json_object_set_new(metadata, key, value);
  free(key);
}

static void put_number(json_t *metadata, const char *prefix, const char *name, int value) {
  put(metadata, prefix, name, json_sprintf("%d", value));
}

/* Takes over `list`, whose words each start with a space. */
static void put_list(json_t *metadata, const char *prefix, const char *name, kiln_text list) {
  put(metadata, prefix, name, json_string(list.length ? list.data + 1 : ""));
  free(list.data);
}

/* Tensors that are typically of one dtype change together. Gives the last recipe that was accepted. */
static kiln_text accepted_dtypes(const probe *p, int index, kiln_recipe *with_field) {
  const kiln_field *fields = p->problem.recipe.operation->fields;
  kiln_dtype usual = p->problem.recipe.fields[index].dtype;
  kiln_text list = {0};
  for (int dtype = KILN_DTYPE_COUNT - 1; dtype > 0; dtype--) {
    kiln_recipe alone = p->problem.recipe, together = alone;
    alone.fields[index].dtype = together.fields[index].dtype = dtype;
    for (int i = 0; usual && i < alone.operation->field_count; i++)
      if (together.fields[i].dtype == usual && (!fields[i].dtypes || kiln_dtype_in(dtype, fields[i].dtypes)))
        together.fields[i].dtype = dtype;
    bool by_itself = accepts(p, &alone);
    if (by_itself && !usual) *with_field = alone;
    if (by_itself || accepts(p, &together)) kiln_text_add(&list, " %s", kiln_dtype_name(dtype));
  }
  return list;
}

/* The least power of two by which its densest dimension can grow. */
static int divisibility(const probe *p, const kiln_recipe *recipe, int index) {
  const kiln_field *field = &recipe->operation->fields[index];
  int rank = kiln_field_rank(field), step = 1;
  if (rank == 0) return 1;
  int dimension = field->shape[rank - (rank > 1 && recipe->fields[index].layout & KILN_LAYOUT_TRANSPOSED ? 2 : 1)];
  for (; step < recipe->size[dimension]; step *= 2) {
    kiln_recipe other = *recipe;
    other.size[dimension] -= step;
    if (accepts(p, &other)) break;
  }
  return step;
}

static void describe_tensor(const probe *p, int index, json_t *metadata, kiln_text *epilogue) {
  static const struct {
    const char *name;
    unsigned layout;
  } patterns[] = {{"dense", 0},
                  {"transposed", KILN_LAYOUT_TRANSPOSED},
                  {"padded", KILN_LAYOUT_PADDED},
                  {"strided", KILN_LAYOUT_STRIDED},
                  {"broadcast", KILN_LAYOUT_BROADCAST}};
  const kiln_field *field = &p->problem.recipe.operation->fields[index];
  kiln_recipe recipe = p->problem.recipe;
  kiln_text dtypes = accepted_dtypes(p, index, &recipe), strides = {0};
  if (!recipe.fields[index].dtype) {
    free(dtypes.data);
    return;
  }
  if (field->optional) kiln_text_add(epilogue, " %s", field->name);
  put_list(metadata, field->name, "dtypes", dtypes);
  kiln_recipe other = recipe;
  for (int i = 0; i < KILN_COUNT(patterns) - (field->type == KILN_FIELD_OUTPUT); i++) {
    other.fields[index].layout = patterns[i].layout;
    if (accepts(p, &other)) kiln_text_add(&strides, " %s", patterns[i].name);
  }
  put_list(metadata, field->name, "strides", strides);
  other.fields[index].layout = recipe.fields[index].layout | KILN_LAYOUT_MISALIGNED;
  put_number(metadata, field->name, "alignment",
             accepts(p, &other) ? kiln_dtype_size(recipe.fields[index].dtype) : VECTOR_BYTES);
  put_number(metadata, field->name, "divisibility", divisibility(p, &recipe, index));
}

static void describe_choice(const probe *p, int index, json_t *metadata, kiln_text *epilogue) {
  const kiln_field *field = &p->problem.recipe.operation->fields[index];
  kiln_recipe recipe = p->problem.recipe;
  kiln_text values = {0};
  int count = 0;
  for (int i = 0; field->choices[i]; i++) {
    recipe.fields[index].value = i;
    if (accepts(p, &recipe)) kiln_text_add(&values, " %s", field->choices[i]), count++;
  }
  if (count > 1) kiln_text_add(epilogue, " %s", field->name);
  put_list(metadata, field->name, "values", values);
}

/* That of its first kernel, on the probe's call. */
static void describe_design(const probe *p, kiln_context *context, json_t *metadata) {
  kiln_call call;
  kiln_artifact *artifact = NULL;
  if (!p->op.family->composite && bind_accepted(p, &p->problem.recipe, &call) &&
      kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, p->op, &call, &artifact) == KILN_OK &&
      artifact->kernel_count) {
    const kiln_kernel_spec *spec = &artifact->kernels[0].spec;
    put_number(metadata, "design", "threads", spec->threads);
    put_number(metadata, "design", "cluster", (int)kiln_max(spec->cluster, 1));
    for (int i = 0; i < KILN_MAX_DEFINES && spec->defines[i].name; i++)
      if (strcmp(spec->defines[i].name, "STAGES") == 0)
        put_number(metadata, "design", "stages", spec->defines[i].value);
  }
  kiln_artifact_destroy(artifact);
}

static void describe_operands(const kiln_operator *op, json_t *metadata) {
  const kiln_operation *operation = op->family->operation;
  probe p = {.op = *op};
  bool found = false;
  if (find_call(&p, NULL, &found) != KILN_OK || !found) return;
  kiln_text epilogue = {0};
  for (int i = 0; i < operation->field_count; i++) {
    if (kiln_field_is_tensor(&operation->fields[i])) describe_tensor(&p, i, metadata, &epilogue);
    if (operation->fields[i].type == KILN_FIELD_CHOICE) describe_choice(&p, i, metadata, &epilogue);
  }
  put_list(metadata, "", "epilogue", epilogue);
  describe_design(&p, kiln_operator_context(op), metadata);
}

static json_t *describe(const kiln_operator *op) {
  const kiln_family *family = op->family;
  const char *accumulator = family->definition ? NULL : family->tier == KILN_TIER_CPU ? "float64" : "float32";
  json_t *metadata = json_pack("{ss ss ss ss ss ss* ss*}", "name", kiln_operator_name_of(*op).text, "family",
                               family->name, "operation", family->operation->name, "tier",
                               kiln_tier_names[family->tier], "targets", kiln_family_targets(family).text,
                               "accumulator", accumulator, "design.instruction", family->instruction);
  put_number(metadata, "", "revision", family->revision);
  put_number(metadata, "", "untried", family->untried);
  describe_operands(op, metadata);
  for (int i = 0; i < kiln_family_knob_count(family); i++)
    put_number(metadata, "design", family->knobs[i], op->config[i]);
  return metadata;
}

static json_t *metadata_of(const kiln_operator *op) {
  if (!op) return NULL;
  kiln_listing *listing = (kiln_listing *)op;
  if (!listing->metadata) {
    json_t *none = NULL, *made = describe(op);
    if (!atomic_compare_exchange_strong(&listing->metadata, &none, made)) json_decref(made);
  }
  return listing->metadata;
}

const char *kiln_operator_metadata(const kiln_operator *op, const char *key) {
  return json_string_value(json_object_get(metadata_of(op), key));
}

const char *kiln_operator_key(const kiln_operator *op, int32_t index) {
  const char *key = NULL;
  json_t *metadata = metadata_of(op), *value = NULL;
  json_object_foreach(metadata, key, value) {
    if (index-- == 0) return key;
  }
  return NULL;
}
