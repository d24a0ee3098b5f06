#include "measure/excerpt.h"

#include "base/integer.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Gives the box as much as `room` allows of each axis in turn, from the shortest stride up. */
static int64_t choose_extent(kiln_excerpt *excerpt, const kiln_tensor *tensor, int64_t room) {
  int64_t elements = 1;
  for (int done = 0; done < tensor->rank; done++) {
    int next = -1;
    for (int axis = 0; axis < tensor->rank; axis++)
      if (!excerpt->extent[axis] && (next < 0 || llabs(tensor->strides[axis]) < llabs(tensor->strides[next])))
        next = axis;
    excerpt->extent[next] = kiln_max(1, kiln_min(tensor->shape[next], room / elements));
    elements *= excerpt->extent[next];
  }
  return elements;
}

void kiln_excerpt_choose(kiln_excerpt *excerpt, const kiln_tensor *tensor, int64_t limit) {
  int64_t elements = kiln_tensor_elements(tensor);
  *excerpt = (kiln_excerpt){.rank = tensor->rank};
  if (elements == 0) return;
  excerpt->piece_count = elements <= limit ? 1 : KILN_EXCERPT_PIECES;
  excerpt->count = choose_extent(excerpt, tensor, limit / excerpt->piece_count) * excerpt->piece_count;

  kiln_random random = kiln_random_start(0, 0);
  for (int piece = 1; piece < excerpt->piece_count; piece++)
    for (int axis = 0; axis < tensor->rank; axis++) {
      int64_t last = tensor->shape[axis] - excerpt->extent[axis];
      excerpt->origin[piece][axis] = piece == excerpt->piece_count - 1 ? last : kiln_random_below(&random, last + 1);
    }
}

static void gather(const kiln_tensor *tensor, const void *data, double *values) {
  int outer_rank = tensor->rank ? tensor->rank - 1 : 0;
  int64_t length = tensor->rank ? tensor->shape[outer_rank] : 1, rows = kiln_tensor_elements(tensor) / length;
  for (int64_t row = 0; row < rows; row++) {
    int64_t start = kiln_tensor_offset(tensor, outer_rank, row);
    for (int64_t i = 0; i < length; i++)
      *values++ = kiln_load(data, tensor->dtype, start + i * tensor->strides[outer_rank]);
  }
}

static kiln_status read_piece(const kiln_tensor *piece, double *values) {
  if (piece->device == KILN_CPU) {
    gather(piece, piece->data, values);
    return KILN_OK;
  }
  uintptr_t first = 0, end = 0;
  kiln_tensor_span(piece, &first, &end);
  size_t before = (uintptr_t)piece->data - first;
  char *copy = malloc(end - first);
  if (!copy) return KILN_NO_MEMORY();
  kiln_status status = kiln_copy(copy, KILN_CPU, (char *)piece->data - before, piece->device, end - first, NULL);
  if (status == KILN_OK) gather(piece, copy + before, values);
  free(copy);
  return status;
}

kiln_status kiln_excerpt_read(const kiln_excerpt *excerpt, const kiln_tensor *tensor, double **values) {
  *values = malloc(kiln_max(excerpt->count, 1) * sizeof **values);
  if (!*values) return KILN_NO_MEMORY();
  for (int i = 0; i < excerpt->piece_count; i++) {
    kiln_tensor piece = *tensor;
    for (int axis = 0; axis < excerpt->rank; axis++)
      piece = kiln_tensor_slice(piece, axis, excerpt->origin[i][axis], excerpt->extent[axis]);
    KILN_TRY(read_piece(&piece, *values + excerpt->count / excerpt->piece_count * i));
  }
  return KILN_OK;
}

kiln_shape_text kiln_excerpt_position(const kiln_excerpt *excerpt, int64_t index) {
  int64_t stride = excerpt->count / excerpt->piece_count;
  const int64_t *origin = excerpt->origin[index / stride];
  kiln_shape_text position = {"["};
  size_t length = 1;
  for (int axis = 0; axis < excerpt->rank; axis++) {
    index %= stride;
    stride /= excerpt->extent[axis];
    length += snprintf(position.text + length, sizeof position.text - length, "%s%" PRId64, axis ? ", " : "",
                       origin[axis] + index / stride);
  }
  position.text[length] = ']';
  return position;
}
