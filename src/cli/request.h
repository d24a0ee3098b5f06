/* A call given on the command line, as OP [NAME=VALUE ...]. */
#ifndef KILN_CLI_REQUEST_H
#define KILN_CLI_REQUEST_H

#include "cli/cli.h"
#include "dispatch/dispatch.h"
#include "operator/problem.h"

enum { CLI_MAX_CALL_WORDS = 64 };

#define CLI_CALL_HELP                                                                                         \
  "A call is an operation and any of these; `kiln list OP` shows the names.\n"                                \
  "  M=4096                a size\n"                                                                          \
  "  dtype=fp16            the dtype of the tensors that name none (default: bf16)\n"                         \
  "  activation=gelu       a scalar\n"                                                                        \
  "  bias=fp32             a tensor's dtype; naming an optional tensor asks for it\n"                         \
  "  a=transposed,padded   its layout: dense, transposed, permuted, padded, strided, misaligned, broadcast\n" \
  "  out=c                 an output that is one of the inputs\n"

#define CLI_OPTION_HELP "  num_sms=64            an option: precision, atol, rtol, determinism or num_sms\n"

#define CLI_PATTERN_HELP "only operators that fit these words, such as 'sm90 tile_m=128'"

kiln_status cli_find_operation(const char *name, const kiln_operation **operation);

/* Finds the one that a line starts with, and moves *line past its name. */
kiln_status cli_read_operation(const char **line, const kiln_operation **operation);

/* Options that the words do not give stay as they are in *problem. */
kiln_status cli_read_call(int argc, char **argv, kiln_problem *problem);

/* Reads a call's text, which starts with its operation. */
kiln_status cli_read_problem(const char *line, kiln_problem *problem);

/* The same for a line of a file, where the call ends with the line or at a #. */
kiln_status cli_read_listed_call(const char *line, kiln_problem *problem);

/* The operators that match `pattern` and accept the call, best first; it fails if there are none. The caller frees
 * *candidates. */
kiln_status cli_find_operators(const kiln_context *context, const kiln_call *call, const char *pattern,
                               kiln_candidate **candidates, int *count);

#endif
