/* A block's tensor memory, and who is at work in each of its columns. Times only tell what came first. */
#ifndef SIMULATOR_TENSOR_MEMORY_H
#define SIMULATOR_TENSOR_MEMORY_H

#include "machine/machine.h"

enum { MEMORY_LANES = 128, MEMORY_COLUMNS = 512, MAX_LOADS = 64 };

typedef struct {
  int writers;           /* products that no commit has finished */
  u32 loading, unfenced; /* a bit for each warp that has not waited for a load, and not fenced since the wait */
  u64 written, read;     /* when the last product finished, and when the last reader fenced */
} tensor_column;

/* A product that has not finished. */
typedef struct {
  const gpu_thread *issuer;
  int number, column, n;
  u32 descriptor;
  gpu_operand a, b;
} tensor_product;

struct gpu_tensor_memory {
  int blocks, warp; /* the cta_group, and who allocated */
  int first, count; /* the columns; none once they are freed */
  int commits;      /* that have yet to arrive here */
  int products_issued, product_count;
  tensor_product products[MAX_PRODUCTS];
  u32 unfenced_lanes[MAX_THREADS / WARP];
  tensor_column columns[MEMORY_COLUMNS];
  float cells[MEMORY_COLUMNS][MEMORY_LANES];
};

u64 tensor_clock(void);

/* The running block's, for an instruction of this cta_group. */
gpu_tensor_memory *own_tensor_memory(int blocks, const char *what);

/* Either half of the running pair; or the running block, if it works alone. */
gpu_block *group_member(int blocks, int half, const char *what);

/* It faults unless these columns are allocated, and every load of them has been handed over to the running thread. */
void tensor_claim(const gpu_block *block, int column, int count, const char *what);

#endif
