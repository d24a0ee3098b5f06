/* Encoding tensor maps, under the driver's rules. */
#include "driver/driver.h"

#include <string.h>

STATIC_ASSERT(sizeof(map_fields) <= sizeof(tensor_map), "the fields must fit in a map");

#define ILLEGAL(...) refuse(CU_ERROR_INVALID_VALUE, "illegal tensor map: " __VA_ARGS__)

cu_result cuTensorMapEncodeTiled(void *map, int dtype, unsigned rank, void *address, const uint64_t *shape,
                                 const uint64_t *strides, const uint32_t *box, const uint32_t *element_strides,
                                 int interleave, int swizzle, int promotion, int fill) {
  static const int element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4};
  if (pose()->arch < 90) return refuse(CU_ERROR_NOT_SUPPORTED, "tensor maps need sm_90");
  if ((uintptr_t)map % 64) return ILLEGAL("the map is not aligned to 64 bytes");
  if (dtype < 0 || dtype >= KILN_COUNT(element_bytes)) return ILLEGAL("dtype %d", dtype);
  if (rank < 1 || rank > MAP_MAX_RANK) return ILLEGAL("rank %u is not from 1 to 5", rank);
  if (!address || (uintptr_t)address % 16) return ILLEGAL("the address %p is not a multiple of 16", address);
  if (swizzle < CU_SWIZZLE_NONE || swizzle > CU_SWIZZLE_128) return ILLEGAL("swizzle %d", swizzle);
  if (promotion < 0 || promotion > CU_PROMOTE_256) return ILLEGAL("promotion %d", promotion);
  if (interleave || fill) return refuse(CU_ERROR_NOT_SUPPORTED, "interleaving and NaN fill are not simulated");

  map_fields fields = {.data = address,
                       .mark = MAP_MARK,
                       .rank = (int)rank,
                       .element_bytes = element_bytes[dtype],
                       .swizzle_bytes = 16 << swizzle,
                       .tf32 = dtype == CU_MAP_TFLOAT32};
  u64 box_bytes = fields.element_bytes;
  for (unsigned axis = 0; axis < rank; axis++) {
    fields.shape[axis] = shape[axis];
    fields.box[axis] = (int)box[axis];
    box_bytes *= box[axis];
    if (shape[axis] < 1 || shape[axis] > 1ULL << 32) return ILLEGAL("dimension %u is %llu", axis, fields.shape[axis]);
    if (box[axis] < 1 || box[axis] > 256) return ILLEGAL("box dimension %u is %u, not from 1 to 256", axis, box[axis]);
    if (element_strides[axis] != 1) return refuse(CU_ERROR_NOT_SUPPORTED, "element strides are not simulated");
  }
  for (unsigned axis = 0; axis + 1 < rank; axis++) {
    fields.strides[axis] = strides[axis];
    if (strides[axis] % 16 || strides[axis] >= 1ULL << 40)
      return ILLEGAL("a stride of %llu bytes is not a multiple of 16 below 2^40", fields.strides[axis]);
  }
  int width = fields.box[0] * fields.element_bytes;
  if (width % 16) return ILLEGAL("the box's width, %d bytes, is not a multiple of 16", width);
  if (box_bytes > MAX_SHARED_BYTES) return ILLEGAL("the box has %llu bytes", box_bytes);
  if (swizzle && width > fields.swizzle_bytes)
    return ILLEGAL("the box is %d bytes wide, but its swizzle %d", width, fields.swizzle_bytes);
  if (swizzle && width < fields.swizzle_bytes)
    return refuse(CU_ERROR_NOT_SUPPORTED, "a box narrower than its swizzle is not simulated");
  memset(map, 0, sizeof(tensor_map));
  memcpy(map, &fields, sizeof fields);
  return 0;
}
