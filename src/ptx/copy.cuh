/* Loads that other work need not wait for: a thread's own copies into shared memory (cp.async, from sm_80 on), and
 * reads of data that the kernel never writes. */
#ifndef KILN_PTX_COPY_CUH
#define KILN_PTX_COPY_CUH

#include "ptx/thread.cuh"

/* Starts a copy of 8 or 16 bytes, aligned to as many, from global to shared memory. */
DEVICE void copy_async(void *to, const void *from, int bytes) {
  if (bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

/* The same for 16 bytes, of which only the first `present`, from 0 to 16, are read. The others become zeros. */
DEVICE void copy_async_padded(void *to, const void *from, int present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(from), "r"(present)
               : "memory");
}

/* The same for one word, of which from 0 to 4 bytes are read. */
DEVICE void copy_async_word(u32 *to, const void *from, int present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from), "r"(present)
               : "memory");
}

/* Closes a group of this thread's copies. */
DEVICE void copy_commit(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits for all but this thread's latest `pending` groups, a constant. Other threads also need a barrier. */
#define copy_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

/* In place of that wait: this thread arrives at an mbarrier once all its copies so far have landed. */
DEVICE void copy_arrive(u64 *barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/* Loads 2 or 4 words, aligned to as many. The compiler is free to start it ahead of earlier stores. */
DEVICE void load_constant_words(u32 *words, const void *from, int count) {
  if (count == 4)
    asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  else
    asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
}

/* The compiler likes to put a load off until its value is needed, but does not move one past a branch. This is such a
 * branch. `never` must be false, for a reason that the compiler cannot see. */
DEVICE void start_loads_here(bool never) {
  if (never) __trap();
}

#endif
