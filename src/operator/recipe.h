/* A recipe describes a call without its memory: sizes, dtypes, layouts and scalars. Its text is a list of words:
 *
 *     gemm M=4096 dtype=bf16 b=transposed,padded bias=fp32 c=fp32 out=c activation=gelu
 */
#ifndef KILN_OPERATOR_RECIPE_H
#define KILN_OPERATOR_RECIPE_H

#include "operator/call.h"

enum { KILN_MAX_FACTORS = 4 };

/* The ways in which a tensor can differ from dense and row-major. They combine. */
enum {
  KILN_LAYOUT_TRANSPOSED = 1 << 0, /* the last two dimensions change places in memory */
  KILN_LAYOUT_PERMUTED = 1 << 1,   /* the two before the last do */
  KILN_LAYOUT_PADDED = 1 << 2,     /* there is a gap after each row, and rows start on 16-byte boundaries */
  KILN_LAYOUT_STRIDED = 1 << 3,    /* there is a gap after each element */
  KILN_LAYOUT_MISALIGNED = 1 << 4, /* it starts one element into its buffer */
  KILN_LAYOUT_BROADCAST = 1 << 5,  /* the first dimension longer than 1 has a stride of 0; for inputs */
  KILN_LAYOUT_COUNT = 6
};

/* What a recipe says of one field. */
typedef struct {
  kiln_dtype dtype; /* KILN_NO_DTYPE for a tensor that is left out */
  unsigned layout;
  const kiln_field *same_as; /* the input that this output is the very same view as, or NULL */
  double value;              /* a scalar's */
  int text;                  /* where a text starts in the recipe's `texts`; 0 for none */
} kiln_ingredient;

typedef struct {
  const kiln_operation *operation;
  int64_t size[KILN_MAX_DIMENSIONS];     /* but for derived dimensions */
  int64_t factors[KILN_MAX_FACTORS - 1]; /* up to the first 0: leading dimensions, split off one that stands for many */
  kiln_ingredient fields[KILN_MAX_FIELDS];
  void *handle; /* borrowed, for an operation that takes one */
  char texts[1 + KILN_MAX_TEXT];
} kiln_recipe;

/* Copies a text, which may be NULL, into the recipe as a field's value. It fails if there is no room. */
kiln_status kiln_recipe_set_text(kiln_recipe *recipe, int field, const char *text);
const char *kiln_recipe_text(const kiln_recipe *recipe, int field);

/* Gives each tensor that must be like another that one's dtype, and each alias its input's dtype and layout. */
void kiln_recipe_settle(kiln_recipe *recipe);

/* Fills `shape` with the dimensions that a size of many is split into, and gives their count. */
int kiln_recipe_split(const kiln_recipe *recipe, int64_t size, int64_t *shape);

/* A tensor field's view, as if its buffer were at address 0. */
kiln_tensor kiln_recipe_tensor(const kiln_recipe *recipe, int field, int device);

/* The call with those views: good for choosing and compiling an operator, but not for running it. It borrows the
 * recipe's texts. */
kiln_status kiln_recipe_bind(const kiln_recipe *recipe, int device, const kiln_options *options,
                             const kiln_target *target, kiln_call *call);

/* ---- Its text, in words.c ---- */

/* Reads NAME=VALUE words. What they leave unsaid is as in a typical call: the table's example sizes, bfloat16, no
 * optional tensors, and weights stored with their summed dimension last. An operation with a handle is refused. */
kiln_status kiln_recipe_parse(kiln_recipe *recipe, const kiln_operation *operation, int word_count, char *const *words);

/* The same, but a handle that the operation can make up is allowed, and left NULL. */
kiln_status kiln_recipe_parse_any(kiln_recipe *recipe, const kiln_operation *operation, int word_count,
                                  char *const *words);

/* The first, for words in one string with spaces between them. A text with spaces goes in single quotes. */
kiln_status kiln_recipe_parse_line(kiln_recipe *recipe, const kiln_operation *operation, const char *line);

/* Adds the operation's name, and words that parse to this recipe, to `text`. */
void kiln_recipe_describe(const kiln_recipe *recipe, kiln_text *text);

/* The same without the name and the sizes: words that each start with a space. */
void kiln_recipe_describe_fields(const kiln_recipe *recipe, kiln_text *text);

/* The length of the word that `line` starts with. */
size_t kiln_recipe_word_length(const char *line);

#endif
