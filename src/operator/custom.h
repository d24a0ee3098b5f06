/* Families that users define. */
#ifndef KILN_OPERATOR_CUSTOM_H
#define KILN_OPERATOR_CUSTOM_H

#include "operator/family.h"

/* `given` has been read by kiln_header_read(), and is for `operation`. */
kiln_status kiln_custom_create(const kiln_family_definition *given, const kiln_operation *operation,
                               const kiln_family **family);
void kiln_custom_destroy(const kiln_family *family);

#endif
