#include "cli/cli.h"

#include "device/driver.h"
#include "device/nvrtc.h"
#include "dispatch/context.h"

#include <stdio.h>

static void print_gpus(void) {
  if (kiln_driver_open() != KILN_OK) {
    printf("Driver  none: %s\n", kiln_last_error());
    return;
  }
  printf("Driver  CUDA %d.%d\n", kiln_driver.version / 1000, kiln_driver.version % 1000 / 10);
  int count = kiln_gpu_count();
  if (count == 0) printf("GPU     none: %s\n", kiln_last_error());
  for (int device = 0; device < count; device++) {
    const kiln_target *gpu = NULL;
    if (kiln_target_of_device(device, &gpu) != KILN_OK) {
      printf("GPU %-3d %s\n", device, kiln_last_error());
      continue;
    }
    printf("GPU %-3d %s: sm_%d, %d SMs, %.1f GiB, %.3g MiB of L2, %d KiB of shared memory in a block\n", device,
           gpu->name, gpu->arch, gpu->sm_count, (double)gpu->memory_bytes / (1 << 30),
           (double)gpu->l2_bytes / (1 << 20), gpu->shared_bytes / 1024);
  }
}

kiln_status cli_info(int argc, char **argv) {
  const cli_syntax syntax = {
      .usage = "info", .about = "Shows what Kiln finds on this machine, and what to do about anything missing.\n"};
  KILN_TRY(cli_parse(&syntax, &argc, argv));

  printf("Kiln    %s\n", kiln_version());
  printf("CPU     %d cores\n", kiln_cpu_count());
  print_gpus();

  kiln_nvrtc_info nvrtc;
  if (kiln_nvrtc_open(&nvrtc) == KILN_OK)
    printf("NVRTC   %d.%d, from %s\n", nvrtc.major, nvrtc.minor, nvrtc.path);
  else
    printf("NVRTC   none: %s\n", kiln_last_error());

  kiln_context *context = NULL;
  KILN_TRY(kiln_context_create(NULL, &context));
  printf("Cache   %s\n", context->cache_dir ? context->cache_dir : "none: set KILN_CACHE_DIR to keep compiled kernels");
  kiln_context_destroy(context);
  return KILN_OK;
}
