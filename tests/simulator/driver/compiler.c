/* NVRTC's stand-in. It writes a program's files to a temporary folder, and has GCC build them as C11, against the twins
 * of src/ptx/, into a shared object that calls this library. */
#include "device/nvrtc.h"
#include "driver/driver.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DECLARE(name, parameters) KILN_API int name parameters;
KILN_NVRTC_FUNCTIONS(DECLARE)

enum { NVRTC_INVALID_INPUT = 3, NVRTC_INVALID_OPTION = 5, NVRTC_COMPILATION = 6 };
enum { MAX_OPTIONS = 128 };

/* clang-format off */
static const char *const compiler[] = {
    SIMULATOR_COMPILER, "-std=c11", "-pedantic-errors", "-Werror=float-conversion", "-Werror=vla",
    "-Werror=frame-larger-than=32768", "-Wno-psabi", "-I", SIMULATOR_TWINS, "-I", ".",
    "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fno-strict-aliasing", "-fno-math-errno",
    "-pipe", "-fPIC", "-fno-plt", "-shared", "-nostdlib", "-fno-use-linker-plugin", "-o", "kernel.so",
    /* For naming a fault's place. With DWARF 5, addr2line can put a header's lines in the file that includes it. */
    "-gdwarf-4", "-g1", "-fno-omit-frame-pointer",
    /* Accesses stay as they were written, so that a vector is checked as one. */
    "-O1", "-fno-tree-sra", "-fno-tree-fre", "-fno-tree-dse", "-fno-tree-dominator-opts", "-fno-tree-loop-optimize",
    /* Most kernels take longer to compile than to run. With only inlining, constants and dead code left of -O1, they
     * compile as fast as with -O0. */
    "-fno-tree-pta", "-fno-tree-forwprop", "-fno-tree-reassoc", "-fno-tree-sink", "-fno-tree-slsr", "-fno-tree-ch",
    "-fno-tree-bit-ccp", "-fno-tree-copy-prop", "-fno-ssa-phiopt", "-fno-thread-jumps", "-fno-ipa-modref",
    "-fno-ipa-pure-const", "-fno-guess-branch-probability", "-fno-dse", "-fno-dce", "-fno-if-conversion",
    "-fno-if-conversion2", "-fno-forward-propagate", "-fno-cprop-registers", "-fno-move-loop-invariants",
    "-fno-compare-elim", "-fno-shrink-wrap", "-fno-reorder-blocks", "-fno-split-wide-types", "-fno-lra-remat",
    "-fira-region=one", "--param=ira-max-conflict-table-size=0",
    /* machine/access.c answers the sanitisers' calls. */
    "-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0",
    "-Wl,--wrap=__tsan_read1,--wrap=__tsan_read2,--wrap=__tsan_read4,--wrap=__tsan_read8,--wrap=__tsan_read16",
    "-Wl,--wrap=__tsan_write1,--wrap=__tsan_write2,--wrap=__tsan_write4,--wrap=__tsan_write8,--wrap=__tsan_write16",
    "-Wl,--wrap=__tsan_read_range,--wrap=__tsan_write_range,--wrap=__tsan_init,--wrap=__ubsan_handle_out_of_bounds"};
/* clang-format on */

struct nvrtc_program_ {
  char *folder, *name, *log, *code;
  size_t size;
};

/* No real NVRTC has this version, so that neither loads what the other has cached. */
int nvrtcVersion(int *major, int *minor) {
  *major = 13, *minor = 99;
  return 0;
}

static bool write_file(const char *folder, const char *name, const char *text) {
  char path[PATH_MAX];
  if (strstr(name, "..") || snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return false;
  for (char *slash = strchr(path + strlen(folder) + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
  FILE *file = fopen(path, "we");
  if (!file) return false;
  bool written = fputs(text, file) >= 0;
  return !fclose(file) && written;
}

static bool has_twin(const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", SIMULATOR_TWINS, name);
  return !access(path, R_OK);
}

int nvrtcCreateProgram(nvrtc_program *program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
  char *folder = temporary_pattern();
  if (!mkdtemp(folder)) {
    perror("simulator: cannot create a temporary folder");
    free(folder);
    return NVRTC_INVALID_INPUT;
  }
  *program = needed(malloc(sizeof **program));
  **program = (struct nvrtc_program_){.folder = folder, .name = needed(strdup(name ? name : "kernel.cu"))};
  bool written = true;
  for (int i = 0; i < header_count && written; i++)
    written = has_twin(header_names[i]) || write_file(folder, header_names[i], headers[i]);
  if (written && write_file(folder, (*program)->name, source)) return 0;
  nvrtcDestroyProgram(program);
  return NVRTC_INVALID_INPUT;
}

/* Kernels are C here, so none has a C++ name. */
int nvrtcAddNameExpression(nvrtc_program program, const char *expression) {
  (void)program, (void)expression;
  return NVRTC_INVALID_INPUT;
}

int nvrtcGetLoweredName(nvrtc_program program, const char *expression, const char **symbol) {
  (void)program, (void)expression, (void)symbol;
  return NVRTC_INVALID_INPUT;
}

int nvrtcCompileProgram(nvrtc_program program, int option_count, const char *const *options) {
  static const char arch_option[] = "-arch=sm_";
  const char *command[KILN_COUNT(compiler) + MAX_OPTIONS + 16] = {0};
  char arch[48], real_arch[48], prefix_map[PATH_MAX + 32], output[PATH_MAX];
  if (option_count > MAX_OPTIONS) return NVRTC_INVALID_OPTION;
  memcpy(command, compiler, sizeof compiler);
  int count = KILN_COUNT(compiler);
  long sm = 75;
  for (int i = 0; i < option_count; i++) {
    if (!strncmp(options[i], "-D", 2)) command[count++] = options[i];
    if (!strncmp(options[i], arch_option, strlen(arch_option))) sm = strtol(options[i] + strlen(arch_option), NULL, 10);
  }
  snprintf(arch, sizeof arch, "-D__CUDA_ARCH__=%ld0", sm);
  snprintf(real_arch, sizeof real_arch, "-DREAL_ARCH=%ld", sm);
  snprintf(prefix_map, sizeof prefix_map, "-fdebug-prefix-map=%s=.", program->folder);
  const char *rest[] = {arch, real_arch, prefix_map, "-x", "c", program->name, "-x", "none", SIMULATOR_LIBRARY};
  memcpy(command + count, rest, sizeof rest);
  bool compiled = run_program(command, program->folder, &program->log);
  snprintf(output, sizeof output, "%s/kernel.so", program->folder);
  int file = compiled ? open(output, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return NVRTC_COMPILATION;
  program->code = read_and_close(file, &program->size);
  return 0;
}

static const char *log_of(nvrtc_program program) { return program->log ? program->log : ""; }

int nvrtcGetProgramLogSize(nvrtc_program program, size_t *size) {
  *size = strlen(log_of(program)) + 1;
  return 0;
}

int nvrtcGetProgramLog(nvrtc_program program, char *log) {
  memcpy(log, log_of(program), strlen(log_of(program)) + 1);
  return 0;
}

int nvrtcGetCUBINSize(nvrtc_program program, size_t *size) {
  *size = program->size;
  return 0;
}

int nvrtcGetCUBIN(nvrtc_program program, char *code) {
  if (!program->code) return NVRTC_INVALID_INPUT;
  memcpy(code, program->code, program->size);
  return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
  (void)status, (void)kind, (void)position;
  return remove(path);
}

int nvrtcDestroyProgram(nvrtc_program *program) {
  if (!*program) return NVRTC_INVALID_INPUT;
  nftw((*program)->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  free((*program)->folder);
  free((*program)->name);
  free((*program)->log);
  free((*program)->code);
  free(*program);
  *program = NULL;
  return 0;
}
