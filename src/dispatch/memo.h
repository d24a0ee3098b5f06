/* Programs repeat their calls with other addresses. A memo keeps what checking and choosing made of recent calls, by a
 * signature of all else in them, so that a repeat goes straight to its launch. */
#ifndef KILN_DISPATCH_MEMO_H
#define KILN_DISPATCH_MEMO_H

#include "base/system.h"
#include "operator/call.h"

enum { KILN_MEMO_SLOTS = 512 };

/* A call that is ready to launch. */
typedef struct {
  struct kiln_plan *plan;
  uint64_t scratch_bytes;
  kiln_call call;
} kiln_settled_call;

/* Threads may share it. Start it zeroed, with its mutex initialised. */
typedef struct {
  kiln_mutex mutex;
  struct kiln_memo_entry *slots[KILN_MEMO_SLOTS];
} kiln_memo;

/* Sums up the caller's own arguments and options, and one more word that bears on the call. Addresses count up to
 * an `alignment`, which is a power of two. Calls with a text, and malformed ones, have no signature. */
typedef struct {
  bool valid;
  kiln_hash hash;
  kiln_options options;
} kiln_signature;

KILN_PRIVATE void kiln_sign(kiln_signature *signature, const kiln_operation *operation, const kiln_header *args,
                            const kiln_options *options, int64_t word, int alignment);

/* Gives the settled call with the addresses of `args`, if there is one and its memory is in order. */
bool kiln_memo_recall(kiln_memo *memo, const kiln_signature *signature, const kiln_header *args,
                      kiln_settled_call *settled);

/* `settled` was made from `args`, and its memory has been checked. It may push out another. */
void kiln_memo_keep(kiln_memo *memo, const kiln_signature *signature, const kiln_header *args,
                    const kiln_settled_call *settled);

void kiln_memo_clear(kiln_memo *memo);

#endif
