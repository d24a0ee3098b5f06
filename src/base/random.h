/* Seeded pseudo-random numbers, the same on every machine. */
#ifndef KILN_BASE_RANDOM_H
#define KILN_BASE_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t state;
} kiln_random;

/* Generators of one seed and different `stream`s are unrelated. */
kiln_random kiln_random_start(uint64_t seed, uint64_t stream);

uint64_t kiln_random_bits(kiln_random *random);
int64_t kiln_random_below(kiln_random *random, int64_t limit); /* in [0, limit) */
double kiln_random_uniform(kiln_random *random);               /* in [0, 1) */
double kiln_random_normal(kiln_random *random);

static inline bool kiln_random_chance(kiln_random *random, double probability) {
  return kiln_random_uniform(random) < probability;
}

#endif
