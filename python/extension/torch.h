/* What torch.c and repeat.c share. */
#ifndef KILN_EXTENSION_TORCH_H
#define KILN_EXTENSION_TORCH_H

#include "extension.h"

/* The attributes of the object that adopt_torch() was given, which kiln/_torch.py describes, and the names of other
 * attributes that calls look up. They are kept for the life of the process. */
typedef struct {
  PyObject *library, *tensor_type, *parameter_type, *dtypes, *rules, *record, *apply, *forward_ad, *transforming;
  PyObject *grad_enabled, *autocasting, *mode_count, *tracing, *is_neg, *current_gpu, *empty_on_cpu, *empty_on_gpu;
  const DLPackExchangeAPI *exchange; /* NULL before PyTorch 2.10 */
  struct {
    PyObject *requires_grad, *level, *stream, *rule, *autocast, *note, *options, *to_save, *materialize_grads;
  } name;
} torch_objects;

extern torch_objects torch;

static inline bool is_tensor(PyObject *value) {
  return PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)torch.tensor_type);
}

static inline bool is_ordinary(PyObject *value) {
  const PyObject *type = (PyObject *)Py_TYPE(value);
  return type == torch.tensor_type || type == torch.parameter_type;
}

/* Takes over a new reference, which may be NULL. */
static inline bool was(PyObject *result, const PyObject *expected) {
  bool same = result && result == expected;
  Py_XDECREF(result);
  return same;
}

/* Runs a call under a Rule and gives True, or gives False if one of its tensors needs more than that. */
PyObject *run_if_plain(PyObject *name, PyObject *rule, PyObject *fields, PyObject *options);

PyObject *native_forward(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
