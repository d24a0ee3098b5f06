/* What a device is, and working in its CUDA context. */
#ifndef KILN_DEVICE_GPU_H
#define KILN_DEVICE_GPU_H

#include "base/status.h"

#include <stdbool.h>

enum { KILN_MAX_GPUS = 32, KILN_OLDEST_ARCH = 75 };

/* What operators are chosen and compiled for: the CPU, a GPU in this machine, or a GPU that is only described. */
typedef struct kiln_target {
  char name[96];
  int arch; /* 90 for sm_90; 0 for the CPU */
  int sm_count;
  int shared_bytes; /* the most that one block can have */
  int64_t l2_bytes;
  int64_t memory_bytes;
  const struct kiln_target *whole; /* the GPU that this is a share of, or NULL */
} kiln_target;

/* The target lasts for the life of the process. */
kiln_status kiln_target_of_device(int device, const kiln_target **target);

/* One of the driver's CU_DEVICE_ values, once it is open; 0 if it does not say. */
int kiln_device_attribute(int device, int which);

/* A typical GPU of an architecture such as "sm_90", or "cpu". */
kiln_status kiln_target_named(const char *name, const kiln_target **target);

/* Such as "sm_90", or "cpu". */
typedef struct {
  char text[16];
} kiln_arch_text;
kiln_arch_text kiln_arch_name(int arch);

/* The architecture that KILN_FORCE_ARCH has every GPU stand in for, or 0. Their targets then have that architecture,
 * and no more than its shared memory. This touches no GPU. */
kiln_status kiln_forced_arch(int *arch);

/* The architecture of the machine code for a target of `arch`. It differs only where a GPU stands in for that. */
int kiln_real_arch(int arch);

static inline const kiln_target *kiln_target_whole(const kiln_target *target) {
  return target->whole ? target->whole : target;
}

/* Whether it is a GPU of this machine's, or a share of one. */
bool kiln_target_is_here(const kiln_target *target);

/* Its name, with hyphens for all but letters and digits. */
typedef struct {
  char text[sizeof((kiln_target *)0)->name];
} kiln_target_text;
kiln_target_text kiln_target_file_name(const kiln_target *target);

/* Some of a GPU's SMs. The share lasts for the life of the process, as `whole` must. */
kiln_status kiln_target_share(const kiln_target *whole, int sm_count, const kiln_target **share);

/* Driver calls for a GPU go between these two. The caller's CUDA context is used if it is on that GPU, and the GPU's
 * primary context otherwise. For KILN_CPU they do nothing. */
typedef struct {
  bool pushed;
} kiln_visit;
kiln_status kiln_device_enter(int device, kiln_visit *visit);
void kiln_device_leave(kiln_visit visit);

/* Whether `stream` is being captured into a graph. */
bool kiln_stream_capturing(void *stream);

/* Lets this thread load code and allocate while a capture is under way, until the mode it gives is restored. */
int kiln_capture_relax(void);
void kiln_capture_restore(int mode);

#endif
