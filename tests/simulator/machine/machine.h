/* The simulated GPU while it runs a launch. Each of its threads is a fiber, and only one fiber runs at a time, so
 * nothing here takes a lock. */
#ifndef SIMULATOR_MACHINE_H
#define SIMULATOR_MACHINE_H

#include "driver/driver.h"
#include "machine/fiber.h"
#include "ptx/barrier.cuh"

enum {
  /* Not a power of two, so that the stacks spread over the cache; but a multiple of the largest alignment of a local,
   * so that each local is at the same offset in every lane. */
  STACK_BYTES = 65536 + 3 * _Alignof(tensor_map),
  CHUNK = 16,         /* asynchronous instructions move shared memory in pieces of this many bytes */
  SHARED_BASE = 1024, /* the address of a block's first byte: the system keeps what is below */
  NAMED_BARRIERS = 16,
  MAX_PRODUCTS = 128,
  MAX_STORES = 256,
  MAX_COPIES = 128,
};

typedef struct gpu_warp gpu_warp;
typedef struct gpu_block gpu_block;
typedef struct gpu_cluster gpu_cluster;
typedef struct gpu_tensor_memory gpu_tensor_memory;

typedef struct {
  fiber fiber;
  char *stack;
  gpu_warp *warp;
  gpu_block *block;
  int index;
  const char *waits_for; /* in words; NULL unless it is waiting */
  const void *waits_on;
  void *frame; /* where it last stopped */
  bool awaited_previous, cluster_arrived;
  u16 proxy_fences;
  int cluster_phase, store_groups, product_groups, copy_groups, copy_count;
  const u32 *polled_counter;
  u32 polled_value, polls;
  u64 tensor_fence; /* the time of its last tcgen05_fence_after() */
} gpu_thread;

/* `count` rows or columns, from `first` on, of a product's operand in shared memory. Each is two chunks deep. */
typedef struct {
  u64 descriptor;
  int swizzle, dtype;
  bool transposed;
  int first, count;
} gpu_operand;

/* A warp's share of a wgmma that has not been waited for. */
typedef struct {
  gpu_operand a, b;
  int group;
} gpu_product;

/* Registers that such a wgmma owns, or that tcgen05_load() is `loading`, as offsets into each lane's stack. */
typedef struct {
  size_t begin, end;
  int group;
  bool sums, loading;
} gpu_registers;

struct gpu_warp {
  gpu_thread *lanes;
  u32 ready, waiting; /* a bit for each lane */
  const char *meeting;
  int met;
  void *brought[WARP];
  int registers;
  bool fenced;
  int products_issued, product_count, held_count;
  gpu_product products[MAX_PRODUCTS];
  gpu_registers held[2 * MAX_PRODUCTS];
};

/* What is under way in one chunk of shared memory. */
typedef struct {
  u16 readers; /* products and TMA stores */
  bool loading;
  u8 swizzle; /* the width with which TMA put it there, or 0 */
  u16 writer; /* 1 more than the index of the thread whose ordinary store came last, or 0 */
  u16 writer_fences;
} gpu_chunk;

/* A TMA store that has not been waited for. */
typedef struct {
  tensor_map map;
  const gpu_thread *issuer;
  int group, offset, at[5];
  int bytes;
  char *run; /* where a bulk store goes, which has no map */
  bool adds;
} gpu_store;

/* A copy_async() that has not been waited for. */
typedef struct {
  const void *from;
  int offset, bytes, present, group;
} gpu_copy;

struct gpu_block {
  gpu_cluster *cluster;
  gpu_block *next_free;
  int index, rank, live;
  struct {
    int arrived, expected;
  } named[NAMED_BARRIERS];
  int spare_registers, loads, store_count;
  gpu_tensor_memory *tensor; /* NULL until it is allocated */
  gpu_store stores[MAX_STORES];
  gpu_copy copies[MAX_THREADS][MAX_COPIES];
  gpu_warp warps[MAX_THREADS / WARP];
  gpu_thread threads[MAX_THREADS];
  gpu_chunk chunks[MAX_SHARED_BYTES / CHUNK];
  ALIGNAS(1024) char shared[MAX_SHARED_BYTES];
  char stacks[MAX_THREADS][STACK_BYTES];
};

struct gpu_cluster {
  gpu_cluster *next;
  gpu_block *blocks[MAX_CLUSTER];
  gpu_warp *by_priority[MAX_CLUSTER * MAX_THREADS / WARP];
  int warp_count, live, arrived, phase;
  bool late_loads, late_waits, restless; /* how the seed has this cluster scheduled */
};

typedef struct {
  const kernel_launch *launch;
  gpu_thread *thread;    /* the one that is running, if any */
  gpu_cluster *resident; /* a list */
  bool awaited_previous, polled, parked;
} gpu_state;

extern gpu_state gpu;

/* Where a byte of shared memory is under a swizzle of `width` bytes. A width of 16 is no swizzle. */
static inline int swizzled(int offset, int width) { return offset ^ (offset / 128 & (width / CHUNK - 1)) * CHUNK; }

/* ---- scheduler.c ---- */

/* Ends the launch with an error. */
_Noreturn void fault(const char *format, ...) KILN_PRINTF(1);

/* Stops this thread until wake() is called for `object`. */
void wait_on(const void *object, const char *waits_for);
void wake(gpu_block *block, const void *object);

/* Stops this thread until no other can run. */
void linger(void);

/* Has `finish` called once no thread can run. */
typedef struct gpu_transfer {
  void (*finish)(struct gpu_transfer transfer);
  gpu_block *block;
  int offset, bytes;
  mbarrier *barrier;
  gpu_block *signalled; /* whose barrier that is */
} gpu_transfer;
void postpone(gpu_transfer transfer);

/* ---- thread.c ---- */

/* Waits for all of the warp's lanes to make the same call, then has `act` called once with what each has brought. */
void warp_meet(const char *instruction, void *mine, void (*act)(void *const *brought));

/* Open a barrier if every thread that is left has arrived. */
void block_barrier_review(gpu_block *block);
void cluster_barrier_review(gpu_cluster *cluster);

/* ---- access.c ---- */

/* The offset of `bytes` at `pointer` in this block's shared memory. It faults unless they are there, and aligned. */
int shared_offset(const void *pointer, size_t bytes, int alignment, const char *what);

/* Each checks an access, and records it. `what` names it in a fault. */
void shared_read(const gpu_block *block, int offset, int bytes, const char *what);
void shared_write(gpu_block *block, int offset, int bytes, const char *what);
void async_read_begin(gpu_block *block, int offset, int bytes, const char *what);
void async_read_end(gpu_block *block, int offset, int bytes);
void global_access(const void *pointer, size_t bytes, int alignment, const char *what);

/* ---- barrier.c ---- */

/* Claims shared memory of `block` for a copy, whose data the caller then writes. No thread may touch it until the
 * copy has been counted by `barrier`, which is given as a pointer into the running block. */
char *async_write_begin(gpu_block *block, int offset, int bytes, mbarrier *barrier, const char *what);

/* The same, but the barrier is that of `signalled`. */
char *async_write_signalling(gpu_block *block, int offset, int bytes, gpu_block *signalled, mbarrier *barrier,
                             const char *what);

/* The barrier of `block` that is where `barrier` is in the running block; and an arrival at it, which needs no thread.
 */
mbarrier *barrier_in(gpu_block *block, const mbarrier *barrier);
void barrier_signal(gpu_block *block, mbarrier *barrier);

void barrier_describe(const mbarrier *barrier, FILE *out);

/* ---- cluster.c ---- */

/* It faults unless the running cluster has such a block, still alive. */
gpu_block *cluster_peer(int rank, const char *what);

/* ---- tensor_memory.c ---- */

void tensor_check_at_exit(const gpu_block *block);

/* ---- report.c ---- */

void report_position(const gpu_thread *thread, FILE *out);
void report_waiters(FILE *out);

#endif
