/* Everything that runs is an operator: one configuration of a family. */
#ifndef KILN_OPERATOR_FAMILY_H
#define KILN_OPERATOR_FAMILY_H

#include "kiln/operator.h"
#include "operator/call.h"

#include <jansson.h>

enum { KILN_MAX_KNOBS = 8 };

typedef enum {
  KILN_TIER_CPU,     /* any machine; the reference, which sums in double */
  KILN_TIER_GENERAL, /* any GPU, stride, alignment and size, in IEEE fp32 */
  KILN_TIER_TUNED
} kiln_tier;

extern const char *const kiln_tier_names[];

/* A configuration is a struct of ints, one for each knob. */
typedef struct {
  const char *name;
  const kiln_operation *operation;
  kiln_tier tier;
  int revision;            /* raise it when the kernels change enough that stored winners should be measured again */
  const char *instruction; /* optional: the matrix instruction that it is built on */
  int min_arch, max_arch;  /* for a GPU family; 0 means no bound */
  int except_arch;         /* optional: one that it leaves out, if it has no max_arch */
  bool composite;          /* it makes child calls */
  bool graph;              /* its launches are replayed as one CUDA graph */
  bool untried;            /* its instructions have never run on hardware, so it must first pass `kiln check` there */

  const char *knobs[KILN_MAX_KNOBS];
  const void *configs;
  int config_count; /* 0 for a family with no knobs, which is one operator */

  /* Optional: why this configuration cannot serve the call, or NULL if it can. */
  const char *(*declines)(const kiln_call *call, const void *config);

  /* Microseconds, by a model. A tuned family that has none is used only where it is measured to win. */
  double (*estimate)(const kiln_call *call, const void *config);

  /* Optional: how much of a dimension one block takes at a time, or 0. Tests put their sizes around it. */
  int64_t (*tile)(const void *config, int dimension);

  /* Does the work through `job`; see job.h. A CPU family that is not composite just computes. */
  kiln_status (*run)(kiln_job *job, const kiln_call *call, const void *config);

  const kiln_family_definition *definition; /* for a user's family */
} kiln_family;

struct kiln_operator {
  const kiln_family *family;
  const int *config;
};

/* An operator, and what it says of a call. */
typedef struct {
  kiln_operator op;
  const char *declined; /* the reason, or NULL */
  double estimate;      /* microseconds; 0 without a cost model */
} kiln_candidate;

static inline bool kiln_operator_equal(kiln_operator a, kiln_operator b) {
  return a.family == b.family && a.config == b.config;
}

static inline bool kiln_family_unmodelled(const kiln_family *family) {
  return family->tier == KILN_TIER_TUNED && !family->estimate;
}

int kiln_family_knob_count(const kiln_family *family);
int kiln_family_operator_count(const kiln_family *family);
kiln_operator kiln_family_operator(const kiln_family *family, int index);
bool kiln_family_runs_on(const kiln_family *family, const kiln_target *target);

/* Where it runs, such as "cpu" or "sm_80 and later". */
typedef struct {
  char text[64];
} kiln_targets_text;
kiln_targets_text kiln_family_targets(const kiln_family *family);

/* Why an operator cannot serve a call of its operation, or NULL if it can. */
const char *kiln_operator_declines(kiln_operator op, const kiln_call *call);

/* The same, as KILN_UNSUPPORTED and a message. */
kiln_status kiln_operator_check_call(kiln_operator op, const kiln_call *call);

/* Whether it computes this call in IEEE fp32: it has fp32 operands, and would be accepted if none could be rounded. */
bool kiln_operator_is_exact(kiln_operator op, const kiln_call *call);

/* How files name an operator: its family, revision and knobs. Telling it by that name leaves out the revision. */
json_t *kiln_operator_identity(kiln_operator op);
bool kiln_operator_is(kiln_operator op, const json_t *identity);

/* Such as "gemm_sm90 tile_m=128 tile_n=256". */
typedef struct {
  char text[256];
} kiln_operator_name;
KILN_PRIVATE kiln_operator_name kiln_operator_name_of(kiln_operator op);

#endif
