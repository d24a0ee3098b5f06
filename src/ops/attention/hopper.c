#include "ops/attention/hopper.h"

kiln_status kiln_hopper_map(kiln_job *job, tensor_map *map, const attention_problem *problem, kiln_tensor tensor,
                            kiln_box box) {
  if (problem->spans) tensor.shape[0] = tensor.shape[1], tensor.strides[0] = tensor.strides[1];
  kiln_tensor view = kiln_tensor_transpose(tensor, 1, 2);
  return kiln_job_tensor_map(job, map, &view, box);
}
