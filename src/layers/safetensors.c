#include "layers/safetensors.h"

#include "base/integer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian, and is read in place");

typedef struct {
  const char *name;
  int size;
  kiln_dtype dtype;
} stored_dtype;

static const stored_dtype stored_dtypes[] = {
    {"F32", 4, KILN_FLOAT32},  {"F16", 2, KILN_FLOAT16},         {"BF16", 2, KILN_BFLOAT16},
    {"I32", 4, KILN_INT32},    {"I64", 8, KILN_INT64},           {"BOOL", 1, KILN_BOOL},
    {"F64", 8, KILN_NO_DTYPE}, {"F8_E4M3", 1, KILN_FLOAT8_E4M3}, {"F8_E5M2", 1, KILN_FLOAT8_E5M2},
    {"I8", 1, KILN_NO_DTYPE},  {"I16", 2, KILN_NO_DTYPE},        {"U8", 1, KILN_NO_DTYPE},
    {"U16", 2, KILN_NO_DTYPE}, {"U32", 4, KILN_NO_DTYPE},        {"U64", 8, KILN_NO_DTYPE},
};

/* ---- Reading ---- */

/* Gives the length of an array of at most `limit` integers, none of them negative; else -1. */
static int read_sizes(const json_t *array, int limit, int64_t *sizes) {
  if (!json_is_array(array) || json_array_size(array) > (size_t)limit) return -1;
  int count = (int)json_array_size(array);
  for (int i = 0; i < count; i++) {
    const json_t *item = json_array_get(array, (size_t)i);
    sizes[i] = json_integer_value(item);
    if (!json_is_integer(item) || sizes[i] < 0) return -1;
  }
  return count;
}

/* Counts an empty dimension as 1, so that the strides cannot overflow either. */
static bool too_large(const int64_t *shape, int rank, int64_t element_size) {
  int64_t bytes = element_size;
  for (int i = 0; i < rank; i++)
    if (__builtin_mul_overflow(bytes, kiln_max(shape[i], 1), &bytes)) return true;
  return false;
}

static kiln_status read_entry(const json_t *record, uint64_t data_start, kiln_entry *entry) {
  const json_t *dtype = json_object_get(record, "dtype");
  const stored_dtype *stored = NULL;
  for (int i = 0; i < KILN_COUNT(stored_dtypes); i++)
    if (json_is_string(dtype) && strcmp(json_string_value(dtype), stored_dtypes[i].name) == 0)
      stored = &stored_dtypes[i];
  if (!stored) return KILN_FAIL(KILN_INVALID, "its dtype is %s, which is unknown", kiln_json_text_of(dtype).text);

  int64_t shape[KILN_MAX_RANK], range[2];
  const json_t *sizes = json_object_get(record, "shape"), *offsets = json_object_get(record, "data_offsets");
  int rank = read_sizes(sizes, KILN_MAX_RANK, shape);
  if (rank < 0)
    return KILN_FAIL(KILN_INVALID, "its shape is %s, but must be a list of at most %d sizes",
                     kiln_json_text_of(sizes).text, KILN_MAX_RANK);
  if (too_large(shape, rank, stored->size))
    return KILN_FAIL(KILN_INVALID, "its shape %s is too large", kiln_json_text_of(sizes).text);
  if (read_sizes(offsets, 2, range) != 2 || range[0] > range[1])
    return KILN_FAIL(KILN_INVALID, "its data_offsets are %s, but must be a start and an end",
                     kiln_json_text_of(offsets).text);

  entry->dtype_name = stored->name;
  entry->tensor = kiln_tensor_view(NULL, stored->dtype, KILN_CPU, rank, shape);
  entry->offset = data_start + (uint64_t)range[0];
  entry->bytes = (uint64_t)stored->size;
  for (int i = 0; i < rank; i++) entry->bytes *= (uint64_t)shape[i];
  if (entry->bytes != (uint64_t)(range[1] - range[0]))
    return KILN_FAIL(KILN_INVALID, "its shape %s in %s takes %" PRIu64 " bytes, but its data_offsets span %" PRId64,
                     kiln_json_text_of(sizes).text, stored->name, entry->bytes, range[1] - range[0]);
  if (entry->offset + entry->bytes > entry->file->size)
    return KILN_FAIL(KILN_INVALID, "it ends at byte %" PRIu64 ", but the file is cut short at %" PRIu64,
                     entry->offset + entry->bytes, entry->file->size);
  return KILN_OK;
}

static int by_position(const void *left, const void *right) {
  const kiln_entry *a = left, *b = right;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static kiln_status check_overlaps(kiln_safetensors *opened) {
  qsort(opened->entries, (size_t)opened->count, sizeof(kiln_entry), by_position);
  for (int64_t i = 1; i < opened->count; i++) {
    const kiln_entry *first = &opened->entries[i - 1], *second = first + 1;
    if (first->offset + first->bytes > second->offset)
      return KILN_FAIL(KILN_INVALID, "%s: the data_offsets of %s and %s overlap", first->origin, first->name,
                       second->name);
  }
  return KILN_OK;
}

static kiln_status read_header(const kiln_file *file, json_t **header, uint64_t *data_start) {
  uint64_t length = 0;
  if (file->size < sizeof length)
    return KILN_FAIL(KILN_INVALID, "%s: is cut short at %" PRIu64 " bytes, before its header", file->path, file->size);
  KILN_TRY(kiln_file_read_at(file, 0, &length, sizeof length));
  if (length == 0 || length > KILN_MAX_HEADER_BYTES)
    return KILN_FAIL(KILN_INVALID,
                     "%s: its header's length is %" PRIu64 " bytes, but must be 1 to %d; is it a safetensors file?",
                     file->path, length, KILN_MAX_HEADER_BYTES);
  *data_start = sizeof length + length;
  if (*data_start > file->size)
    return KILN_FAIL(KILN_INVALID, "%s: its header ends at byte %" PRIu64 ", but the file is cut short at %" PRIu64,
                     file->path, *data_start, file->size);

  char *text = malloc(length);
  if (!text) return KILN_NO_MEMORY();
  kiln_status status = kiln_file_read_at(file, sizeof length, text, length);
  if (status == KILN_OK) status = kiln_json_parse(text, length, file->path, header);
  free(text);
  return status;
}

kiln_status kiln_safetensors_open(const char *path, kiln_safetensors *opened) {
  uint64_t data_start = 0;
  KILN_TRY(kiln_file_open(path, &opened->file));
  KILN_TRY(read_header(&opened->file, &opened->header, &data_start));
  json_object_del(opened->header, "__metadata__");
  opened->entries = calloc(json_object_size(opened->header) + 1, sizeof(kiln_entry));
  if (!opened->entries) return KILN_NO_MEMORY();

  const char *name = NULL;
  const json_t *record = NULL;
  json_object_foreach(opened->header, name, record) {
    kiln_entry *entry = &opened->entries[opened->count++];
    *entry = (kiln_entry){.name = name, .origin = opened->file.path, .file = &opened->file};
    if (read_entry(record, data_start, entry) != KILN_OK)
      return KILN_FAIL(KILN_INVALID, "%s: %s: %s", path, name, kiln_last_error());
  }
  return check_overlaps(opened);
}

void kiln_safetensors_close(kiln_safetensors *opened) {
  kiln_file_close(&opened->file);
  json_decref(opened->header);
  free(opened->entries);
}

/* ---- Writing ---- */

static json_t *describe(const kiln_tensor *tensor, uint64_t offset) {
  const stored_dtype *stored = stored_dtypes;
  while ((int32_t)stored->dtype != tensor->dtype) stored++;
  json_t *shape = json_array();
  for (int i = 0; i < tensor->rank; i++) json_array_append_new(shape, json_integer(tensor->shape[i]));
  if (json_array_size(shape) != (size_t)tensor->rank) {
    json_decref(shape);
    return NULL;
  }
  return json_pack("{s:s, s:o, s:[I, I]}", "dtype", stored->name, "shape", shape, "data_offsets", (json_int_t)offset,
                   (json_int_t)offset + (json_int_t)kiln_tensor_bytes(tensor));
}

/* NULL when memory runs out. */
static char *header_text(const char *const *names, const kiln_tensor *tensors, int count) {
  json_t *header = json_object();
  uint64_t offset = 0;
  bool whole = true;
  for (int i = 0; i < count && whole; i++) {
    whole = json_object_set_new(header, names[i], describe(&tensors[i], offset)) == 0;
    offset += kiln_tensor_bytes(&tensors[i]);
  }
  char *text = whole ? json_dumps(header, JSON_COMPACT) : NULL;
  json_decref(header);
  return text;
}

kiln_status kiln_safetensors_write(const char *path, const char *const *names, const kiln_tensor *tensors, int count) {
  enum { LENGTH, HEADER, PADDING, FIRST_TENSOR };
  char *text = header_text(names, tensors, count);
  kiln_bytes *parts = calloc((size_t)count + FIRST_TENSOR, sizeof *parts);
  kiln_status status = text && parts ? KILN_OK : KILN_NO_MEMORY();
  if (status == KILN_OK) {
    uint64_t length = (uint64_t)kiln_round_up((int64_t)strlen(text), sizeof length); /* for readers that map the file */
    parts[LENGTH] = (kiln_bytes){&length, sizeof length};
    parts[HEADER] = (kiln_bytes){text, strlen(text)};
    parts[PADDING] = (kiln_bytes){"       ", length - strlen(text)};
    for (int i = 0; i < count; i++)
      parts[FIRST_TENSOR + i] = (kiln_bytes){tensors[i].data, kiln_tensor_bytes(&tensors[i])};
    status = kiln_file_write(path, parts, FIRST_TENSOR + count);
  }
  free(parts);
  free(text);
  return status;
}
