/* A sample is a call that can be run: a recipe's tensors, allocated on any device and filled with valid values.
 *
 * Each tensor lies between guard zones. Those, the gaps between elements, the outputs and the workspace start out
 * poisoned: all bits set, which is NaN in every float dtype. The inputs depend only on their own part of the recipe
 * and on the seed, so two samples can share them. All copies are made on the default stream. */
#ifndef KILN_OPERATOR_SAMPLE_H
#define KILN_OPERATOR_SAMPLE_H

#include "operator/recipe.h"

typedef struct {
  char *memory;
  uint64_t bytes; /* of one set, guard zones included */
  char *pattern;  /* on the host: what repeats between the guard zones, or NULL for poison */
  uint64_t pattern_bytes;
  kiln_tensor tensor; /* in the first set */
  const char *name;
  bool written;
} kiln_sample_buffer;

typedef struct {
  kiln_recipe recipe; /* it holds the call's texts */
  kiln_call call;     /* on the first set */
  int sets;           /* alike, so that a timer can rotate through more memory than the cache holds */
  kiln_sample_buffer buffers[KILN_MAX_FIELDS];
  int buffer_of[KILN_MAX_FIELDS]; /* by field */
  kiln_sample_buffer workspace;
} kiln_sample;

typedef struct {
  int device;
  const kiln_options *options; /* may be NULL */
  uint64_t seed;
  int sets; /* 0 means 1 */
} kiln_sample_settings;

/* The memory that one set takes. */
double kiln_sample_bytes(const kiln_recipe *recipe);

kiln_status kiln_sample_create(const kiln_recipe *recipe, kiln_sample_settings settings, kiln_sample **sample);
void kiln_sample_destroy(kiln_sample *sample);

/* Gives the call a workspace of this size, which all sets share. */
kiln_status kiln_sample_set_workspace(kiln_sample *sample, uint64_t bytes);

/* The call on another set. */
void kiln_sample_call(const kiln_sample *sample, int set, kiln_call *call);

/* Puts back what a run on the first set may rightly have changed. */
kiln_status kiln_sample_reset(const kiln_sample *sample);

/* Fails with KILN_INVALID if anything else in the first set has changed. Of a buffer above `limit` bytes, only the
 * guard zones are looked at. */
kiln_status kiln_sample_verify(const kiln_sample *sample, uint64_t limit);

#endif
