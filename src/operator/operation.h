/* An operation is an argument struct and a table of its fields. The table drives checking, output shapes, cache keys,
 * the Python binding, the command line, tests and benchmarks. */
#ifndef KILN_OPERATOR_OPERATION_H
#define KILN_OPERATOR_OPERATION_H

#include "base/random.h"
#include "base/tensor.h"

enum { KILN_MAX_FIELDS = 32, KILN_MAX_DIMENSIONS = 24, KILN_MAX_FIELD_RANK = 5, KILN_MAX_ARGS_SIZE = 3328 };

enum { KILN_MAX_TEXT = 1024 }; /* bytes in all of a call's text fields, their NULs included */

/* A size that tensors share. Operations number theirs from 1, so that 0 can end a shape. */
typedef struct {
  const char *name;
  int64_t example; /* the size in a benchmark that names none */
  int64_t max;     /* 0 for no limit of its own */
  int divides;     /* a dimension that it must divide, if any */
  int at_least;    /* a dimension that it must not be smaller than, if any */
  bool run_time;   /* a count of tokens or the like: kernels are never specialised on it */

  /* Optional: the offset of a flag under which all sizes in a bucket are one contract, and none is specialised on. */
  size_t varies_if;

  /* Optional: it is another dimension plus a number, unless the tensor at an offset is present. */
  int same_as, plus;
  size_t unless;

  /* Optional: its size follows from the scalars, from which tensors are present, and from the sizes that do not. */
  int64_t (*derive)(const kiln_header *args, const int64_t *size);
} kiln_dimension;

/* Whether a caller never chooses its size. */
static inline bool kiln_dimension_follows(const kiln_dimension *dimension) {
  return dimension->derive || (dimension->same_as && !dimension->unless);
}

typedef enum {
  KILN_FIELD_INPUT,   /* kiln_tensor */
  KILN_FIELD_OUTPUT,  /* kiln_tensor */
  KILN_FIELD_REAL,    /* double; kernels are never specialised on it */
  KILN_FIELD_INTEGER, /* int64_t; nor on this */
  KILN_FIELD_FLAG,    /* int32_t */
  KILN_FIELD_CHOICE,  /* int32_t, an index into `choices` */
  KILN_FIELD_TEXT,    /* const char *, borrowed; in a checked call, NULL if it is empty */
  KILN_FIELD_HANDLE   /* a pointer to something opaque, such as a model */
} kiln_field_type;

/* What the first dimension in a field's shape stands for. */
typedef enum {
  KILN_FIRST_ONE,
  KILN_FIRST_OPTIONAL, /* one or none; a checked call always has it, with a stride of 0 where it was left out */
  KILN_FIRST_MANY      /* any number, alike in every tensor; the dimension's size is their product */
} kiln_first;

/* How to make up valid values for an input. */
typedef enum {
  KILN_FILL_NORMAL,   /* standard normal for floats, anything for integers */
  KILN_FILL_WEIGHT,   /* normal, with a variance of 1 over the size of the dimension `fill_by` */
  KILN_FILL_POSITIVE, /* from 0.5 to 1.5 */
  KILN_FILL_INDEX,    /* uniform below the size of `fill_by` */
  KILN_FILL_MASK      /* mostly true */
} kiln_fill;

typedef struct {
  const char *name;
  size_t offset;
  kiln_field_type type;

  /* Tensors. Other fields are named by their offsets, and 0 means none. */
  bool optional;
  bool any_layout; /* no family cares how it lies in memory */
  bool broadcasts; /* an input whose dimensions earlier ones give, and in which each may be 1 or left out */
  bool updated;    /* an input that the operation may also write, such as a cache */
  bool like_first; /* an output that takes as many products as the first one does */
  kiln_first first;
  int shape[KILN_MAX_FIELD_RANK];
  unsigned dtypes;  /* those allowed; with none listed, it must have the dtype of `like` */
  size_t like;      /* an earlier tensor, whose dtype is also an output's default */
  size_t may_be[2]; /* inputs that an output may be the very same view as */
  size_t is_if;     /* a flag under which it must be the first of those */
  kiln_fill fill;
  int fill_by;

  /* Optional, in place of `fill`: element `index`, in row-major order, for a call of these sizes. */
  double (*make)(const int64_t *size, int64_t index, kiln_random *random);

  /* Scalars. */
  double initial;
  const char *const *choices; /* ends with NULL */
} kiln_field;

/* Starts a row of the table. */
#define KILN_FIELD(args, member, field_type) .name = #member, .offset = offsetof(args, member), .type = (field_type)

typedef struct kiln_call kiln_call;

typedef struct {
  int id; /* a kiln_op, or one of ops/steps.h */
  const char *name;
  const char *summary;
  size_t args_size;
  const kiln_dimension *dimensions; /* entry 0 is unused */
  int dimension_count;              /* entry 0 included */
  const kiln_field *fields;
  int field_count;

  /* Optional: recipe words for fields that make sense only together, ending with NULL. Tests start from each. */
  const char *const *variants;

  /* Optional: the rules that the table cannot state. It runs once the inputs have passed the table's, before the
   * outputs do, and may settle defaults in the call's arguments and set sizes that no input gives. */
  kiln_status (*check)(kiln_call *call);

  int products; /* the matrix products that follow one another on the way to the first output */

  /* It is made of child calls in every tier, and keeps what lies between them in its first input's dtype. */
  bool stepwise;

  double (*flops)(const kiln_call *call); /* optional: 0 */
  double (*bytes)(const kiln_call *call); /* optional: every tensor once */

  /* Optional, for an operation with a handle: makes one up for a call of these sizes. A hollow one touches no device,
   * and is good only for choosing and compiling. */
  kiln_status (*make_handle)(const int64_t *size, int device, bool hollow, void **handle);
  void (*destroy_handle)(void *handle);
} kiln_operation;

/* Sets up an argument struct of `size` bytes with the defaults. */
KILN_PRIVATE void kiln_operation_init(const kiln_operation *operation, kiln_header *args, size_t size);

static inline bool kiln_field_is_tensor(const kiln_field *field) { return field->type <= KILN_FIELD_OUTPUT; }

/* Whether it is a flag or a choice: a scalar that kernels may be specialised on. */
static inline bool kiln_field_is_mode(const kiln_field *field) {
  return field->type == KILN_FIELD_FLAG || field->type == KILN_FIELD_CHOICE;
}

/* The index of the field at `offset`, of which there must be one. */
int kiln_field_index(const kiln_operation *operation, size_t offset);

/* The output that an operation is mainly about. */
const kiln_field *kiln_first_output(const kiln_operation *operation);

/* The number of dimensions in a tensor field's shape. */
static inline int kiln_field_rank(const kiln_field *field) {
  int rank = 0;
  while (rank < KILN_MAX_FIELD_RANK && field->shape[rank]) rank++;
  return rank;
}

/* How many of a tensor's axes the first dimension in its field's shape stands for. */
static inline int kiln_field_leading_rank(const kiln_field *field, const kiln_tensor *tensor) {
  return tensor->rank - kiln_field_rank(field) + 1;
}

/* What a handle points to starts with a number that no other in the process has had. This takes the member. */
static inline uint64_t kiln_handle_serial(const void *member) {
  const uint64_t *handle = *(const uint64_t *const *)member;
  return handle ? *handle : 0;
}

/* The member at `offset` in an argument struct. Like strchr(), it leaves constness to the caller. */
static inline void *kiln_member(const kiln_header *args, size_t offset) { return (char *)args + offset; }

#endif
