/* Compiled kernels on disk: a disposable cache, in which any fault is a miss. */
#ifndef KILN_DEVICE_BINARY_H
#define KILN_DEVICE_BINARY_H

#include "base/map.h"
#include "device/nvrtc.h"

/* `key` is the kiln_source_hash(). Each version of NVRTC has its own entry for a key. */
bool kiln_binary_read(const char *folder, kiln_hash key, kiln_nvrtc_info compiler, kiln_nvrtc_output *output);
kiln_status kiln_binary_write(const char *folder, kiln_hash key, kiln_nvrtc_info compiler,
                              const kiln_nvrtc_output *output);

/* Where there is no NVRTC: the entry of the latest one whose code the driver can load. */
bool kiln_binary_read_any(const char *folder, kiln_hash key, kiln_nvrtc_output *output);

#endif
