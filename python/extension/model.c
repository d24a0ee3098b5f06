/* Models, as capsules that own a kiln_model. */
#include "extension.h"

static const char capsule_name[] = "model"; /* a handle's capsule is named after the field that takes it */

static void destroy_model(PyObject *capsule) { kiln_model_destroy(PyCapsule_GetPointer(capsule, capsule_name)); }

static PyObject *wrap_model(kiln_model *model) {
  PyObject *capsule = PyCapsule_New(model, capsule_name, destroy_model);
  if (!capsule) kiln_model_destroy(model);
  return capsule;
}

/* The two converters are for PyArg_ParseTuple(). */
static int unwrap_model(PyObject *capsule, void *model) {
  return (*(kiln_model **)model = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static int read_load_options(PyObject *tuple, void *result) {
  kiln_load_options *load = result;
  kiln_load_options_init(load, sizeof *load);
  PyObject *accuracy;
  kiln_options options;
  if (!PyArg_ParseTuple(tuple, "iiiO!", &load->device, &load->heads, &load->causal, &PyDict_Type, &accuracy) ||
      !read_options(accuracy, &options))
    return 0;
  load->precision = options.precision;
  load->atol = options.atol;
  load->rtol = options.rtol;
  return 1;
}

PyObject *native_load_model(PyObject *module, PyObject *args) {
  (void)module;
  const char *path;
  kiln_load_options options;
  if (!PyArg_ParseTuple(args, "yO&", &path, read_load_options, &options)) return NULL;
  kiln_model *model;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_model_load(path, &options, &model);
  PyEval_RestoreThread(thread);
  return succeeded(status) ? wrap_model(model) : NULL;
}

/* Views a list of (name, array) pairs, and finds the stream of those on a GPU. */
static bool view_weights(array_set *arrays, PyObject *pairs, const char **names, kiln_tensor *tensors, void **stream) {
  int32_t gpu = KILN_CPU;
  for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
    PyObject *pair = PyList_GetItem(pairs, i), *array;
    if (!PyArg_ParseTuple(pair, "sO", &names[i], &array) ||
        !arrays_view(arrays, array, PyTuple_GetItem(pair, 0), false, &tensors[i]))
      return false;
    if (tensors[i].device != KILN_CPU) gpu = tensors[i].device;
  }
  return arrays_stream(arrays, gpu, stream);
}

PyObject *native_create_model(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *library, *pairs, *capsule = NULL;
  kiln_load_options options;
  array_set arrays;
  if (!PyArg_ParseTuple(args, "OO!O&", &library, &PyList_Type, &pairs, read_load_options, &options) ||
      !arrays_open(&arrays, library))
    return NULL;
  Py_ssize_t count = PyList_Size(pairs);
  const char **names = PyMem_Calloc((size_t)count, sizeof *names);
  kiln_tensor *tensors = PyMem_Calloc((size_t)count, sizeof *tensors);
  if (!names || !tensors) {
    PyErr_NoMemory();
  } else if (view_weights(&arrays, pairs, names, tensors, &options.stream)) {
    kiln_model *model;
    PyThreadState *thread = PyEval_SaveThread();
    kiln_status status = kiln_model_create(names, tensors, count, &options, &model);
    PyEval_RestoreThread(thread);
    if (succeeded(status)) capsule = wrap_model(model);
  }
  PyMem_Free((void *)names);
  PyMem_Free(tensors);
  arrays_close(&arrays);
  return capsule;
}

PyObject *native_model_property(PyObject *module, PyObject *args) {
  (void)module;
  kiln_model *model;
  const char *key;
  int64_t value;
  if (!PyArg_ParseTuple(args, "O&s", unwrap_model, &model, &key)) return NULL;
  return succeeded(kiln_model_property(model, key, &value)) ? PyLong_FromLongLong(value) : NULL;
}

PyObject *native_check_tokens(PyObject *module, PyObject *args) {
  (void)module;
  kiln_model *model;
  PyObject *library, *name, *array;
  array_set arrays;
  if (!PyArg_ParseTuple(args, "O&OUO", unwrap_model, &model, &library, &name, &array) || !arrays_open(&arrays, library))
    return NULL;
  kiln_tensor ids;
  void *stream;
  bool valid = arrays_view(&arrays, array, name, false, &ids) && arrays_stream(&arrays, ids.device, &stream);
  if (valid) {
    PyThreadState *thread = PyEval_SaveThread();
    kiln_status status = kiln_model_check_tokens(model, &ids, stream);
    PyEval_RestoreThread(thread);
    valid = succeeded(status);
  }
  arrays_close(&arrays);
  return valid ? Py_NewRef(Py_None) : NULL;
}
