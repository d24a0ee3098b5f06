/* A benchmark's results. Their stored form is kernels-bench's JSON with a version and some further keys. */
#ifndef KILN_MEASURE_RESULTS_H
#define KILN_MEASURE_RESULTS_H

#include "base/json.h"
#include "base/text.h"
#include "measure/statistics.h"

enum { KILN_RESULTS_VERSION = 1, KILN_MAX_RESULTS = 10000, KILN_MAX_PARAMS = 16 };

/* One contender at one point of the sweep. Strings and JSON belong to the document. */
typedef struct kiln_result {
  json_t *entry, *params;
  const char *kernel;
  int point;
  kiln_series times;    /* in milliseconds; none if it failed */
  kiln_distribution ms; /* of those */
  bool noisy;
  const char *error;                  /* why it has no times */
  bool wrong;                         /* it failed validation */
  bool fastest;                       /* of several sound ones at its point */
  const struct kiln_result *baseline; /* the first sound one at its point; NULL for that one, and for an unsound one */
  kiln_contrast contrast;             /* with the baseline */
} kiln_result;

typedef struct {
  json_t *document;
  const char *name, *device; /* the device is NULL if the document does not say */
  bool on_cpu, cold;
  double bias_ms;      /* by how much two kernels that are alike may differ in every sample */
  json_t *comparisons; /* validation's, or NULL */
  kiln_result *rows;   /* by point, in the order that they first appear */
  int count, point_count;
} kiln_results;

/* Both check the document and work out all that follows from its samples, which they also write into it. `origin` names
 * it in messages. Free the results even if they fail. */
KILN_PRIVATE kiln_status kiln_results_parse(const char *text, size_t size, const char *origin, kiln_results *results);
kiln_status kiln_results_read(const char *path, kiln_results *results);
KILN_PRIVATE void kiln_results_free(kiln_results *results);

static inline bool kiln_result_sound(const kiln_result *row) { return !row->error && !row->wrong; }

/* The row after the last one of `first`'s point. */
const kiln_result *kiln_results_next_point(const kiln_results *results, const kiln_result *first);

/* A number in the row's entry or in its metrics; NaN if there is none. */
double kiln_result_number(const kiln_result *row, const char *key);

/* "faster", "slower" or "no difference"; NULL if it has no baseline. */
const char *kiln_result_verdict(const kiln_result *row);

#endif
