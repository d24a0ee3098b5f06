/* Scratch memory. Lasting allocations and copies are public, in kiln/core.h. */
#ifndef KILN_DEVICE_MEMORY_H
#define KILN_DEVICE_MEMORY_H

#include "base/status.h"

enum { KILN_MEMORY_ALIGNMENT = 256 };

/* As memset(), in order on `stream`. */
kiln_status kiln_memory_set(int32_t device, void *memory, unsigned char value, uint64_t bytes, void *stream);

/* The default for kiln_options' `allocate` and `release`: the heap on the CPU, and a stream-ordered pool on a GPU,
 * which must have been entered. */
kiln_status kiln_pool_allocate(void *unused, int32_t device, uint64_t bytes, void *stream, void **memory);
void kiln_pool_release(void *unused, int32_t device, void *memory, void *stream);

#endif
