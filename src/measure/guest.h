/* A user's own __global__ function, in CUDA C++, compiled so that it can be measured. */
#ifndef KILN_MEASURE_GUEST_H
#define KILN_MEASURE_GUEST_H

#include "device/driver.h"
#include "device/nvrtc.h"

#include <stdbool.h>

enum { KILN_MAX_GUEST_PARAMETERS = 64, KILN_MAX_GUEST_OPTIONS = 128 };

typedef enum { KILN_GUEST_OTHER, KILN_GUEST_INTEGER, KILN_GUEST_UNSIGNED, KILN_GUEST_REAL } kiln_guest_kind;

/* The type of a parameter or, if it is a pointer, of what it points to. */
typedef struct {
  bool pointer;
  kiln_guest_kind kind;
  int bytes; /* 0 for KILN_GUEST_OTHER */
} kiln_guest_type;

typedef struct {
  kiln_guest_type parameters[KILN_MAX_GUEST_PARAMETERS];
  int parameter_count;
  kiln_nvrtc_output binary;
  cu_library library; /* NULL until it is loaded */
  cu_kernel kernel;
  unsigned shared_bytes; /* the most dynamic shared memory that it has been allowed */
} kiln_guest;

typedef struct {
  const char *path;
  const char *function;       /* as C++ would name it: "scale", or "ns::scale<float, 4>" */
  const char *const *options; /* NVRTC's, such as -D and -I. An installed toolkit's headers need none. */
  int option_count;
  int arch;
} kiln_guest_source;

/* It needs no GPU. The message for a source that does not compile is its first error. */
KILN_PRIVATE kiln_status kiln_guest_compile(const kiln_guest_source *source, kiln_guest **guest);
KILN_PRIVATE void kiln_guest_destroy(kiln_guest *guest);

/* The first launch loads it, and later ones must be on the same device. */
KILN_PRIVATE kiln_status kiln_guest_launch(kiln_guest *guest, int device, const cu_launch_config *config,
                                           void **arguments);

#endif
