/* The operation of kiln_attention_decode_args, and its families. */
#ifndef KILN_OPS_ATTENTION_DECODE_DECODE_H
#define KILN_OPS_ATTENTION_DECODE_DECODE_H

#include "ops/attention/attention.h"
#include "ops/attention_decode/params.cuh"

enum {
  DECODE_B = 1,
  DECODE_P,
  DECODE_S,
  DECODE_T,
  DECODE_H,
  DECODE_G,
  DECODE_D,
  DECODE_W,
  DECODE_N,
  DECODE_L,
  DECODE_R
};

extern const kiln_operation kiln_attention_decode_operation;
extern const kiln_family kiln_attention_decode_cpu, kiln_attention_decode_general, kiln_attention_decode_sm80,
    kiln_attention_decode_sm90, kiln_attention_split_sm80, kiln_attention_split_sm90;

/* It is right once the new keys have been appended, but its q is not rotated. */
attention_problem kiln_decode_problem(const kiln_call *call);

/* `rotated_q` is dense memory of q's shape and dtype if the call has cos, and otherwise absent. */
append_params kiln_decode_append_params(const kiln_call *call, kiln_tensor rotated_q);

/* Appends any new keys on a GPU, and gives the problem that is left. */
kiln_status kiln_decode_append(kiln_job *job, const kiln_call *call, attention_problem *problem);

#endif
