#include "base/random.h"

#include <math.h>

/* SplitMix64. */
uint64_t kiln_random_bits(kiln_random *random) {
  uint64_t bits = random->state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

kiln_random kiln_random_start(uint64_t seed, uint64_t stream) {
  kiln_random random = {seed};
  random.state = kiln_random_bits(&random) + stream;
  random.state = kiln_random_bits(&random);
  return random;
}

int64_t kiln_random_below(kiln_random *random, int64_t limit) {
  return (int64_t)(kiln_random_bits(random) % (uint64_t)limit);
}

double kiln_random_uniform(kiln_random *random) { return (double)(kiln_random_bits(random) >> 11) * 0x1p-53; }

/* Marsaglia's polar method. */
double kiln_random_normal(kiln_random *random) {
  for (;;) {
    double x = 2 * kiln_random_uniform(random) - 1;
    double y = 2 * kiln_random_uniform(random) - 1;
    double square = x * x + y * y;
    if (square > 0 && square < 1) return x * sqrt(-2 * log(square) / square);
  }
}
