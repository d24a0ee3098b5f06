// c = a + b. A block covers BLOCK elements, one for each thread.
__global__ void add(const float *a, const float *b, float *c, int n) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}
