/* Gives Kiln's readers whatever a fuzzer makes up. docs/building.md says how to run one.
 *
 * An input is a JSON object. Each key names a reader, and its value is what that one reads: see readers.c. Under
 * "damage" is a list of [offset, byte] to write over a file of bytes or lines; a byte above 255 cuts it there. */
#ifndef KILN_TESTS_FUZZ_READERS_H
#define KILN_TESTS_FUZZ_READERS_H

#include "base/json.h"

/* Gives the first refusal, or KILN_DEVICE_ERROR if a reader needs a GPU. It aborts if a reader breaks a promise, and
 * leaves the rest to the sanitizers. */
kiln_status read_input(json_t *input);

#endif
