/* The simulator's twin of src/ptx/copy.cuh. */
#ifndef KILN_PTX_COPY_CUH
#define KILN_PTX_COPY_CUH

#include "ptx/thread.cuh"

SIMULATED void copy_async(void *to, const void *from, int bytes);
SIMULATED void copy_async_padded(void *to, const void *from, int present);
SIMULATED void copy_async_word(u32 *to, const void *from, int present);
SIMULATED void copy_commit(void);
SIMULATED void copy_arrive(u64 *barrier);
SIMULATED void copy_wait(int pending);
SIMULATED void load_constant_words(u32 *words, const void *from, int count);
SIMULATED void start_loads_here(bool never);

#endif
