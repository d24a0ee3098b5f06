/* Showing results. Names stay text in every format. */
#ifndef KILN_MEASURE_REPORT_H
#define KILN_MEASURE_REPORT_H

#include "measure/results.h"

typedef enum { KILN_TABLE, KILN_COLORED_TABLE, KILN_JSON, KILN_CSV, KILN_HTML } kiln_report_format;

/* The caller frees text->data, even on failure. */
KILN_PRIVATE kiln_status kiln_report(const kiln_results *results, kiln_report_format format, kiln_text *text);

/* Writes CSV or HTML to a path that ends so, and JSON to any other. */
KILN_PRIVATE kiln_status kiln_report_save(const kiln_results *results, const char *path);

/* The formats that have a file of their own. */
void kiln_report_table(const kiln_results *results, bool colored, kiln_text *text);
void kiln_report_html(const kiln_results *results, kiln_text *text);

#endif
