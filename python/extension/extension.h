/* What the extension's files share. Each function needs the GIL, and fails by raising and giving false or NULL.
 *
 * A `library` is a kiln._arrays.Library: all that is particular to an array library stays behind its methods. */
#ifndef KILN_EXTENSION_H
#define KILN_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlpack/dlpack.h>

#include "kiln/kiln.h"

/* The parts of the library that are not its API. The extension is always built and shipped with it. */
#include "base/integer.h"
#include "device/nvrtc.h"
#include "dispatch/dispatch.h"
#include "registry/registry.h"

/* Runs a function of the library without the GIL, which a family written in Python takes for itself. */
#define UNLOCKED(status, call)                    \
  do {                                            \
    PyThreadState *thread_ = PyEval_SaveThread(); \
    (status) = (call);                            \
    PyEval_RestoreThread(thread_);                \
  } while (0)

static inline PyObject *none_if(bool done) { return done ? Py_NewRef(Py_None) : NULL; }

/* ---- convert.c ---- */

/* Raises the exception that fits a failure, with Kiln's message, unless one is being raised already. */
bool succeeded(kiln_status status);

bool read_real(PyObject *value, const char *name, double *real);
bool read_integer(PyObject *value, const char *name, int64_t *integer);

bool read_text(PyObject *value, const char *name, const char **text); /* borrowed from `value` */

/* The index of a string among `choices`, which end with NULL. */
bool read_choice(PyObject *value, const char *name, const char *const *choices, int32_t *index);

/* A list of at most `limit` strings, borrowed likewise. */
bool read_texts(PyObject *list, const char **texts, int limit);

/* The kiln_op that has a name. */
bool read_operation(const char *name, int32_t *id);

/* The dtype that has one of PyTorch's names. */
bool read_dtype(PyObject *value, const char *name, int32_t *dtype);

/* Reads a dict of a call's options. */
bool read_options(PyObject *given, kiln_options *options);

PyObject *tuple_of(const int64_t *numbers, int count);

static inline bool field_is_written(const kiln_field *field) {
  return field->type == KILN_FIELD_OUTPUT || field->updated;
}

/* ---- torch.c. Those that give a bool do not raise: false means that the library's methods must be asked. ---- */

bool torch_describe(PyObject *library, PyObject *array, DLTensor *tensor);
bool torch_stream(PyObject *library, int32_t device, void **stream);
bool torch_allocates(PyObject *library, int32_t device);
PyObject *torch_allocate(kiln_tensor *tensor);

extern PyMethodDef torch_functions[];

/* ---- arrays.c ---- */

/* The arrays of one call. It starts with its library alone. */
typedef struct {
  PyObject *library;
  PyObject *held;       /* NULL, or a list of what else must last as long as the views */
  bool torch_allocates; /* it has been found to, on the call's device */
} array_set;

bool arrays_import(void);
void arrays_close(array_set *arrays);

/* Keeps an object until then. It takes over a new reference, which may be NULL. */
bool arrays_hold(array_set *arrays, PyObject *object);

/* Views an array that the caller keeps alive. `name` is a string that names it in messages. */
bool arrays_view(array_set *arrays, PyObject *array, PyObject *name, bool written, kiln_tensor *view);

/* Makes an array like the dense `tensor`, and sets its data. The reference is new. */
PyObject *arrays_allocate(array_set *arrays, kiln_tensor *tensor);

/* The stream that the library is working on. */
bool arrays_stream(const array_set *arrays, int32_t device, void **stream);

/* ---- run.c ---- */

kiln_context *shared_context(void);

typedef struct {
  const kiln_operation *operation;
  PyObject *const *names; /* of its fields */
  kiln_any_args args;
  kiln_options options;
  array_set arrays;
  uint64_t given; /* a bit for each tensor field that views one of the caller's arrays */
  int32_t device;
  PyThreadState *thread; /* while the GIL is released */
} python_call;

/* The steps of a call, after which its arrays are closed. Outputs are also stored in the dict `fields`. */
bool call_begin(python_call *call, PyObject *name, PyObject *library);
bool call_read(python_call *call, PyObject *fields, PyObject *options);
bool call_make_outputs(python_call *call, PyObject *fields);
bool call_launch(python_call *call);

const kiln_field *call_field(const python_call *call, PyObject *name);

static inline kiln_tensor *call_tensor(python_call *call, int field) {
  return kiln_member(&call->args.header, call->operation->fields[field].offset);
}

/* Makes one output, whose shape has been set. */
bool call_make_output(python_call *call, int field, PyObject *fields);

typedef struct {
  kiln_any_args args;
  kiln_options options;
  array_set arrays;
} viewed_call;

/* Reads a tuple of what run() takes, and makes the outputs that it lacks. On success the caller closes `arrays`. */
bool read_call(PyObject *given, viewed_call *viewed);

/* ---- The module's functions. kiln/_native.pyi describes them. ---- */

PyObject *native_run(PyObject *module, PyObject *args);
PyObject *native_shape_outputs(PyObject *module, PyObject *args);
PyObject *native_tables(PyObject *module, PyObject *unused);
PyObject *native_last_operators(PyObject *module, PyObject *unused);
PyObject *native_compile_count(PyObject *module, PyObject *unused);

PyObject *native_load_model(PyObject *module, PyObject *args);
PyObject *native_create_model(PyObject *module, PyObject *args);
PyObject *native_model_property(PyObject *module, PyObject *args);
PyObject *native_check_tokens(PyObject *module, PyObject *args);
PyObject *native_warm_up(PyObject *module, PyObject *args);

extern PyMethodDef operator_functions[], family_functions[], bench_functions[];

#endif
