#include "base/map.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

kiln_hash kiln_hash_bytes(const void *data, size_t size) {
  XXH128_hash_t hash = XXH3_128bits(data, size);
  return (kiln_hash){hash.low64, hash.high64};
}

/* The slot that holds `key`, or the free one where it belongs. */
static kiln_map_slot *find(const kiln_map *map, kiln_hash key) {
  size_t at = key.low & (map->capacity - 1);
  while (map->slots[at].value && !kiln_hash_equal(map->slots[at].key, key)) at = (at + 1) & (map->capacity - 1);
  return &map->slots[at];
}

void *kiln_map_get(const kiln_map *map, kiln_hash key) { return map->capacity ? find(map, key)->value : NULL; }

static kiln_status grow(kiln_map *map) {
  kiln_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 64};
  larger.slots = calloc(larger.capacity, sizeof *larger.slots);
  if (!larger.slots) return KILN_NO_MEMORY();
  for (size_t at = 0; at < map->capacity; at++) {
    if (map->slots[at].value) *find(&larger, map->slots[at].key) = map->slots[at];
  }
  free(map->slots);
  *map = larger;
  return KILN_OK;
}

kiln_status kiln_map_put(kiln_map *map, kiln_hash key, void *value) {
  if (2 * map->count >= map->capacity) KILN_TRY(grow(map));
  kiln_map_slot *slot = find(map, key);
  map->count += !slot->value;
  *slot = (kiln_map_slot){key, value};
  return KILN_OK;
}
