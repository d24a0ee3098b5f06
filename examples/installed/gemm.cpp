// A matrix product from C++: on the GPU if there is one, and otherwise on the CPU.
#include <kiln/kiln.h>

#include <cstdio>
#include <cstdlib>

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  std::fprintf(stderr, "%s\n", kiln_last_error());
  std::exit(EXIT_FAILURE);
}

static kiln_tensor upload(int32_t device, const float *values, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  kiln_tensor matrix = kiln_tensor_view(nullptr, KILN_FLOAT32, device, 2, shape);
  check(kiln_allocate(device, kiln_tensor_bytes(&matrix), &matrix.data));
  check(kiln_copy(matrix.data, device, values, KILN_CPU, kiln_tensor_bytes(&matrix), nullptr));
  return matrix;
}

int main() {
  float a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12}, out[4] = {};
  const int32_t device = kiln_gpu_count() > 0 ? 0 : KILN_CPU;
  kiln_gemm_args gemm;
  check(kiln_args_init(&gemm.header, KILN_OP_GEMM, sizeof gemm));
  gemm.a = upload(device, a, 2, 3);
  gemm.b = upload(device, b, 3, 2);
  gemm.out = upload(device, out, 2, 2);

  kiln_context *context = nullptr;
  check(kiln_context_create(nullptr, &context));
  check(kiln_run(context, &gemm.header, nullptr));
  check(kiln_copy(out, KILN_CPU, gemm.out.data, device, sizeof out, nullptr));
  std::printf("[%.1f, %.1f, %.1f, %.1f]\n", out[0], out[1], out[2], out[3]);

  kiln_context_destroy(context);
  kiln_free(device, gemm.a.data);
  kiln_free(device, gemm.b.data);
  kiln_free(device, gemm.out.data);
}
