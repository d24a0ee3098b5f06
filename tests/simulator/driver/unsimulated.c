/* A function that joins the driver table fails by name until another file here defines it. */
#include "driver/driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DEFINE(name, suffix, parameters)                              \
  __attribute__((weak)) cu_result name##suffix parameters {           \
    return refuse(CU_ERROR_NOT_SUPPORTED, #name " is not simulated"); \
  }

KILN_DRIVER_FUNCTIONS(DEFINE) /* NOLINT(misc-unused-parameters) */
