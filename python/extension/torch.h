/* What torch.c and autograd.c share. */
#ifndef KILN_EXTENSION_TORCH_H
#define KILN_EXTENSION_TORCH_H

#include "extension.h"

/* The attributes of the object that adopt_torch() was given, which kiln/_torch.py describes, and the names of other
 * attributes that calls look up. They are kept for the life of the process. */
typedef struct {
  PyObject *library, *tensor_type, *parameter_type, *dtypes, *dtype_names, *rules, *apply, *forward_ad, *transforming;
  PyObject *grad_enabled, *autocasting, *mode_count, *tracing, *current_gpu, *empty_on_cpu, *empty_on_gpu;
  const DLPackExchangeAPI *exchange; /* NULL before PyTorch 2.10 */
  struct {
    PyObject *requires_grad, *is_neg, *dtype, *dispatch, *level, *stream, *rule;
    PyObject *autocast, *inputs, *outputs, *written, *keep, *save, *to_save, *materialize_grads, *call;
  } name;
} torch_objects;

extern torch_objects torch;

static inline bool is_tensor(PyObject *value) {
  return PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)torch.tensor_type);
}

/* Takes over a new reference, which may be NULL. */
static inline bool was(PyObject *result, const PyObject *expected) {
  bool same = result && result == expected;
  Py_XDECREF(result);
  return same;
}

/* Runs a call in which a tensor requires a gradient: by `execute`, or directly if that is None. */
bool autograd_record(PyObject *operation, PyObject *fields, PyObject *options, PyObject *execute);

PyObject *native_record(PyObject *module, PyObject *args);
PyObject *native_forward(PyObject *module, PyObject *args);

#endif
