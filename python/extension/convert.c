/* Statuses to exceptions, and Python's scalars to Kiln's. */
#include "extension.h"

bool succeeded(kiln_status status) {
  if (status == KILN_OK) return true;
  if (PyErr_Occurred()) return false;
  PyObject *type = PyExc_RuntimeError;
  switch (status) {
  case KILN_INVALID: type = PyExc_ValueError; break;
  case KILN_UNSUPPORTED: type = PyExc_NotImplementedError; break;
  case KILN_OUT_OF_MEMORY: type = PyExc_MemoryError; break;
  case KILN_IO_ERROR: type = PyExc_OSError; break;
  default: break;
  }
  PyErr_Format(type, "%s", kiln_last_error()); /* which forgives a path that is not UTF-8 */
  return false;
}

bool read_real(PyObject *value, const char *name, double *real) {
  *real = PyFloat_AsDouble(value);
  if (*real != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  PyErr_Format(PyExc_TypeError, "%s must be a number, not %R", name, value);
  return false;
}

bool read_integer(PyObject *value, const char *name, int64_t *integer) {
  *integer = PyLong_AsLongLong(value);
  if (*integer != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  PyErr_Format(PyExc_TypeError, "%s must be an integer of 64 bits, not %R", name, value);
  return false;
}

bool read_text(PyObject *value, const char *name, const char **text) {
  if (!PyUnicode_Check(value)) {
    PyErr_Format(PyExc_TypeError, "%s must be a string, not %R", name, value);
    return false;
  }
  Py_ssize_t length = 0;
  *text = PyUnicode_AsUTF8AndSize(value, &length);
  if (!*text || strlen(*text) == (size_t)length) return *text;
  PyErr_Format(PyExc_ValueError, "%s has a NUL character", name);
  return false;
}

static bool is_text(PyObject *value, const char *text) {
  return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, text) == 0;
}

bool read_choice(PyObject *value, const char *name, const char *const *choices, int32_t *index) {
  Py_ssize_t length = 0;
  const char *text = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, &length) : NULL;
  for (*index = 0; text && choices[*index]; ++*index)
    if (strcmp(text, choices[*index]) == 0 && strlen(text) == (size_t)length) return true;
  PyErr_Clear();
  PyObject *listed = PyUnicode_FromString(choices[0]);
  for (int i = 1; listed && choices[i]; i++) {
    PyObject *longer = PyUnicode_FromFormat("%U, %s", listed, choices[i]);
    Py_DECREF(listed);
    listed = longer;
  }
  if (listed) PyErr_Format(PyExc_ValueError, "%s is %R; it must be one of %U", name, value, listed);
  Py_XDECREF(listed);
  return false;
}

bool read_texts(PyObject *list, const char **texts, int limit) {
  Py_ssize_t count = PyList_Size(list);
  if (count > limit) PyErr_Format(PyExc_ValueError, "%R has more than %d entries", list, limit);
  for (int i = 0; count <= limit && i < count; i++)
    if (!read_text(PyList_GetItem(list, i), "a name", &texts[i])) return false;
  return count <= limit;
}

bool read_operation(const char *name, int32_t *id) {
  const kiln_operation *operation = kiln_operation_named(name);
  if (!operation) PyErr_Format(PyExc_ValueError, "there is no operation named %s", name);
  *id = operation ? operation->id : 0;
  return operation;
}

bool read_dtype(PyObject *value, const char *name, int32_t *dtype) {
  for (*dtype = KILN_NO_DTYPE + 1; *dtype < KILN_DTYPE_COUNT; ++*dtype)
    if (is_text(value, kiln_dtype_name(*dtype))) return true;
  PyErr_Format(PyExc_TypeError, "%s cannot have the dtype %S", name, value);
  return false;
}

static bool read_sm_count(PyObject *value, int32_t *count) {
  int64_t wide;
  if (!read_integer(value, "num_sms", &wide)) return false;
  *count = (int32_t)kiln_max(INT32_MIN, kiln_min(wide, INT32_MAX));
  return true;
}

static bool read_option(PyObject *key, PyObject *value, kiln_options *options) {
  if (is_text(key, "atol")) return value == Py_None || read_real(value, "atol", &options->atol);
  if (is_text(key, "rtol")) return value == Py_None || read_real(value, "rtol", &options->rtol);
  if (is_text(key, "precision"))
    return value == Py_None || read_choice(value, "precision", kiln_precision_names, &options->precision);
  if (is_text(key, "tune_mode"))
    return value == Py_None || read_choice(value, "tune_mode", kiln_tune_mode_names, &options->tune_mode);
  if (is_text(key, "determinism"))
    return value == Py_None || read_choice(value, "determinism", kiln_determinism_names, &options->determinism);
  if (is_text(key, "num_sms")) return value == Py_None || read_sm_count(value, &options->num_sms);
  if (is_text(key, "stream") || is_text(key, "_rule")) return true; /* the Python side has acted on these */
  PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", key);
  return false;
}

bool read_options(PyObject *given, kiln_options *options) {
  kiln_options_init(options, sizeof *options);
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(given, &at, &key, &value);)
    if (!read_option(key, value, options)) return false;
  return true;
}

PyObject *tuple_of(const int64_t *numbers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (!number || PyTuple_SetItem(tuple, i, number) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}
