/* The wording that the table and the page share. Each function adds plain text. */
#ifndef KILN_MEASURE_PHRASES_H
#define KILN_MEASURE_PHRASES_H

#include "measure/results.h"

/* Adds a user's text with its control characters spelt out, so that it stays on its line and moves no cursor. */
void kiln_phrase_name(kiln_text *text, const char *name);

void kiln_phrase_time(kiln_text *text, double milliseconds);
void kiln_phrase_params(kiln_text *text, json_t *params);               /* "M=512, N=64" */
void kiln_phrase_contrast(kiln_text *text, kiln_contrast contrast);     /* "+3.1% (+2.8% to +3.3%)" */
void kiln_phrase_setting(kiln_text *text, const kiln_results *results); /* the device, and the cache's state */
void kiln_phrase_comparison(kiln_text *text, const json_t *comparison); /* one of validation's */
void kiln_phrase_verdict(kiln_text *text, const kiln_result *row);      /* or why there is none */
void kiln_phrase_throughput(kiln_text *text, const kiln_result *row);
void kiln_phrase_costs(kiln_text *text, const kiln_result *row); /* the host's time, memory, and the like */
void kiln_phrase_warnings(kiln_text *text, const kiln_result *row);

#endif
