/* A context's insides. */
#ifndef KILN_DISPATCH_CONTEXT_H
#define KILN_DISPATCH_CONTEXT_H

#include "dispatch/manifest.h"
#include "dispatch/memo.h"
#include "dispatch/trials.h"
#include "dispatch/winners.h"
#include "operator/artifact.h"

enum { KILN_MAX_OPERATORS = 4096, KILN_INDEXED_OPERATIONS = 256 };

/* The operations and families that are built in. */
typedef struct {
  const kiln_operation *const *operations;
  int operation_count;
  const kiln_family *const *families;
  int family_count;
} kiln_catalog;

/* What a public `const kiln_operator *` points to. */
typedef struct {
  kiln_operator op;
  kiln_context *context;
  _Atomic(json_t *) metadata; /* made when first asked for */
} kiln_listing;

static inline kiln_context *kiln_operator_context(const kiln_operator *op) {
  return ((const kiln_listing *)op)->context;
}

/* What serves a bucket of calls. */
typedef struct kiln_plan {
  kiln_artifact *artifact;
  atomic_bool provisional;  /* a winner may yet replace one of its choices */
  atomic_int mode;          /* the most eager kiln_tune_mode that has had its say */
  _Atomic double review_at; /* when to look at the store again */
  struct kiln_plan *next;   /* an older one, since a few calls in a bucket may need other kernels than the rest */
} kiln_plan;

struct kiln_context {
  const kiln_catalog *catalog;
  const kiln_operation *by_id[KILN_INDEXED_OPERATIONS]; /* which spares a warm call the search */
  char *cache_dir;                                      /* NULL when there is nowhere to keep files */
  int32_t tune_mode;                                    /* $KILN_TUNE_MODE */
  bool requires_winners;                                /* $KILN_REQUIRE_TUNE_CACHE */
  bool trace;                                           /* $KILN_DEBUG_TUNE */
  atomic_bool frozen;
  atomic_int num_sms;
  atomic_int sweeps; /* how many it has made */
  kiln_kernel_cache *kernels;
  kiln_winners winners;
  kiln_trials trials;
  kiln_recorder recorder;
  kiln_memo memo;

  kiln_mutex mutex;
  kiln_map plans;            /* by bucket */
  atomic_int operator_count; /* the list only grows, so readers need no lock */
  kiln_listing operators[KILN_MAX_OPERATORS];
};

kiln_status kiln_context_open(const kiln_catalog *catalog, const kiln_settings *settings, kiln_context **context);

/* The public handle of one of the context's operators. */
const kiln_operator *kiln_context_listing(const kiln_context *context, kiln_operator op);

/* kiln_call_bind(), for any operation and under the context's SM budget. `target` is a name, or NULL. */
kiln_status kiln_context_bind(const kiln_context *context, const kiln_header *args, const kiln_options *options,
                              const char *target, kiln_call *call);

/* The operation with a kiln_op, or the one whose argument struct this is. */
kiln_status kiln_catalog_find(const kiln_catalog *catalog, int32_t id, const kiln_operation **operation);
kiln_status kiln_catalog_operation(const kiln_catalog *catalog, const kiln_header *args,
                                   const kiln_operation **operation);
kiln_status kiln_context_operation(const kiln_context *context, const kiln_header *args,
                                   const kiln_operation **operation);

#endif
