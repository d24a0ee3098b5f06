/* Everything that runs is an operator: one configuration of a family. */
#ifndef KILN_OPERATOR_FAMILY_H
#define KILN_OPERATOR_FAMILY_H

#include "operator/call.h"

enum { KILN_MAX_KNOBS = 8 };

typedef enum {
  KILN_TIER_CPU,     /* any machine; the reference, which sums in double */
  KILN_TIER_GENERAL, /* any GPU, stride, alignment and size, in IEEE fp32 */
  KILN_TIER_TUNED
} kiln_tier;

typedef struct kiln_job kiln_job;

/* A configuration is a struct of ints, one for each knob. */
typedef struct {
  const char *name;
  const kiln_operation *operation;
  kiln_tier tier;
  int revision;            /* raise it when the kernels change enough that stored winners should be measured again */
  const char *instruction; /* optional: the matrix instruction that it is built on */
  int min_arch, max_arch;  /* for a GPU family; 0 means no bound */
  bool composite;          /* it makes child calls */
  bool graph;              /* its launches are replayed as one CUDA graph */

  const char *knobs[KILN_MAX_KNOBS];
  const void *configs;
  int config_count; /* 0 for a family with no knobs, which is one operator */

  /* Optional: why this configuration cannot serve the call, or NULL if it can. */
  const char *(*declines)(const kiln_call *call, const void *config);

  /* Microseconds, by a model. Only the tuned tier needs it, to rank its operators. */
  double (*estimate)(const kiln_call *call, const void *config);

  /* Optional: how much of a dimension one block takes at a time, or 0. Tests put their sizes around it. */
  int64_t (*tile)(const void *config, int dimension);

  /* Does the work through `job`; see job.h. A CPU family that is not composite just computes. */
  kiln_status (*run)(kiln_job *job, const kiln_call *call, const void *config);
} kiln_family;

typedef struct {
  const kiln_family *family;
  const int *config;
} kiln_operator;

int kiln_family_knob_count(const kiln_family *family);
int kiln_family_operator_count(const kiln_family *family);
kiln_operator kiln_family_operator(const kiln_family *family, int index);
bool kiln_family_runs_on(const kiln_family *family, const kiln_target *target);

/* Why an operator cannot serve a call of its operation, or NULL if it can. */
const char *kiln_operator_declines(kiln_operator op, const kiln_call *call);

/* Such as "gemm_sm90 tile_m=128 tile_n=256". */
typedef struct {
  char text[256];
} kiln_operator_name;
KILN_PRIVATE kiln_operator_name kiln_operator_name_of(kiln_operator op);

#endif
