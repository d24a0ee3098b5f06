/* The forward half of the autograd Function in kiln/_autograd.py. Written in Python, it cost more than the call.
 *
 * autograd_record() passes the Function a call and the inputs that require a gradient. The Function comes back to
 * native_forward(), which runs the call and leaves on its context what the backward half needs. */
#include "torch.h"

enum { OPERATION, FIELDS, OPTIONS, EXECUTE, RULE, WANTED, OUTPUTS, CALL_SIZE }; /* a call is a tuple of these */

/* Whether a name is in one of a rule's tuples. */
static bool listed(PyObject *rule, PyObject *attribute, PyObject *name) {
  PyObject *names = PyObject_GetAttr(rule, attribute);
  bool found = names && PySequence_Contains(names, name) == 1;
  Py_XDECREF(names);
  return found;
}

static bool refuse(const char *format, PyObject *call, PyObject *name) {
  if (!PyErr_Occurred()) PyErr_Format(PyExc_RuntimeError, format, PyTuple_GetItem(call, OPERATION), name);
  return false;
}

/* If the tensor requires a gradient, adds it to `arguments`, and its dtype's name to the call's WANTED. */
static bool want_gradient(PyObject *call, PyObject *name, PyObject *tensor, PyObject *arguments) {
  PyObject *rule = PyTuple_GetItem(call, RULE);
  if (listed(rule, torch.name.written, name))
    return refuse("%U: a call that writes to %U cannot have a tensor that requires a gradient", call, name);
  if (!was(PyObject_GetAttr(tensor, torch.name.requires_grad), Py_True)) return !PyErr_Occurred();
  if (!listed(rule, torch.name.inputs, name))
    return refuse("%U: %U requires a gradient, which Kiln does not compute; detach it, or call under torch.no_grad()",
                  call, name);
  PyObject *dtype = PyObject_GetAttr(tensor, torch.name.dtype);
  if (!dtype) return false;
  PyObject *dtype_name = PyDict_GetItem(torch.dtype_names, dtype); /* running the call refuses any other */
  Py_DECREF(dtype);
  return PyDict_SetItem(PyTuple_GetItem(call, WANTED), name, dtype_name ? dtype_name : Py_None) == 0 &&
         PyList_Append(arguments, tensor) == 0;
}

static PyObject *function_arguments(PyObject *call) {
  PyObject *list = Py_BuildValue("[O]", call), *name, *value;
  for (Py_ssize_t at = 0; list && PyDict_Next(PyTuple_GetItem(call, FIELDS), &at, &name, &value);)
    if (is_tensor(value) && !want_gradient(call, name, value, list)) Py_CLEAR(list);
  PyObject *arguments = list ? PyList_AsTuple(list) : NULL;
  Py_XDECREF(list);
  return arguments;
}

bool autograd_record(PyObject *operation, PyObject *fields, PyObject *options, PyObject *execute) {
  if (was(PyObject_CallNoArgs(torch.transforming), Py_True))
    PyErr_Format(PyExc_NotImplementedError, "%U cannot be used under a transform of torch.func", operation);
  if (PyErr_Occurred()) return false;
  PyObject *rule = PyDict_GetItem(options, torch.name.rule);
  if (!rule || rule == Py_None) rule = PyDict_GetItem(torch.rules, operation);
  PyObject *call = Py_BuildValue("OOOOO{}[]", operation, fields, options, execute, rule);
  PyObject *arguments = call ? function_arguments(call) : NULL;
  bool kept = arguments && was(PyObject_CallMethodObjArgs(rule, torch.name.keep, fields, NULL), Py_None);
  PyObject *results = kept ? PyObject_CallObject(torch.apply, arguments) : NULL;
  bool done = results;
  for (Py_ssize_t i = 0; done && i < PyTuple_Size(results); i++)
    done = PyDict_SetItem(fields, PyList_GetItem(PyTuple_GetItem(call, OUTPUTS), i), PyTuple_GetItem(results, i)) == 0;
  Py_XDECREF(call);
  Py_XDECREF(arguments);
  Py_XDECREF(results);
  return done;
}

PyObject *native_record(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *operation, *fields, *options, *execute;
  if (!PyArg_ParseTuple(args, "UO!O!O", &operation, &PyDict_Type, &fields, &PyDict_Type, &options, &execute))
    return NULL;
  return autograd_record(operation, fields, options, execute) ? Py_NewRef(Py_None) : NULL;
}

/* A tuple of the values in `dict` that have these names. */
static PyObject *values_of(PyObject *dict, PyObject *names) {
  PyObject *values = PyTuple_New(PyList_Size(names));
  for (Py_ssize_t i = 0; values && i < PyList_Size(names); i++)
    if (PyTuple_SetItem(values, i, Py_NewRef(PyDict_GetItem(dict, PyList_GetItem(names, i)))) < 0) Py_CLEAR(values);
  return values;
}

/* Moves the tensors among `saved` to autograd's care, and lists their names. */
static PyObject *save_tensors(PyObject *context, PyObject *saved) {
  PyObject *names = PyList_New(0), *name, *value;
  for (Py_ssize_t at = 0; names && PyDict_Next(saved, &at, &name, &value);)
    if (is_tensor(value) && PyList_Append(names, name) < 0) Py_CLEAR(names);
  PyObject *tensors = names ? values_of(saved, names) : NULL;
  if (!tensors || PyObject_SetAttr(context, torch.name.to_save, tensors) < 0) Py_CLEAR(names);
  Py_XDECREF(tensors);
  for (Py_ssize_t i = 0; names && i < PyList_Size(names); i++)
    if (PyDict_DelItem(saved, PyList_GetItem(names, i)) < 0) Py_CLEAR(names);
  return names;
}

/* Lists the outputs that were made and that pass a gradient back. */
static bool list_outputs(PyObject *rule, PyObject *fields, PyObject *outputs) {
  PyObject *names = PyObject_GetAttr(rule, torch.name.outputs);
  bool done = names;
  for (Py_ssize_t i = 0; done && i < PyTuple_Size(names); i++) {
    PyObject *name = PyTuple_GetItem(names, i), *value = PyDict_GetItem(fields, name);
    if (value && value != Py_None) done = PyList_Append(outputs, name) == 0;
  }
  Py_XDECREF(names);
  return done;
}

PyObject *native_forward(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *context = PyTuple_GetItem(args, 0), *call = PyTuple_GetItem(args, 1), *part[CALL_SIZE];
  for (int i = 0; i < CALL_SIZE; i++)
    if (!call || !(part[i] = PyTuple_GetItem(call, i))) return NULL;
  bool ran = part[EXECUTE] == Py_None
                 ? run_operation(part[OPERATION], torch.library, part[FIELDS], part[OPTIONS])
                 : was(PyObject_CallFunctionObjArgs(part[EXECUTE], part[OPERATION], part[FIELDS], part[OPTIONS], NULL),
                       Py_None);
  PyObject *saved = ran ? PyObject_CallMethodObjArgs(part[RULE], torch.name.save, part[FIELDS], NULL) : NULL;
  PyObject *names = saved ? save_tensors(context, saved) : NULL;
  PyObject *kept = names ? PyTuple_Pack(6, part[RULE], part[OPTIONS], part[WANTED], part[OUTPUTS], saved, names) : NULL;
  bool done = kept && PyObject_SetAttr(context, torch.name.call, kept) == 0 &&
              PyObject_SetAttr(context, torch.name.materialize_grads, Py_False) == 0 &&
              list_outputs(part[RULE], part[FIELDS], part[OUTPUTS]);
  Py_XDECREF(saved);
  Py_XDECREF(names);
  Py_XDECREF(kept);
  return done ? values_of(part[FIELDS], part[OUTPUTS]) : NULL;
}
