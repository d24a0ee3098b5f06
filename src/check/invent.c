/* Making up cases. It first finds any small call that the operator accepts. Then it changes one thing at a time, and
 * keeps each change that leaves the call valid and accepted, so it needs to know no family's rules. */
#include "check/case.h"

#include "base/integer.h"
#include "base/random.h"
#include "operator/problem.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef enum { BELOW, AT, ABOVE, MIXED, DEEP, WIDE } case_shape;
_Static_assert(WIDE + 1 == KILN_CASE_SHAPES, "every shape takes a turn");

enum {
  SEARCHES = 4000,  /* for the first call */
  PATIENCE = 200,   /* while none of them is even valid */
  FINALISTS = 24,   /* of which the cheapest is kept */
  ATTEMPTS = 6,     /* at each change */
  GROWTHS = 400,    /* towards a wide case */
  DEEP_TILES = 9,   /* more than any ring has stages */
  FEW = 64,         /* a dimension whose example is no larger counts heads or batches */
  ROW_MULTIPLE = 8, /* 16 bytes of half precision */
  TILES_FOR_ANY_SM = 10,
  ELEMENTS_FOR_ANY_SM = 50000
};
static const double least_budget = 4e6;
static const double usual_for_a_handle = 6e8; /* whose only reference is on the CPU */
static const double most_when_roaming = 1e11;

typedef struct {
  kiln_case best; /* always accepted, once one has been found */
  double work;    /* its cost */
  bool any_valid; /* of the trials, whether accepted or not */
  bool roams;     /* no usual size is accepted, so it guesses any */
  double most_for_a_handle;
  const kiln_operation *operation;
  const kiln_target *target;
  kiln_random random;
} inventor;

#define PICK(random, array) ((array)[kiln_random_below(random, KILN_COUNT(array))])

/* A handle's own sizes stay as its variant gives them, since few others would make a valid one. */
static bool may_resize(const inventor *in, int dimension) {
  return !in->operation->make_handle || in->operation->dimensions[dimension].run_time;
}

static bool accepted(inventor *in, const kiln_case *trial, double budget, double *work) {
  kiln_problem problem = {trial->recipe, trial->options};
  kiln_call call;
  bool valid = kiln_problem_furnish(&problem, trial->device, true) == KILN_OK &&
               kiln_problem_bind(&problem, trial->device, in->target, &call) == KILN_OK;
  in->any_valid |= valid;
  if (valid) *work = kiln_call_flops(&call) + 8 * kiln_call_bytes(&call);
  if (problem.recipe.handle) budget = fmin(budget, in->most_for_a_handle);
  bool taken = valid && *work <= budget && !kiln_operator_declines(trial->op, &call);
  kiln_problem_release(&problem);
  return taken;
}

/* Keeps the trial if it is valid, accepted and no more work than `budget`. */
static bool keep(inventor *in, kiln_case *trial, double budget) {
  kiln_recipe *recipe = &trial->recipe;
  kiln_recipe_settle(recipe);
  for (int d = 1; d < in->operation->dimension_count; d++) {
    const kiln_dimension *dimension = &in->operation->dimensions[d];
    if (dimension->at_least) recipe->size[d] = kiln_max(recipe->size[d], recipe->size[dimension->at_least]);
    if (dimension->divides && recipe->size[dimension->divides] % recipe->size[d])
      recipe->size[d] = recipe->size[dimension->divides];
  }
  for (int i = 0; i < in->operation->field_count; i++)
    if (in->operation->fields[i].type == KILN_FIELD_OUTPUT && recipe->fields[i].layout & KILN_LAYOUT_BROADCAST)
      return false;

  double work = 0;
  if (!accepted(in, trial, budget, &work)) return false;
  in->best = *trial, in->work = work;
  return true;
}

static int64_t tile_of(const inventor *in, int dimension) {
  kiln_operator op = in->best.op;
  /* A dimension with a limit, such as a head's size, is taken whole, and tried over all its range. */
  return op.family->tile && !in->operation->dimensions[dimension].max ? op.family->tile(op.config, dimension) : 0;
}

/* ---- The first call ---- */

static int64_t largest_guess(const kiln_dimension *dimension) {
  return dimension->max ? kiln_max(dimension->max, ROW_MULTIPLE) : 1 << 18;
}

/* A tile, one head or batch, or a power of two. */
static int64_t usual_size(inventor *in, int dimension) {
  const kiln_dimension *own = &in->operation->dimensions[dimension];
  int64_t tile = tile_of(in, dimension), doublings = (int64_t)log2((double)largest_guess(own) / ROW_MULTIPLE);
  int64_t power = (int64_t)ROW_MULTIPLE << kiln_random_below(&in->random, 1 + doublings);
  if (tile && kiln_random_chance(&in->random, 0.9)) return tile;
  return own->example <= FEW && !own->max ? 1 : power;
}

/* Every order of magnitude is as likely as another. */
static int64_t any_size(inventor *in, int dimension) {
  int64_t doublings = (int64_t)log2((double)largest_guess(&in->operation->dimensions[dimension]));
  int64_t power = (int64_t)1 << kiln_random_below(&in->random, doublings);
  int64_t size = power + kiln_random_below(&in->random, power);
  return size > FEW ? kiln_round_up(size, ROW_MULTIPLE) : size;
}

static void guess(inventor *in, kiln_case *trial, bool awkward) {
  static const kiln_precision precisions[] = {KILN_PRECISION_TF32, KILN_PRECISION_FP16, KILN_PRECISION_BF16};
  kiln_random *random = &in->random;
  for (int d = 1; d < in->operation->dimension_count; d++) {
    int64_t size = in->roams ? any_size(in, d) : usual_size(in, d);
    if (may_resize(in, d)) trial->recipe.size[d] = size;
  }
  /* Some operators exist for awkward layouts alone, or need more than one dimension. */
  const kiln_field *first = in->operation->fields;
  if (awkward && first->first == KILN_FIRST_MANY && kiln_field_rank(first) == 1) {
    trial->recipe.factors[0] = 1 + kiln_random_below(random, 150);
    trial->recipe.size[first->shape[0]] = trial->recipe.factors[0] * (65 + kiln_random_below(random, 150));
  }
  for (int i = 0; awkward && i < in->operation->field_count; i++)
    if (kiln_random_chance(random, 0.3))
      trial->recipe.fields[i].layout ^= 1U << kiln_random_below(random, KILN_LAYOUT_COUNT);
  trial->options.precision = kiln_random_chance(random, 0.5) ? PICK(random, precisions) : KILN_PRECISION_AUTO;
}

/* Cases take turns at the dtypes, and pass on those that the operator does not take. */
static kiln_status find_variant(inventor *in, int number, const char *variant) {
  static const char *const dtypes[] = {"dtype=bf16", "dtype=fp16", "dtype=fp32", "dtype=int32"};
  int turn = number + number / (2 * KILN_CASE_SHAPES), found = 0;
  for (int i = 0; i < KILN_COUNT(dtypes) && !found; i++) {
    kiln_case plain = in->best;
    int pick = (turn + (turn / KILN_COUNT(dtypes) % 2 ? 3 * i : i)) % KILN_COUNT(dtypes);
    char words[KILN_MAX_TEXT];
    snprintf(words, sizeof words, "%s %s", dtypes[pick], variant);
    kiln_problem problem;
    KILN_TRY(kiln_problem_parse_line(&problem, in->operation, words));
    plain.recipe = problem.recipe;
    in->any_valid = false;
    for (int search = 0; search < (in->any_valid ? SEARCHES : PATIENCE) && found < FINALISTS; search++) {
      kiln_case trial = plain, cheapest = in->best;
      double least = found ? in->work : INFINITY;
      guess(in, &trial, search >= SEARCHES / 2);
      if (!keep(in, &trial, in->roams ? most_when_roaming : INFINITY)) continue;
      found++;
      if (in->work > least) in->best = cheapest, in->work = least;
    }
  }
  if (!found) return KILN_FAIL(KILN_UNSUPPORTED, "found no call that it accepts");
  kiln_case trial = in->best;
  trial.options.precision = KILN_PRECISION_AUTO;
  keep(in, &trial, INFINITY);
  return KILN_OK;
}

/* And likewise at the operation's variants. */
static kiln_status find_among_variants(inventor *in, int number) {
  const char *const *variants = in->operation->variants;
  if (!variants) return find_variant(in, number, "");
  int count = 0;
  while (variants[count]) count++;
  kiln_status status = KILN_UNSUPPORTED;
  for (int i = 0; i < count && status == KILN_UNSUPPORTED; i++)
    status = find_variant(in, number, variants[(number + i) % count]);
  return status;
}

/* A few operators are only for a narrow band of sizes, or for calls that fill L2. Those stay about as small as found.
 */
static kiln_status find_first(inventor *in, int number) {
  in->most_for_a_handle = usual_for_a_handle;
  kiln_status status = find_among_variants(in, number);
  if (status != KILN_UNSUPPORTED) return status;
  in->roams = true, in->most_for_a_handle = most_when_roaming;
  KILN_TRY(find_among_variants(in, number));
  in->most_for_a_handle = fmax(usual_for_a_handle, 1.25 * in->work);
  return KILN_OK;
}

/* ---- Fields ---- */

static void change_dtype(inventor *in, const kiln_field *field, kiln_ingredient *ingredient) {
  kiln_dtype dtype = KILN_FLOAT32;
  while (field->dtypes) {
    dtype = (kiln_dtype)kiln_random_below(&in->random, KILN_DTYPE_COUNT);
    if (kiln_dtype_in(dtype, field->dtypes)) break;
  }
  ingredient->dtype = dtype;
}

static void change_layout(inventor *in, const kiln_field *field, kiln_ingredient *ingredient) {
  (void)field;
  unsigned flip = 1U << kiln_random_below(&in->random, KILN_LAYOUT_COUNT);
  ingredient->layout ^= kiln_random_chance(&in->random, 0.3) ? flip | KILN_LAYOUT_PADDED : flip;
}

static void change_alias(inventor *in, const kiln_field *field, kiln_ingredient *ingredient) {
  size_t offset = PICK(&in->random, field->may_be);
  for (int i = 0; i < in->operation->field_count; i++)
    if (in->operation->fields[i].offset == offset && in->best.recipe.fields[i].dtype)
      ingredient->same_as = &in->operation->fields[i];
}

/* Reals stay small, since a large factor would magnify rounding errors, and an epsilon stays above 0. */
static void change_scalar(inventor *in, const kiln_field *field, kiln_ingredient *ingredient) {
  static const double reals[] = {0.125, 0.0625, -0.125, 0};
  int count = field->type == KILN_FIELD_FLAG ? 2 : field->type == KILN_FIELD_INTEGER ? 4 : 0;
  while (field->choices && field->choices[count]) count++;
  bool epsilon = field->initial > 0 && field->initial < 1;
  ingredient->value = count ? (double)kiln_random_below(&in->random, count)
                            : reals[kiln_random_below(&in->random, epsilon ? 2 : KILN_COUNT(reals))];
}

typedef void (*field_change)(inventor *in, const kiln_field *field, kiln_ingredient *ingredient);

static void perhaps(inventor *in, double probability, field_change change, int field) {
  if (!kiln_random_chance(&in->random, probability)) return;
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    kiln_case trial = in->best;
    change(in, &in->operation->fields[field], &trial.recipe.fields[field]);
    if (keep(in, &trial, INFINITY)) return;
  }
}

static void vary_fields(inventor *in) {
  bool odd_layouts = kiln_random_chance(&in->random, 0.7);
  for (int i = 0; i < in->operation->field_count; i++) {
    const kiln_field *field = &in->operation->fields[i];
    if (field->type == KILN_FIELD_TEXT || field->type == KILN_FIELD_HANDLE) continue;
    if (!kiln_field_is_tensor(field)) {
      perhaps(in, field->type == KILN_FIELD_REAL ? 0.35 : 0.9, change_scalar, i);
      continue;
    }
    bool leads = i == 0 && field->dtypes & KILN_FLOATS;
    perhaps(in, field->optional ? 0.5 : leads ? 0 : 0.3, change_dtype, i);
    if (!in->best.recipe.fields[i].dtype) continue;
    if (odd_layouts) perhaps(in, 0.6, change_layout, i);
    if (field->may_be[0]) perhaps(in, 0.4, change_alias, i);
  }
}

/* Splits a dimension that stands for many by its smallest divisors. */
static void vary_rank(inventor *in) {
  const kiln_field *first = in->operation->fields;
  if (first->first != KILN_FIRST_MANY) return;
  int64_t rest = in->best.recipe.size[first->shape[0]];
  for (int i = 0; i < KILN_MAX_FACTORS - 1 && kiln_random_chance(&in->random, 0.6); i++) {
    int64_t factor = kiln_min(2 + kiln_random_below(&in->random, 4), rest);
    while (rest % factor) factor++;
    rest /= factor;
    kiln_case trial = in->best;
    trial.recipe.factors[i] = factor;
    if (!keep(in, &trial, INFINITY)) return;
  }
}

/* ---- Sizes ---- */

/* The dimension's place in the first output's shape, or -1 for one that is summed over. */
static int output_axis(const inventor *in, int dimension) {
  const kiln_field *output = kiln_first_output(in->operation);
  int axis = kiln_field_rank(output) - 1;
  while (axis >= 0 && output->shape[axis] != dimension) axis--;
  return axis;
}

static bool is_row_width(const inventor *in, int dimension) {
  return output_axis(in, dimension) == kiln_field_rank(kiln_first_output(in->operation)) - 1;
}

static int64_t tiled_size(inventor *in, int dimension, case_shape shape, bool aligned) {
  kiln_random *random = &in->random;
  int64_t tile = tile_of(in, dimension), step = aligned ? ROW_MULTIPLE : 1;
  int64_t part = step * (1 + kiln_random_below(random, kiln_max(tile / step - 1, 1)));
  int64_t edge = kiln_random_chance(random, 0.5) ? step : part;
  bool summed = output_axis(in, dimension) < 0;
  if (shape == DEEP && summed) return DEEP_TILES * tile + edge;
  if (shape == WIDE) return (summed ? 2 * tile : tile) + edge;
  if (shape > ABOVE && kiln_random_chance(random, 0.15)) return step;
  switch (shape > ABOVE ? kiln_random_below(random, ABOVE + 1) : shape) {
  case BELOW: return kiln_max(tile - edge, 1);
  case AT: return shape == AT ? tile : tile * (2 + kiln_random_below(random, 2));
  default: return tile + edge;
  }
}

static int64_t limited_size(inventor *in, int64_t limit, bool aligned) {
  if (kiln_random_chance(&in->random, 0.5)) return kiln_max(limit >> kiln_random_below(&in->random, 5), 1);
  int64_t size = 1 + kiln_random_below(&in->random, limit >> kiln_random_below(&in->random, 2));
  return aligned ? kiln_round_up(size, ROW_MULTIPLE) : size;
}

static int64_t free_size(inventor *in, int dimension, bool aligned) {
  static const int64_t few[] = {1, 2, 3, 4, 6};
  static const int64_t many[] = {1, 7, 8, 24, 33, 64, 128, 200, 256, 768, 1023, 3584};
  const kiln_dimension *own = &in->operation->dimensions[dimension];
  if (own->max) return limited_size(in, own->max, aligned);
  if (own->example <= FEW) return PICK(&in->random, few);
  if (kiln_random_chance(&in->random, 0.6)) return PICK(&in->random, many);
  int64_t now = in->best.recipe.size[dimension], near = 1 + now / 2 + kiln_random_below(&in->random, now);
  return aligned ? kiln_round_up(near, ROW_MULTIPLE) : near;
}

static void resize(inventor *in, int dimension, case_shape shape, double budget) {
  for (int attempt = 0; attempt < ATTEMPTS && may_resize(in, dimension); attempt++) {
    kiln_case trial = in->best;
    bool aligned = attempt > 0 || kiln_random_chance(&in->random, 0.3);
    int64_t size =
        tile_of(in, dimension) ? tiled_size(in, dimension, shape, aligned) : free_size(in, dimension, aligned);
    /* Among many rows of 2 to 4 values, some are so nearly constant that no norm is accurate on them. */
    trial.recipe.size[dimension] = is_row_width(in, dimension) && size > 1 ? kiln_max(size, 5) : size;
    if (keep(in, &trial, budget)) return;
  }
}

/* The cheapest first call may be long and thin, and would be huge once its thin side had grown to a tile. */
static void shorten_free_sizes(inventor *in) {
  for (int d = 1; d < in->operation->dimension_count && in->best.op.family->tile; d++) {
    kiln_case trial = in->best;
    trial.recipe.size[d] = kiln_min(trial.recipe.size[d], ROW_MULTIPLE);
    if (may_resize(in, d) && !tile_of(in, d) && !in->operation->dimensions[d].max) keep(in, &trial, in->work);
  }
}

static void vary_tiled_sizes(inventor *in, case_shape shape) {
  for (int d = 1; d < in->operation->dimension_count; d++)
    if (tile_of(in, d)) resize(in, d, shape, INFINITY);
}

static void vary_free_sizes(inventor *in, double budget) {
  int count = in->operation->dimension_count - 1, start = (int)kiln_random_below(&in->random, count);
  for (int i = 0; i < count; i++) {
    int d = 1 + (start + i) % count;
    if (!tile_of(in, d)) resize(in, d, MIXED, in->operation->dimensions[d].max ? INFINITY : budget);
  }
}

/* How much of a dimension adds a block: a tile, or one row, or 0 if it adds none. */
static int64_t block_step(const inventor *in, int dimension) {
  if (output_axis(in, dimension) < 0 || !may_resize(in, dimension)) return 0;
  return tile_of(in, dimension) ? tile_of(in, dimension) : !is_row_width(in, dimension);
}

/* Whether a kernel that keeps its blocks on the SMs gives some of them three tiles. Small blocks share an SM. */
static bool wide_enough(const inventor *in) {
  int64_t tiles = 1, elements = 1, sms = in->best.op.family->tier == KILN_TIER_TUNED ? in->target->sm_count : 1;
  for (int d = 1; d < in->operation->dimension_count; d++) {
    int64_t step = block_step(in, d);
    if (step) tiles *= kiln_ceil_div(in->best.recipe.size[d], step);
    if (output_axis(in, d) >= 0) elements *= in->best.recipe.size[d];
  }
  return tiles >= TILES_FOR_ANY_SM * sms || (2 * tiles >= 5 * sms && elements >= ELEMENTS_FOR_ANY_SM * sms);
}

static void widen(inventor *in) {
  for (int growth = 0; growth < GROWTHS && !wide_enough(in); growth++) {
    int d = 1 + (int)kiln_random_below(&in->random, in->operation->dimension_count - 1);
    int64_t step = block_step(in, d);
    if (!step) continue;
    kiln_case trial = in->best;
    trial.recipe.size[d] += step * kiln_max(trial.recipe.size[d] / step / 4, 1);
    keep(in, &trial, INFINITY);
  }
}

kiln_status kiln_case_invent_for(kiln_operator op, const kiln_target *target, uint64_t seed, int number,
                                 kiln_case *result) {
  kiln_operator_name name = kiln_operator_name_of(op);
  inventor in = {.best = {.op = op, .device = target->arch ? 0 : KILN_CPU, .seed = seed},
                 .operation = op.family->operation,
                 .target = target};
  in.random = kiln_random_start(seed, kiln_hash_bytes(name.text, strlen(name.text)).low + number);
  kiln_options_init(&in.best.options, sizeof in.best.options);
  KILN_TRY(find_first(&in, number));
  shorten_free_sizes(&in);

  /* Sizes come before layouts, lest a size of 1 let through a layout that then pins it; and again after them, because
   * a padded tensor can have sizes that a dense one cannot. */
  case_shape shape = (case_shape)(number % KILN_CASE_SHAPES);
  vary_tiled_sizes(&in, shape);
  double budget = fmax(least_budget, (shape < DEEP ? 6 : 2) * in.work);
  vary_free_sizes(&in, budget);
  vary_fields(&in);
  vary_tiled_sizes(&in, shape);
  if (shape == WIDE) widen(&in);
  vary_rank(&in);
  *result = in.best;
  return KILN_OK;
}

kiln_status kiln_case_invent(kiln_operator op, int device, uint64_t seed, int number, kiln_case *result) {
  const kiln_target *target = NULL;
  KILN_TRY(kiln_target_of_device(device, &target));
  KILN_TRY(kiln_case_invent_for(op, target, seed, number, result));
  result->device = device;
  return KILN_OK;
}
