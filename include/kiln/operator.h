/* The level below kiln_run(): finding operators, compiling and running a chosen one, and adding a family of one's own.
 *
 * An operator is one complete configuration of a family of kernels. It belongs to a context, and lasts as long.
 * A `target` is "cpu", an architecture such as "sm_90", which need not be in this machine, or NULL for the device that
 * the tensors are on. Only kiln_operator_run() reads the tensors' data, so elsewhere it may be NULL; its alignment
 * still counts. `options` may be NULL. */
#ifndef KILN_OPERATOR_H
#define KILN_OPERATOR_H

#include "kiln/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Finding ---- */

typedef struct kiln_operator kiln_operator;

/* Each member that is set narrows the search. */
typedef struct kiln_query {
  kiln_header header;
  int32_t operation; /* kiln_op */
  int32_t reserved;
  const char *target;
  const kiln_header *args;     /* those that support these arguments, best first by the cost model */
  const kiln_options *options; /* goes with `args` */
  const char *const *epilogue; /* those that can take these, such as {"bias=fp32", "activation=gelu", NULL} */
  int32_t (*filter)(void *user, const kiln_operator *op); /* those for which it does not give 0 */
  void *user;
} kiln_query;

KILN_API void kiln_query_init(kiln_query *query, size_t size);

/* Stores the first `capacity` matches in `found`, and the number of all matches in *count. `query` may be NULL. */
KILN_API kiln_status kiln_operators_find(kiln_context *context, const kiln_query *query, const kiln_operator **found,
                                         int32_t capacity, int32_t *count);

/* The value for a key such as "name", "design.tile_m" or "a.alignment", or NULL if the operator has no such key.
 * kiln_operator_key() gives the keys in turn, and then NULL. The texts last as long as the operator. */
KILN_API const char *kiln_operator_metadata(const kiln_operator *op, const char *key);
KILN_API const char *kiln_operator_key(const kiln_operator *op, int32_t index);

/* KILN_OK, or KILN_UNSUPPORTED with the reason in kiln_last_error(). Arguments that break a rule are KILN_INVALID. */
KILN_API kiln_status kiln_operator_supports(const kiln_operator *op, const kiln_header *args,
                                            const kiln_options *options, const char *target);

/* ---- Compiling and running ---- */

/* An operator compiled for a target and a kind of call: the same dtypes, layouts and weight shapes, with any token
 * count that needs no other kernel. Threads may share it. It must not be used once its context is destroyed. */
typedef struct kiln_artifact kiln_artifact;

/* With a target named, it needs no GPU. It measures nothing. */
KILN_API kiln_status kiln_operator_compile(const kiln_operator *op, const kiln_header *args,
                                           const kiln_options *options, const char *target, kiln_artifact **artifact);

/* Accepts NULL. */
KILN_API void kiln_artifact_destroy(kiln_artifact *artifact);

/* What it was compiled from, and for which architecture: 90 for sm_90, and 0 for the CPU. */
KILN_API const kiln_operator *kiln_artifact_operator(const kiln_artifact *artifact);
KILN_API int32_t kiln_artifact_arch(const kiln_artifact *artifact);

/* Opening needs no NVRTC if the file holds the kernels that these arguments need on their device. Others, such as a
 * later version's, are compiled; without NVRTC that is KILN_STALE, as another architecture always is. The file holds
 * machine code, so trust it as you would a program. */
KILN_API kiln_status kiln_artifact_save(const kiln_artifact *artifact, const char *path);
KILN_API kiln_status kiln_artifact_open(kiln_context *context, const char *path, const kiln_header *args,
                                        const kiln_options *options, kiln_artifact **artifact);

/* What a call's workspace must be: its size and alignment in bytes, and how many of its first bytes the operator needs
 * to be zero. It leaves them zero. Any of the three pointers may be NULL. */
KILN_API kiln_status kiln_artifact_workspace(const kiln_artifact *artifact, const kiln_header *args,
                                             const kiln_options *options, uint64_t *size, uint64_t *alignment,
                                             uint64_t *zeroed);

/* Zeroes those bytes of the options' workspace, on their stream. A run does so itself unless its options'
 * `workspace_zeroed` covers them. */
KILN_API kiln_status kiln_artifact_initialize_workspace(const kiln_artifact *artifact, const kiln_header *args,
                                                        const kiln_options *options);

enum {
  KILN_ASSUME_SUPPORTED_ARGS = 1 /* skips kiln_operator_supports() and the checks for null and overlapping data */
};

/* Never compiles, allocates, tunes or waits, so any scratch memory must be the options' workspace. An artifact of
 * another operator, architecture or kind of call is KILN_STALE. */
KILN_API kiln_status kiln_operator_run(const kiln_operator *op, kiln_artifact *artifact, const kiln_header *args,
                                       const kiln_options *options, uint32_t flags);

/* ---- Checking and timing, on tensors that Kiln makes up ---- */

/* Runs the operator on varied sizes, dtypes and layouts that it accepts, as `kiln check` does. A wrong result or a
 * stray write is KILN_INVALID, and the message gives the call. */
KILN_API kiln_status kiln_operator_check(const kiln_operator *op, int32_t device, uint64_t seed);

/* Checks and then times operators on tensors like these, as `kiln bench` does. Each gets its seconds per call, and its
 * error relative to the reference in the 2-norm (NaN for the reference itself). A wrong result is KILN_INVALID. */
KILN_API kiln_status kiln_operators_benchmark(const kiln_operator *const *ops, int32_t count, const kiln_header *args,
                                              const kiln_options *options, double *seconds, double *errors);

/* ---- A family of one's own ---- */

/* One call of a family's `run`. */
typedef struct kiln_job kiln_job;

/* A `config` is one value for each knob. `args` is the operation's struct, already checked. While Kiln measures, it may
 * call the two functions from threads of its own. */
typedef struct kiln_family_definition {
  kiln_header header;
  const char *name;  /* an identifier, which is also the name of the kernel */
  int32_t operation; /* kiln_op */
  int32_t revision;  /* stored winners are dropped when this, the source or the configurations change */
  int32_t min_arch;  /* such as 80 for sm_80; 0 means no bound */
  int32_t max_arch;

  /* CUDA source, which may include Kiln's ptx/ headers. It sees, in capitals, each knob, each flag and choice of the
   * arguments, and each tensor's dtype as in A_DTYPE. */
  const char *source;

  const char *const *knobs; /* up to 8 identifiers */
  const int32_t *configs;   /* config_count rows, up to 256 */
  int32_t knob_count;
  int32_t config_count;

  /* Optional: why this configuration cannot serve the arguments, as text that stays valid, or NULL if it can. */
  const char *(*declines)(void *user, const kiln_header *args, const int32_t *config);

  /* Describes the work through `job`. It is also called to learn what to compile and how much workspace is needed, so
   * it must do nothing else: it neither reads the tensors' data nor calls other functions of Kiln's that run work. */
  kiln_status (*run)(void *user, kiln_job *job, const kiln_header *args, const int32_t *config);
  void *user;
} kiln_family_definition;

KILN_API void kiln_family_definition_init(kiln_family_definition *definition, size_t size);

/* Copies all but `user`. From then on the family takes part in tuning, and kiln_run() uses it where it has been found
 * both right and fastest. */
KILN_API kiln_status kiln_family_register(kiln_context *context, const kiln_family_definition *definition);

/* Launches the family's kernel on a one-dimensional grid. `params` points to its one parameter. */
KILN_API kiln_status kiln_job_launch_own(kiln_job *job, int64_t blocks, int32_t threads, int32_t shared_bytes,
                                         const void *params);

/* Device memory that lasts until `run` returns. The first has any content. The second is zero, must be left zero, and
 * is the same memory however often it is asked for. */
KILN_API void *kiln_job_workspace(kiln_job *job, uint64_t bytes);
KILN_API void *kiln_job_zeroed(kiln_job *job, uint64_t bytes);

/* The SMs that a persistent grid may occupy. */
KILN_API int32_t kiln_job_num_sms(const kiln_job *job);

#ifdef __cplusplus
}
#endif
#endif
