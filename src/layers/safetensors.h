/* The safetensors format: a 64-bit length, a JSON header of that length, and then the tensors' bytes. */
#ifndef KILN_LAYERS_SAFETENSORS_H
#define KILN_LAYERS_SAFETENSORS_H

#include "base/file.h"
#include "base/json.h"
#include "base/tensor.h"

/* Room for tens of thousands of tensors, in a header or in an index of shards. */
enum { KILN_MAX_HEADER_BYTES = 8 << 20 };

/* A named tensor, in a file or in memory. */
typedef struct {
  const char *name;
  const char *origin;     /* what a message calls its place */
  const char *dtype_name; /* files hold dtypes that Kiln has not, for which the tensor's is KILN_NO_DTYPE */
  kiln_tensor tensor;
  const kiln_file *file; /* NULL for a tensor in memory */
  uint64_t offset, bytes;
  bool used; /* for its reader to mark */
} kiln_entry;

/* Its entries point into it, so it must not be moved. */
typedef struct {
  kiln_file file;
  json_t *header;
  kiln_entry *entries;
  int64_t count;
} kiln_safetensors;

/* Reads and checks the header. Start `opened` zeroed, and close it whether or not this succeeds. */
kiln_status kiln_safetensors_open(const char *path, kiln_safetensors *opened);
void kiln_safetensors_close(kiln_safetensors *opened);

/* Writes dense tensors that are on the CPU. */
kiln_status kiln_safetensors_write(const char *path, const char *const *names, const kiln_tensor *tensors, int count);

#endif
