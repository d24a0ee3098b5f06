/* Saying where threads are, by their frame pointers and addr2line. */
#include "machine/machine.h"

#include <string.h>
#include <unistd.h>

enum { MAX_FRAMES = 8, MAX_GROUPS = 16 };

/* The return addresses on a thread's stack that lie in the kernel, innermost first. */
typedef struct {
  size_t offsets[MAX_FRAMES];
  size_t count;
} call_chain;

static call_chain calls_of(const gpu_thread *thread) {
  const kernel_library *library = gpu.launch->kernel->library;
  call_chain chain = {{0}, 0};
  void **frame = thread->frame;
  for (; (uintptr_t)frame - (uintptr_t)thread->stack < STACK_BYTES && chain.count < MAX_FRAMES; frame = frame[0])
    if (library_holds(library, frame[1])) chain.offsets[chain.count++] = (char *)frame[1] - library->base - 1;
  return chain;
}

void report_position(const gpu_thread *thread, FILE *out) {
  call_chain chain = calls_of(thread);
  if (chain.count == 0) return;
  char *path = library_save(gpu.launch->kernel->library), *lines = NULL;
  if (!path) return;
  char offsets[MAX_FRAMES][20];
  const char *command[MAX_FRAMES + 5] = {"addr2line", "-fip", "-e", path};
  for (size_t i = 0; i < chain.count; i++) {
    snprintf(offsets[i], sizeof offsets[i], "%zx", chain.offsets[i]);
    command[4 + i] = offsets[i];
  }
  if (run_program(command, ".", &lines)) {
    char *rest = NULL;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
      static const char inlined[] = " (inlined by) ";
      char function[128], place[256]; /* of "function at ./file:line (discriminator)" */
      if (strncmp(line, inlined, strlen(inlined)) == 0) line += strlen(inlined);
      if (sscanf(line, "%127s at %*[./]%255s", function, place) == 2 && !strstr(function, "kernel_entry_of_"))
        fprintf(out, "\n    %s, %s", function, place);
    }
  }
  unlink(path);
  free(path);
  free(lines);
}

static bool wait_alike(const gpu_thread *a, const gpu_thread *b) {
  return a->waits_for == b->waits_for && a->waits_on == b->waits_on;
}

static void report_group(const gpu_thread *first, const gpu_thread *last, FILE *out) {
  const gpu_block *block = first->block;
  fprintf(out, "\n  block %d, threads %d to %d wait for %s", block->index, first->index, last->index, first->waits_for);
  size_t offset = (uintptr_t)first->waits_on - (uintptr_t)block->shared;
  if (offset < MAX_SHARED_BYTES) {
    fprintf(out, " at shared offset %zu, ", offset);
    barrier_describe(first->waits_on, out);
  }
  report_position(first, out);
}

void report_waiters(FILE *out) {
  int groups = 0;
  for (const gpu_cluster *cluster = gpu.resident; cluster; cluster = cluster->next) {
    for (int rank = 0; rank < gpu.launch->cluster; rank++) {
      const gpu_thread *threads = cluster->blocks[rank]->threads;
      for (int first = 0, last = 0; first < gpu.launch->threads; first = ++last) {
        while (last + 1 < gpu.launch->threads && wait_alike(&threads[first], &threads[last + 1])) last++;
        if (threads[first].waits_for && groups++ < MAX_GROUPS) report_group(&threads[first], &threads[last], out);
      }
    }
  }
  if (groups > MAX_GROUPS) fprintf(out, "\n  and %d more groups of threads", groups - MAX_GROUPS);
}
