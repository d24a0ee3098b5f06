/* Content hashes, and a table keyed by them. */
#ifndef KILN_BASE_MAP_H
#define KILN_BASE_MAP_H

#include "base/status.h"

#include <stdbool.h>

/* 128 bits, so that equal hashes stand for equal content. */
typedef struct {
  uint64_t low, high;
} kiln_hash;

kiln_hash kiln_hash_bytes(const void *data, size_t size);

static inline bool kiln_hash_equal(kiln_hash a, kiln_hash b) { return a.low == b.low && a.high == b.high; }

typedef struct {
  kiln_hash key;
  void *value; /* NULL in a free slot */
} kiln_map_slot;

/* Start it zeroed, and free `slots`. It takes no lock. */
typedef struct {
  kiln_map_slot *slots;
  size_t count, capacity;
} kiln_map;

KILN_PRIVATE void *kiln_map_get(const kiln_map *map, kiln_hash key);
KILN_PRIVATE kiln_status kiln_map_put(kiln_map *map, kiln_hash key, void *value);

#endif
