/* What tensor_product.cu multiplies. Each pair of values is for a and for b. */
#ifndef TESTS_PTX_TENSOR_PRODUCT_CUH
#define TESTS_PTX_TENSOR_PRODUCT_CUH

enum { DEPTH_BYTES = 128, MAX_N = 256 };

typedef struct {
  int blocks, n, width, dtypes[2], transposed[2];
} product_case;

#endif
