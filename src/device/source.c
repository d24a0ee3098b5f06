#include "device/source.h"

#include "base/text.h"
#include "device/gpu.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_FILES = 48, MAX_OPTIONS = 64 };

/* -v makes ptxas report spills, and matrix instructions that it had to serialise. */
static const char fixed_options[] = "-std=c++20 --ptxas-options=-v ";

typedef struct {
  const char *names[MAX_FILES], *texts[MAX_FILES];
  int count;
} file_list;

static const kiln_source *find(const char *name, size_t length) {
  for (const kiln_source *source = kiln_sources; source->name; source++) {
    if (strncmp(source->name, name, length) == 0 && !source->name[length]) return source;
  }
  return NULL;
}

const kiln_source *kiln_source_named(const char *name) { return find(name, strlen(name)); }

static void add_file(file_list *files, const kiln_source *source) {
  for (int i = 0; i < files->count; i++) {
    if (files->texts[i] == source->text) return;
  }
  if (files->count == MAX_FILES) return; /* the compiler will name the file that it misses */
  files->names[files->count] = source->name;
  files->texts[files->count++] = source->text;
}

/* `main` and the embedded files that it includes, directly or not. */
static file_list gather(kiln_source main) {
  static const char directive[] = "#include \"";
  file_list files = {{main.name}, {main.text}, 1};
  for (int i = 0; i < files.count; i++) {
    for (const char *at = strstr(files.texts[i], directive); at; at = strstr(at, directive)) {
      at += strlen(directive);
      const kiln_source *included = find(at, strcspn(at, "\""));
      if (included) add_file(&files, included);
    }
  }
  return files;
}

kiln_hash kiln_source_hash(kiln_source main, const char *defines, int arch) {
  file_list files = gather(main);
  const int archs[] = {arch, kiln_real_arch(arch)};
  kiln_hash parts[MAX_FILES + 3] = {kiln_hash_bytes(fixed_options, sizeof fixed_options),
                                    kiln_hash_bytes(defines, strlen(defines)), kiln_hash_bytes(archs, sizeof archs)};
  for (int i = 0; i < files.count; i++) parts[3 + i] = kiln_hash_bytes(files.texts[i], strlen(files.texts[i]));
  return kiln_hash_bytes(parts, sizeof parts);
}

kiln_status kiln_source_compile(kiln_source main, const char *defines, int arch, kiln_nvrtc_output *output) {
  kiln_nvrtc_info nvrtc;
  KILN_TRY(kiln_nvrtc_open(&nvrtc));
  int version = 100 * nvrtc.major + nvrtc.minor, real = kiln_real_arch(arch);
  char *line = kiln_format("-arch=sm_%d%s -DCHOSEN_ARCH=%d0 %s%s%s%s", real, kiln_nvrtc_arch_suffix(real), arch,
                           fixed_options, version >= 1204 ? "--minimal " : "",
                           version >= 1209 ? "--no-cache " : "", /* a hit in NVRTC's own cache has no log */
                           defines);
  if (!line) return KILN_NO_MEMORY();

  const char *options[MAX_OPTIONS];
  int option_count = 0;
  for (char *option = line; *option && option_count < MAX_OPTIONS;) {
    options[option_count++] = option;
    option += strcspn(option, " ");
    if (*option) *option++ = '\0';
  }
  file_list files = gather(main);
  kiln_status status =
      kiln_nvrtc_compile((kiln_nvrtc_files){files.names, files.texts, files.count}, options, option_count, output);
  free(line);
  return status;
}
