/* What `kiln check` has found of each family: the makings of its report, and of the verdicts on untried families. */
#ifndef KILN_CLI_FINDINGS_H
#define KILN_CLI_FINDINGS_H

#include "check/suite.h"

/* Starts a report on a device. NULL when memory runs out; the caller passes it to json_decref(). */
json_t *cli_findings_start(int device, uint64_t seed);

/* Counts the cases that a suite is about to run. */
void cli_findings_expect(json_t *findings, const kiln_suite *suite);

/* A case that is running is noted as "unfinished_after", which the caller removes when the suite has ended. */
void cli_findings_add(json_t *findings, const kiln_family *family, kiln_outcome outcome, const char *subject,
                      const char *reason);

/* Stores a verdict on each untried family whose operators were all eligible, unless another's fault cut it short. */
void cli_findings_store_verdicts(const json_t *findings, const kiln_suite *suite);

#endif
