/* kiln cache: showing what is stored, and removing it. */
#include "base/file.h"
#include "base/folder.h"
#include "cli/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  bool removes;
  const char *operation; /* whose winners are meant; NULL for all */
  int64_t count;
  uint64_t bytes;
  char *heading; /* the latest that was printed */
} tally;

static bool ends_with(const char *name, const char *suffix) {
  const char *dot = strrchr(name, '.');
  return dot && strcmp(dot, suffix) == 0;
}

/* Anything else in the folder is not Kiln's to remove. */
static kiln_status visit_kernel(void *data, const char *path, const char *name) {
  tally *t = data;
  kiln_file file;
  if (!(ends_with(name, ".bin") || ends_with(name, ".part")) || kiln_file_open(path, &file) != KILN_OK) return KILN_OK;
  t->count += ends_with(name, ".bin");
  t->bytes += file.size;
  kiln_file_close(&file);
  return t->removes ? kiln_path_remove(path) : KILN_OK;
}

static void print_members(json_t *object) {
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(object, name, value) printf(" %s=%s", name, kiln_json_text_of(value).text);
}

static void print_winner(tally *t, const kiln_record *record) {
  char *heading = kiln_format("%s, on %s", record->contract, record->gpu);
  if (heading && (!t->heading || strcmp(heading, t->heading) != 0)) printf("%s\n", heading);
  free(t->heading);
  t->heading = heading;
  printf(" ");
  print_members(record->bucket);
  printf(": %s", json_string_value(json_object_get(record->op, "family")));
  print_members(json_object_get(record->op, "knobs"));
  printf("\n");
}

static kiln_status visit_winner(void *data, const char *path, const json_t *json, const kiln_record *record) {
  (void)json;
  tally *t = data;
  if (!record) {
    kiln_warn("%s; the file is left as it is", kiln_last_error());
    return KILN_OK;
  }
  size_t length = strcspn(record->contract, " ");
  if (t->operation && (strlen(t->operation) != length || strncmp(record->contract, t->operation, length) != 0))
    return KILN_OK;
  t->count++;
  if (t->removes) return kiln_path_remove(path);
  print_winner(t, record);
  return KILN_OK;
}

static kiln_status visit_kernels(const kiln_context *context, bool removes) {
  tally t = {.removes = removes};
  char *folder = kiln_format("%s/kernels", context->cache_dir);
  kiln_status status = folder ? kiln_folder_visit(folder, visit_kernel, &t) : KILN_NO_MEMORY();
  if (status == KILN_OK)
    printf("%s%" PRId64 " compiled kernels, %.1f MB, %s %s\n", removes ? "Removed " : "", t.count,
           (double)t.bytes * 1e-6, removes ? "from" : "in", folder);
  free(folder);
  return status;
}

static kiln_status visit_verdict(void *data, const char *path, const char *name) {
  tally *t = data;
  if (!ends_with(name, ".json")) return KILN_OK;
  t->count++;
  return t->removes ? kiln_path_remove(path) : KILN_OK;
}

static kiln_status visit_verdicts(const kiln_context *context, bool removes) {
  tally t = {.removes = removes};
  char *folder = kiln_format("%s/precisions", context->cache_dir);
  kiln_status status = folder ? kiln_folder_visit(folder, visit_verdict, &t) : KILN_NO_MEMORY();
  if (status == KILN_OK && t.count)
    printf("%s%" PRId64 " models' precisions %s %s\n", removes ? "Removed " : "", t.count, removes ? "from" : "in",
           folder);
  free(folder);
  return status;
}

static kiln_status visit_winners(const kiln_context *context, bool removes, const char *operation) {
  tally t = {.removes = removes, .operation = operation};
  kiln_status status = kiln_winners_visit(&context->winners, visit_winner, &t);
  if (status == KILN_OK)
    printf("%s%" PRId64 " winners %s %s\n", removes ? "Removed " : "", t.count, removes ? "from" : "in",
           context->winners.folder);
  free(t.heading);
  return status == KILN_OK && !operation ? visit_verdicts(context, removes) : status;
}

static kiln_status act(const kiln_context *context, int argc, char **argv) {
  if (!context->cache_dir) return KILN_FAIL(KILN_IO_ERROR, "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  if (argc == 0 || (argc == 1 && strcmp(argv[0], "show") == 0)) {
    KILN_TRY(visit_winners(context, false, NULL));
    return visit_kernels(context, false);
  }
  bool clears = strcmp(argv[0], "clear") == 0;
  if (clears && (argc == 1 || (argc == 2 && strcmp(argv[1], "kernels") == 0))) return visit_kernels(context, true);
  if (!clears || strcmp(argv[1], "winners") != 0)
    return KILN_FAIL(KILN_INVALID, "it takes show, clear, clear kernels, clear winners, or clear winners OP");
  const kiln_operation *operation = NULL;
  if (argc == 3) KILN_TRY(cli_find_operation(argv[2], &operation));
  return visit_winners(context, true, operation ? operation->name : NULL);
}

kiln_status cli_cache(int argc, char **argv) {
  const cli_syntax syntax = {.usage = "cache [show | clear [kernels] | clear winners [OP]]",
                             .about = "Shows the winners and compiled kernels under KILN_CACHE_DIR, or removes them.\n"
                                      "Kernels are compiled again when needed. Winners go only when they are named.\n",
                             .max_operands = 3};
  kiln_context *context = NULL;
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  KILN_TRY(kiln_context_create(NULL, &context));
  kiln_status status = act(context, argc, argv);
  kiln_context_destroy(context);
  return status;
}
