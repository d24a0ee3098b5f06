/* The arithmetic that the matrix instructions share. Each takes two chunks of K at a time. */
#ifndef SIMULATOR_PRODUCT_H
#define SIMULATOR_PRODUCT_H

#include "machine/machine.h"

enum { SLAB_ROWS = 16, MAX_DEPTH = 2 * CHUNK, MAX_N = 256 };

/* The values of one row of a, or of one column of b. */
typedef float operand_line[MAX_DEPTH];

int per_chunk(int dtype);

/* A chunk's worth of values, as a matrix instruction sees them. */
void decode_chunk(int dtype, const void *chunk, float *values);

/* The same for the chunk that is four of a lane's registers, which go to their places in 16 lines. Words 1 and 2 are
 * those of the later 8 lines and of the later half of K for a, and the other way round for b. */
void decode_registers(int dtype, const u32 *words, int lane, bool is_a, operand_line *lines);

/* Adds 16 rows by `n` columns to the sums of each lane. */
void multiply_slab(float *const *sums, int n, int depth, operand_line *a, operand_line *b);

/* Gives the lines of an operand in shared memory, which counts as being read until it is released. */
void operand_read(gpu_block *block, gpu_operand operand, operand_line *values, const char *what);
void operand_release(gpu_block *block, gpu_operand operand);

#endif
