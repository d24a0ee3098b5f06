/* The kernel sources that are embedded in the library, and compiling against them. */
#ifndef KILN_DEVICE_SOURCE_H
#define KILN_DEVICE_SOURCE_H

#include "base/map.h"
#include "device/nvrtc.h"

typedef struct {
  const char *name; /* its path under src/, by which it is included */
  const char *text;
} kiln_source;

/* Every .cu and .cuh file, and then a row of NULLs. The build writes it. */
extern const kiln_source kiln_sources[];

/* NULL when there is none of that name. */
const kiln_source *kiln_source_named(const char *name);

/* Compiles `main`, which may include embedded files. `defines` is -D options with a space after each. */
kiln_status kiln_source_compile(kiln_source main, const char *defines, int arch, kiln_nvrtc_output *output);

/* A hash of all that this compilation depends on, but for the compiler's version. */
kiln_hash kiln_source_hash(kiln_source main, const char *defines, int arch);

#endif
