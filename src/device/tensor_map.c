#include "device/tensor_map.h"

#include "device/driver.h"

enum { MAX_RANK = 5 };

/* A dimension with a stride of 0 is one slice, seen many times. */
static bool repeats(const kiln_tensor *tensor, int axis) { return tensor->shape[axis] == 1 || !tensor->strides[axis]; }

bool kiln_tensor_mappable(const kiln_tensor *tensor) {
  int last = tensor->rank - 1;
  if (tensor->rank < 2 || tensor->rank > MAX_RANK || !kiln_tensor_vectorizable(tensor, last)) return false;
  if (tensor->shape[last - 1] > 1 && tensor->strides[last - 1] == 0) return false;
  for (int axis = 0; axis <= last; axis++) {
    if (tensor->shape[axis] < 1 || tensor->shape[axis] > KILN_MAX_MAPPED_SIZE) return false;
    int64_t stride = tensor->strides[axis];
    if (!repeats(tensor, axis) && (stride < 0 || stride >= (1LL << 40) / kiln_dtype_size(tensor->dtype))) return false;
  }
  return true;
}

bool kiln_tensor_storable(const kiln_tensor *tensor) {
  return kiln_tensor_mappable(tensor) && tensor->shape[tensor->rank - 1] * kiln_dtype_size(tensor->dtype) % 16 == 0;
}

int kiln_tensor_map_step(const kiln_tensor *tensor, int axis) { return !repeats(tensor, axis); }

static int map_dtype(int dtype, bool tf32) {
  switch (dtype) {
  case KILN_FLOAT32: return tf32 ? CU_MAP_TFLOAT32 : CU_MAP_FLOAT32;
  case KILN_FLOAT16: return CU_MAP_FLOAT16;
  case KILN_BFLOAT16: return CU_MAP_BFLOAT16;
  default: return CU_MAP_UINT8;
  }
}

kiln_status kiln_tensor_map_encode(tensor_map *map, const kiln_tensor *tensor, kiln_box box) {
  int size = kiln_dtype_size(tensor->dtype), width = box.columns * size;
  uint64_t shape[MAX_RANK], strides[MAX_RANK];
  const uint32_t extents[MAX_RANK] = {(uint32_t)box.columns, (uint32_t)box.rows, 1, 1, 1};
  const uint32_t element_strides[MAX_RANK] = {1, 1, 1, 1, 1};
  for (int i = 0, axis = tensor->rank - 1; axis >= 0; i++, axis--) {
    shape[i] = repeats(tensor, axis) ? 1 : (uint64_t)tensor->shape[axis];
    strides[i] = repeats(tensor, axis) ? 16 : (uint64_t)(tensor->strides[axis] * size);
  }
  int dtype = map_dtype(tensor->dtype, box.tf32);
  int swizzle = width == 128 ? CU_SWIZZLE_128 : width == 64 ? CU_SWIZZLE_64 : CU_SWIZZLE_32;
  KILN_TRY(KILN_CUDA(cuTensorMapEncodeTiled, map, dtype, (unsigned)tensor->rank, tensor->data, shape, strides + 1,
                     extents, element_strides, 0, swizzle, CU_PROMOTE_128, 0));

  /* Up to CUDA 13.1, the driver can set this bit for a tensor of under 128 KiB, where it must be clear. */
  uintptr_t first, end;
  kiln_tensor_span(tensor, &first, &end);
  if (kiln_driver.version <= 13010 && end - first < (128 << 10)) map->opaque[1] &= ~(1ULL << 21);
  return KILN_OK;
}
