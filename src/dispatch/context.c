#include "dispatch/context.h"

#include "base/header.h"

#include <stdlib.h>

void kiln_settings_init(kiln_settings *settings, size_t size) {
  kiln_header_init((kiln_header *)settings, KILN_KIND_SETTINGS, size);
}

static char *find_cache_dir(const char *given) {
  const char *folder = given && *given ? given : kiln_environment("KILN_CACHE_DIR");
  if (folder) return kiln_format("%s", folder);
  if ((folder = kiln_environment("XDG_CACHE_HOME"))) return kiln_format("%s/kiln", folder);
  if ((folder = kiln_environment("HOME"))) return kiln_format("%s/.cache/kiln", folder);
  return NULL;
}

kiln_status kiln_context_open(const kiln_catalog *catalog, const kiln_settings *settings, kiln_context **context) {
  if (!context) return KILN_FAIL(KILN_INVALID, "there is nowhere to put the context: the pointer is NULL");
  *context = NULL;
  kiln_settings full;
  kiln_settings_init(&full, sizeof full);
  if (settings) KILN_TRY(kiln_header_read(&full.header, &settings->header, "settings"));

  kiln_context *created = malloc(sizeof *created);
  if (!created) return KILN_NO_MEMORY();
  *created = (kiln_context){.catalog = catalog,
                            .cache_dir = find_cache_dir(full.cache_dir),
                            .trace = kiln_environment_flag("KILN_DEBUG_TUNE"),
                            .mutex = KILN_MUTEX_INIT};
  kiln_status status = kiln_kernel_cache_create(created->cache_dir, &created->kernels);
  if (status == KILN_OK)
    *context = created;
  else
    kiln_context_destroy(created);
  return status;
}

void kiln_context_destroy(kiln_context *context) {
  if (!context) return;
  for (size_t i = 0; i < context->artifacts.capacity; i++) {
    for (kiln_artifact *artifact = context->artifacts.slots[i].value, *next; artifact; artifact = next) {
      next = artifact->next;
      kiln_artifact_destroy(artifact);
    }
  }
  free(context->artifacts.slots);
  kiln_kernel_cache_destroy(context->kernels);
  free(context->cache_dir);
  free(context);
}

kiln_status kiln_catalog_find(const kiln_catalog *catalog, int32_t id, const kiln_operation **operation) {
  for (int i = 0; i < catalog->operation_count; i++) {
    *operation = catalog->operations[i];
    if ((*operation)->id == id) return KILN_OK;
  }
  return KILN_FAIL(KILN_INVALID, "Kiln %s has no operation %d", kiln_version(), id);
}

kiln_status kiln_catalog_operation(const kiln_catalog *catalog, const kiln_header *args,
                                   const kiln_operation **operation) {
  KILN_TRY(kiln_header_check(args, "arguments"));
  return kiln_catalog_find(catalog, args->kind, operation);
}
