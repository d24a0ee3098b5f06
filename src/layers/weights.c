#include "layers/weights.h"

#include "base/integer.h"
#include "base/system.h"

#include <math.h>
#include <stdlib.h>

/* A task copies a band of rows column by column, so that transposing uses whole cache lines on both sides. */
enum { BAND_ROWS = 16, OPERATIONS_PER_ELEMENT = 16 };

typedef struct {
  const kiln_entry *entry;
  kiln_tensor from, to; /* matrices of one shape on the CPU; `to` is dense */
  bool may_overflow;
} band_copy;

static kiln_status copy_band(void *data, int64_t band) {
  const band_copy *copy = data;
  const kiln_tensor *from = &copy->from, *to = &copy->to;
  int64_t end = kiln_min((band + 1) * BAND_ROWS, to->shape[0]), columns = to->shape[1];
  for (int64_t column = 0; column < columns; column++) {
    for (int64_t row = band * BAND_ROWS; row < end; row++) {
      int64_t source = row * from->strides[0] + column * from->strides[1], target = row * columns + column;
      if (from->dtype == KILN_FLOAT32 && to->dtype == KILN_FLOAT32) {
        ((float *)to->data)[target] = ((const float *)from->data)[source];
        continue;
      }
      double value = kiln_load(from->data, from->dtype, source);
      kiln_store(to->data, to->dtype, target, value);
      if (!copy->may_overflow && isfinite(value) && isinf(kiln_load(to->data, to->dtype, target)))
        return KILN_FAIL(KILN_UNSUPPORTED,
                         "%s: %s holds %g, which overflows %s; give a tolerance, or the precision ieee",
                         copy->entry->origin, copy->entry->name, value, kiln_dtype_name(to->dtype));
    }
  }
  return KILN_OK;
}

static kiln_tensor as_matrix(kiln_tensor tensor) {
  return tensor.rank == 1 ? kiln_tensor_insert_axis(tensor, 1, 1) : tensor;
}

static kiln_tensor oriented(kiln_tensor tensor, bool transposed) {
  return transposed && tensor.rank == 2 ? kiln_tensor_transpose(tensor, 0, 1) : tensor;
}

/* Fills a dense tensor on the CPU. */
static kiln_status gather(const kiln_weight_source *source, void *stream, const kiln_tensor *to) {
  int64_t rows = to->shape[0] / source->count;
  for (int i = 0; i < source->count; i++) {
    kiln_fetched fetched;
    KILN_TRY(kiln_entry_fetch(source->parts[i], stream, &fetched));
    band_copy copy = {source->parts[i], as_matrix(oriented(fetched.tensor, source->transposed)),
                      as_matrix(kiln_tensor_slice(*to, 0, i * rows, rows)), source->may_overflow};
    int threads = kiln_threads_for(OPERATIONS_PER_ELEMENT * (double)kiln_tensor_elements(&copy.to));
    kiln_status status = kiln_parallel_for(kiln_ceil_div(rows, BAND_ROWS), threads, copy_band, &copy);
    free(fetched.memory);
    KILN_TRY(status);
  }
  return KILN_OK;
}

kiln_status kiln_weight_prepare(const kiln_weight_source *source, kiln_dtype dtype, int32_t device, void *stream,
                                kiln_tensor *weight) {
  kiln_tensor whole = oriented(source->parts[0]->tensor, source->transposed);
  whole.shape[0] *= source->count;
  *weight = kiln_tensor_view(NULL, dtype, device, whole.rank, whole.shape);
  uint64_t bytes = kiln_tensor_bytes(weight);
  KILN_TRY(kiln_allocate(device, bytes, &weight->data));
  if (device == KILN_CPU) return gather(source, stream, weight);

  kiln_tensor staged = kiln_tensor_view(malloc(bytes), dtype, KILN_CPU, whole.rank, whole.shape);
  kiln_status status = staged.data ? gather(source, stream, &staged) : KILN_NO_MEMORY();
  if (status == KILN_OK) status = kiln_copy(weight->data, device, staged.data, KILN_CPU, bytes, stream);
  if (status == KILN_OK && source->digest)
    *source->digest =
        kiln_hash_bytes((kiln_hash[]){*source->digest, kiln_hash_bytes(staged.data, bytes)}, 2 * sizeof(kiln_hash));
  free(staged.data);
  return status;
}
