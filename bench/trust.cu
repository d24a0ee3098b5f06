// Kernels whose work is PERCENT of a given amount, for bench/trust.py.

// Each thread makes one chain of dependent multiply-adds.
template <int PERCENT> __global__ void chain(const float *x, float *y, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[i];
  for (int step = 0; step < steps / 100 * PERCENT; step++) value = value * 0.999f + 0.001f;
  y[i] = value;
}

// The tensors have room for 104% of `count` vectors.
template <int PERCENT> __global__ void copy(const float4 *x, float4 *y, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count / 100 * PERCENT; i += gridDim.x * blockDim.x)
    y[i] = x[i];
}
