/* Descriptors for the tensor memory accelerator (TMA). */
#ifndef KILN_DEVICE_TENSOR_MAP_H
#define KILN_DEVICE_TENSOR_MAP_H

#include "base/tensor.h"
#include "ptx/types.cuh"

/* Along any dimension: coordinates are ints, and a tile may reach past the end. */
enum { KILN_MAX_MAPPED_SIZE = INT32_MAX - 4096 };

/* The piece of a tensor that one copy moves: `rows` along its last dimension but one, and `columns` along its last.
 * In shared memory it is swizzled by its width, which is 32, 64 or 128 bytes. */
typedef struct {
  int rows, columns;
  bool tf32; /* a load rounds float32 to TF32, which wgmma would truncate */
} kiln_box;

/* Whether TMA can address this tensor along its last dimension. */
bool kiln_tensor_mappable(const kiln_tensor *tensor);

/* Whether it can also store to it. It writes 16 bytes at a time, and would run over the end of any other row. */
bool kiln_tensor_storable(const kiln_tensor *tensor);

/* What a kernel multiplies its coordinate along `axis` by: 0 where the tensor is broadcast, and otherwise 1. */
int kiln_tensor_map_step(const kiln_tensor *tensor, int axis);

/* For a float or float8 tensor. Kernels give coordinates last dimension first. */
kiln_status kiln_tensor_map_encode(tensor_map *map, const kiln_tensor *tensor, kiln_box box);

#endif
