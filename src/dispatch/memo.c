#include "dispatch/memo.h"

#include <stdlib.h>
#include <string.h>

enum { WORDS_IN_A_TENSOR = 2 + 2 * KILN_MAX_RANK, OTHER_WORDS = 8 };

/* A tensor of the call, and the bytes that it spans around its address. */
typedef struct {
  size_t offset;
  uintptr_t before, after;
  bool written;
} extent;

typedef struct kiln_memo_entry {
  kiln_hash signature;
  int tensor_count;
  extent tensors[KILN_MAX_FIELDS];
  kiln_settled_call settled;
} entry;

/* ---- Signatures ---- */

typedef struct {
  int64_t words[KILN_MAX_FIELDS * WORDS_IN_A_TENSOR + OTHER_WORDS];
  size_t count;
  int64_t present; /* a bit for each field that holds a tensor */
  const void *addresses[KILN_MAX_FIELDS];
  int address_count, alignment;
} signer;

static void add_bytes(signer *s, const void *bytes, size_t size) {
  s->words[s->count] = 0;
  memcpy(&s->words[s->count++], bytes, size);
}

/* Of its address, only the alignment counts, and which earlier tensor has it too. */
static bool add_tensor(signer *s, const kiln_tensor *tensor, int field) {
  if (!tensor->dtype && !tensor->data && !tensor->rank) return true;
  if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK || tensor->reserved) return false;
  int twin = 0;
  while (twin < s->address_count && s->addresses[twin] != tensor->data) twin++;
  s->addresses[s->address_count++] = tensor->data;
  s->present |= (int64_t)1 << field;
  int64_t alignment = tensor->data ? (int64_t)(uintptr_t)tensor->data & (s->alignment - 1) : s->alignment;
  s->words[s->count++] = alignment << 16 | twin << 8 | tensor->rank;
  s->words[s->count++] = (int64_t)((uint64_t)(uint32_t)tensor->dtype << 32 | (uint32_t)tensor->device);
  for (int axis = 0; axis < tensor->rank; axis++)
    s->words[s->count++] = tensor->shape[axis], s->words[s->count++] = tensor->strides[axis];
  return true;
}

static bool add_fields(signer *s, const kiln_operation *operation, const kiln_header *args) {
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_field *field = &operation->fields[i];
    const void *member = kiln_member(args, field->offset);
    if (kiln_field_is_tensor(field)) {
      if (!add_tensor(s, member, i)) return false;
    } else if (field->type == KILN_FIELD_REAL || field->type == KILN_FIELD_INTEGER) {
      add_bytes(s, member, sizeof(int64_t));
    } else if (field->type == KILN_FIELD_FLAG || field->type == KILN_FIELD_CHOICE) {
      add_bytes(s, member, sizeof(int32_t));
    } else if (field->type == KILN_FIELD_HANDLE) {
      s->words[s->count++] = (int64_t)kiln_handle_serial(member);
    } else if (*(const char *const *)member) {
      return false;
    }
  }
  return true;
}

void kiln_sign(kiln_signature *signature, const kiln_operation *operation, const kiln_header *args,
               const kiln_options *options, int64_t word, int alignment) {
  const kiln_options *read = &signature->options;
  signer s;
  s.count = 0, s.present = 0, s.address_count = 0, s.alignment = alignment;
  signature->valid = args->size == operation->args_size && kiln_options_read(&signature->options, options) == KILN_OK &&
                     add_fields(&s, operation, args);
  if (!signature->valid) return;
  s.words[s.count++] = word;
  s.words[s.count++] = s.present;
  s.words[s.count++] = (int64_t)operation->id << 16 | read->determinism << 8 | read->precision;
  s.words[s.count++] = read->num_sms;
  add_bytes(&s, &read->atol, sizeof read->atol);
  add_bytes(&s, &read->rtol, sizeof read->rtol);
  /* Two short inputs hash faster than one long one. */
  size_t half = s.count / 2;
  kiln_hash first = kiln_hash_bytes(s.words, half * sizeof *s.words);
  memcpy(&s.words[half - 2], &first, sizeof first);
  signature->hash = kiln_hash_bytes(&s.words[half - 2], (s.count - half + 2) * sizeof *s.words);
}

/* ---- Recalling ---- */

static uintptr_t address_of(const kiln_header *args, const extent *tensor) {
  return (uintptr_t)((const kiln_tensor *)kiln_member(args, tensor->offset))->data;
}

/* Tensors at one address were so in the call that was checked. */
static bool outputs_stand_apart(const entry *e, const kiln_header *args) {
  for (const extent *output = e->tensors; output < e->tensors + e->tensor_count; output++) {
    uintptr_t own = address_of(args, output);
    for (const extent *other = e->tensors; output->written && other < e->tensors + e->tensor_count; other++) {
      uintptr_t its = address_of(args, other);
      if (own != its && own - output->before < its + other->after && its - other->before < own + output->after)
        return false;
    }
  }
  return true;
}

static void copy_settled(kiln_settled_call *to, const kiln_settled_call *from) {
  memcpy(to, from, offsetof(kiln_settled_call, call.args) + from->call.operation->args_size);
}

bool kiln_memo_recall(kiln_memo *memo, const kiln_signature *signature, const kiln_header *args,
                      kiln_settled_call *settled) {
  if (!signature->valid) return false;
  kiln_mutex_lock(&memo->mutex);
  const entry *e = memo->slots[signature->hash.low % KILN_MEMO_SLOTS];
  bool found = e && kiln_hash_equal(e->signature, signature->hash);
  bool apart = found && outputs_stand_apart(e, args);
  if (found) copy_settled(settled, &e->settled);
  for (int i = 0; found && i < e->tensor_count; i++) {
    kiln_tensor *tensor = kiln_member(&settled->call.args.header, e->tensors[i].offset);
    tensor->data = (void *)address_of(args, &e->tensors[i]);
  }
  kiln_mutex_unlock(&memo->mutex);
  if (!found) return false;

  /* Checking settles these five, and leaves the rest as the caller gave them. */
  kiln_options *options = &settled->call.options, checked = *options;
  *options = signature->options;
  options->precision = checked.precision, options->determinism = checked.determinism,
  options->num_sms = checked.num_sms;
  options->atol = checked.atol, options->rtol = checked.rtol;
  return apart || kiln_call_check_memory(&settled->call) == KILN_OK;
}

/* ---- Keeping ---- */

/* It fails if checking has moved a tensor or made one up, so that new addresses could not simply be put in. */
static bool list_tensors(entry *e, const kiln_header *args, const kiln_call *call) {
  const kiln_operation *operation = call->operation;
  e->tensor_count = 0;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    const kiln_tensor *tensor = kiln_member(&call->args.header, field->offset),
                      *given = kiln_member(args, field->offset);
    if (!kiln_field_is_tensor(field) || !kiln_tensor_present(tensor)) continue;
    if (tensor->data != given->data) return false;
    uintptr_t first = 0, end = 0, address = (uintptr_t)tensor->data;
    kiln_tensor_span(tensor, &first, &end);
    e->tensors[e->tensor_count++] =
        (extent){field->offset, address - first, end - address, field->type == KILN_FIELD_OUTPUT || field->updated};
  }
  return true;
}

void kiln_memo_keep(kiln_memo *memo, const kiln_signature *signature, const kiln_header *args,
                    const kiln_settled_call *settled) {
  entry *e = signature->valid ? malloc(sizeof *e) : NULL;
  if (e && list_tensors(e, args, &settled->call)) {
    e->signature = signature->hash;
    copy_settled(&e->settled, settled);
    entry **slot = &memo->slots[signature->hash.low % KILN_MEMO_SLOTS];
    kiln_mutex_lock(&memo->mutex);
    entry *old = *slot;
    *slot = e;
    kiln_mutex_unlock(&memo->mutex);
    e = old;
  }
  free(e);
}

void kiln_memo_clear(kiln_memo *memo) {
  kiln_mutex_lock(&memo->mutex);
  for (int i = 0; i < KILN_MEMO_SLOTS; i++) {
    free(memo->slots[i]);
    memo->slots[i] = NULL;
  }
  kiln_mutex_unlock(&memo->mutex);
}
