/* Models, as capsules that own a kiln_model. */
#include "extension.h"

static const char capsule_name[] = "model"; /* a handle's capsule is named after the field that takes it */

static void destroy_model(PyObject *capsule) { kiln_model_destroy(PyCapsule_GetPointer(capsule, capsule_name)); }

static PyObject *wrap_model(kiln_model *model) {
  PyObject *capsule = PyCapsule_New(model, capsule_name, destroy_model);
  if (!capsule) kiln_model_destroy(model);
  return capsule;
}

/* A converter for PyArg_ParseTuple(). */
static int unwrap_model(PyObject *capsule, void *model) {
  return (*(kiln_model **)model = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

typedef struct {
  kiln_load_options options;
  array_set sample; /* start it zeroed, and close it whatever happens */
} load_request;

static bool view_sample(load_request *load, PyObject *triple) {
  PyObject *name, *array;
  kiln_load_options *options = &load->options;
  return PyArg_ParseTuple(triple, "OUO", &load->sample.library, &name, &array) &&
         arrays_view(&load->sample, array, name, false, &options->sample) &&
         arrays_stream(&load->sample, options->sample.device, &options->stream);
}

static bool read_load_options(PyObject *tuple, load_request *load) {
  kiln_load_options *options = &load->options;
  kiln_load_options_init(options, sizeof *options);
  PyObject *accuracy, *sample;
  kiln_options given;
  if (!PyArg_ParseTuple(tuple, "iiiiidO!O", &options->device, &options->heads, &options->causal, &options->post_norm,
                        &options->activation, &options->eps, &PyDict_Type, &accuracy, &sample) ||
      !read_options(accuracy, &given) || !(options->context = shared_context()))
    return false;
  options->precision = given.precision;
  options->atol = given.atol;
  options->rtol = given.rtol;
  return sample == Py_None || view_sample(load, sample);
}

PyObject *native_load_model(PyObject *module, PyObject *args) {
  (void)module;
  const char *path;
  PyObject *options, *capsule = NULL;
  load_request load = {0};
  if (PyArg_ParseTuple(args, "yO!", &path, &PyTuple_Type, &options) && read_load_options(options, &load)) {
    kiln_model *model;
    kiln_status status;
    UNLOCKED(status, kiln_model_load(path, &load.options, &model));
    if (succeeded(status)) capsule = wrap_model(model);
  }
  arrays_close(&load.sample);
  return capsule;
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
  return gpu == KILN_CPU || arrays_stream(arrays, gpu, stream);
}

PyObject *native_create_model(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *pairs, *options, *capsule = NULL;
  load_request load = {0};
  array_set arrays = {0};
  if (!PyArg_ParseTuple(args, "OO!O!", &arrays.library, &PyList_Type, &pairs, &PyTuple_Type, &options)) return NULL;
  Py_ssize_t count = PyList_Size(pairs);
  const char **names = PyMem_Calloc((size_t)count, sizeof *names);
  kiln_tensor *tensors = PyMem_Calloc((size_t)count, sizeof *tensors);
  if (!names || !tensors) {
    PyErr_NoMemory();
  } else if (read_load_options(options, &load) && view_weights(&arrays, pairs, names, tensors, &load.options.stream)) {
    kiln_model *model;
    kiln_status status;
    UNLOCKED(status, kiln_model_create(names, tensors, count, &load.options, &model));
    if (succeeded(status)) capsule = wrap_model(model);
  }
  PyMem_Free((void *)names);
  PyMem_Free(tensors);
  arrays_close(&load.sample);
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
  PyObject *name, *array;
  array_set arrays = {0};
  if (!PyArg_ParseTuple(args, "O&OUO", unwrap_model, &model, &arrays.library, &name, &array)) return NULL;
  kiln_tensor ids;
  void *stream;
  bool valid = arrays_view(&arrays, array, name, false, &ids) && arrays_stream(&arrays, ids.device, &stream);
  if (valid) {
    bool types = PyUnicode_CompareWithASCIIString(name, "type_ids") == 0;
    kiln_status status;
    UNLOCKED(status, (types ? kiln_model_check_types : kiln_model_check_tokens)(model, &ids, stream));
    valid = succeeded(status);
  }
  arrays_close(&arrays);
  return none_if(valid);
}

PyObject *native_warm_up(PyObject *module, PyObject *args) {
  (void)module;
  kiln_transformer_args largest;
  kiln_options options;
  PyObject *dtype_name, *given;
  long long batch, length;
  int masked, typed, logits, last_logits, pooled, class_logits;
  int32_t dtype;
  int64_t device, width;
  kiln_context *context = shared_context();
  if (!context || !succeeded(kiln_args_init(&largest.header, KILN_OP_TRANSFORMER, sizeof largest)) ||
      !PyArg_ParseTuple(args, "O&LLOpp(pppp)O!", unwrap_model, &largest.model, &batch, &length, &dtype_name, &masked,
                        &typed, &logits, &last_logits, &pooled, &class_logits, &PyDict_Type, &given) ||
      !read_dtype(dtype_name, "dtype", &dtype) || !read_options(given, &options) ||
      !succeeded(kiln_model_property(largest.model, "device", &device)) ||
      !succeeded(kiln_model_property(largest.model, "width", &width)))
    return NULL;
  const int64_t shape[] = {batch, length, width};
  bool ids = kiln_dtype_in(dtype, KILN_INDICES);
  *(ids ? &largest.ids : &largest.x) = kiln_tensor_view(NULL, dtype, (int32_t)device, ids ? 2 : 3, shape);
  if (masked) largest.mask = kiln_tensor_view(NULL, KILN_BOOL, (int32_t)device, 2, shape);
  if (typed) largest.type_ids = largest.ids;
  if (logits) largest.logits.dtype = KILN_FLOAT32;
  if (last_logits) largest.last_logits.dtype = KILN_FLOAT32;
  if (pooled) largest.pooled.dtype = KILN_FLOAT32;
  if (class_logits) largest.class_logits.dtype = KILN_FLOAT32;
  kiln_status status = kiln_args_shape_outputs(&largest.header);
  if (status == KILN_OK) UNLOCKED(status, kiln_model_warm_up(context, &largest, &options));
  return none_if(succeeded(status));
}
