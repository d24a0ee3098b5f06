/* Tuning's settings, operators and artifacts. A `call` is a tuple that read_call() takes. */
#include "extension.h"

static const char operator_name[] = "kiln.operator", artifact_name[] = "kiln.artifact";

/* ---- Settings ---- */

static PyObject *set_num_sms(PyObject *module, PyObject *args) {
  (void)module;
  int count;
  kiln_context *context = shared_context();
  return none_if(context && PyArg_ParseTuple(args, "i", &count) && succeeded(kiln_set_num_sms(context, count)));
}

static PyObject *get_num_sms(PyObject *module, PyObject *args) {
  (void)module;
  int device;
  const kiln_context *context = shared_context();
  return context && PyArg_ParseTuple(args, "i", &device) ? PyLong_FromLong(kiln_get_num_sms(context, device)) : NULL;
}

static PyObject *freeze(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  kiln_context *context = shared_context();
  kiln_freeze(context);
  return none_if(context);
}

static PyObject *save_manifest(PyObject *module, PyObject *args) {
  (void)module;
  const char *path;
  kiln_context *context = shared_context();
  return none_if(context && PyArg_ParseTuple(args, "y", &path) && succeeded(kiln_save_manifest(context, path)));
}

static PyObject *sweep_count(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  const kiln_context *context = shared_context();
  return context ? PyLong_FromLong(context->sweeps) : NULL;
}

/* ---- Operators ---- */

static PyObject *wrap_operator(const kiln_operator *op) { return PyCapsule_New((void *)op, operator_name, NULL); }

/* The converters are for PyArg_ParseTuple(). */
static int unwrap_operator(PyObject *capsule, void *op) {
  return (*(void **)op = PyCapsule_GetPointer(capsule, operator_name)) != NULL;
}

static int unwrap_artifact(PyObject *capsule, void *artifact) {
  return (*(void **)artifact = PyCapsule_GetPointer(capsule, artifact_name)) != NULL;
}

static PyObject *list_matches(const kiln_query *query) {
  kiln_context *context = shared_context();
  const kiln_operator **found = context ? PyMem_Calloc(KILN_MAX_OPERATORS, sizeof(void *)) : NULL;
  if (!found) return context ? PyErr_NoMemory() : NULL;
  int32_t count = 0;
  PyObject *list =
      succeeded(kiln_operators_find(context, query, found, KILN_MAX_OPERATORS, &count)) ? PyList_New(count) : NULL;
  for (int i = 0; list && i < count; i++) {
    PyObject *capsule = wrap_operator(found[i]);
    if (!capsule || PyList_SetItem(list, i, capsule) < 0) Py_CLEAR(list);
  }
  PyMem_Free((void *)found);
  return list;
}

static PyObject *find_operators(PyObject *module, PyObject *args) {
  (void)module;
  const char *operation, *words[KILN_MAX_FIELDS + 1] = {0};
  PyObject *given, *epilogue;
  kiln_query query;
  kiln_query_init(&query, sizeof query);
  if (!PyArg_ParseTuple(args, "zzOO!", &operation, &query.target, &given, &PyList_Type, &epilogue) ||
      (operation && !read_operation(operation, &query.operation)) || !read_texts(epilogue, words, KILN_MAX_FIELDS))
    return NULL;
  if (words[0]) query.epilogue = words;
  if (given == Py_None) return list_matches(&query);
  viewed_call call;
  if (!read_call(given, &call)) return NULL;
  query.args = &call.args.header, query.options = &call.options;
  PyObject *list = list_matches(&query);
  arrays_close(&call.arrays);
  return list;
}

static PyObject *operator_name_of(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  return PyArg_ParseTuple(args, "O&", unwrap_operator, &op) ? PyUnicode_FromString(kiln_operator_name_of(*op).text)
                                                            : NULL;
}

static PyObject *operator_metadata(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  PyObject *metadata = PyArg_ParseTuple(args, "O&", unwrap_operator, &op) ? PyDict_New() : NULL;
  for (int i = 0; metadata && kiln_operator_key(op, i); i++) {
    const char *key = kiln_operator_key(op, i);
    PyObject *value = PyUnicode_FromString(kiln_operator_metadata(op, key));
    if (!value || PyDict_SetItemString(metadata, key, value) < 0) Py_CLEAR(metadata);
    Py_XDECREF(value);
  }
  return metadata;
}

static PyObject *operator_declines(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  const char *target;
  PyObject *given;
  viewed_call call;
  if (!PyArg_ParseTuple(args, "O&Oz", unwrap_operator, &op, &given, &target) || !read_call(given, &call)) return NULL;
  kiln_status status = kiln_operator_supports(op, &call.args.header, &call.options, target);
  PyObject *reason =
      status == KILN_UNSUPPORTED ? PyUnicode_FromFormat("%s", kiln_last_error()) : none_if(succeeded(status));
  arrays_close(&call.arrays);
  return reason;
}

static PyObject *operator_check(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  int device;
  unsigned long long seed;
  kiln_status status;
  if (!PyArg_ParseTuple(args, "O&iK", unwrap_operator, &op, &device, &seed)) return NULL;
  UNLOCKED(status, kiln_operator_check(op, device, seed));
  return none_if(succeeded(status));
}

typedef struct {
  const kiln_operator *ops[KILN_MAX_OPERATORS];
  double seconds[KILN_MAX_OPERATORS], errors[KILN_MAX_OPERATORS];
} timings;

static PyObject *time_operators(timings *t, PyObject *capsules, const viewed_call *call) {
  int count = (int)kiln_min(PyList_Size(capsules), KILN_MAX_OPERATORS);
  for (int i = 0; i < count; i++)
    if (!unwrap_operator(PyList_GetItem(capsules, i), (void *)&t->ops[i])) return NULL;
  kiln_status status;
  UNLOCKED(status, kiln_operators_benchmark(t->ops, count, &call->args.header, &call->options, t->seconds, t->errors));
  PyObject *list = succeeded(status) ? PyList_New(count) : NULL;
  for (int i = 0; list && i < count; i++) {
    PyObject *pair = Py_BuildValue("dd", t->seconds[i], t->errors[i]);
    if (!pair || PyList_SetItem(list, i, pair) < 0) Py_CLEAR(list);
  }
  return list;
}

static PyObject *benchmark_operators(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *capsules, *given;
  viewed_call call;
  if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &capsules, &given) || !read_call(given, &call)) return NULL;
  timings *t = PyMem_Malloc(sizeof *t);
  PyObject *list = t ? time_operators(t, capsules, &call) : PyErr_NoMemory();
  PyMem_Free(t);
  arrays_close(&call.arrays);
  return list;
}

/* ---- Artifacts ---- */

static void destroy_artifact(PyObject *capsule) { kiln_artifact_destroy(PyCapsule_GetPointer(capsule, artifact_name)); }

/* Ends a call that made an artifact. */
static PyObject *wrap_artifact(kiln_status status, kiln_artifact *artifact, viewed_call *call) {
  PyObject *capsule = succeeded(status) ? PyCapsule_New(artifact, artifact_name, destroy_artifact) : NULL;
  arrays_close(&call->arrays);
  if (capsule)
    return Py_BuildValue("NNi", capsule, wrap_operator(kiln_artifact_operator(artifact)), kiln_artifact_arch(artifact));
  kiln_artifact_destroy(artifact);
  return NULL;
}

static PyObject *operator_compile(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  const char *target;
  PyObject *given;
  viewed_call call;
  kiln_artifact *artifact = NULL;
  kiln_status status;
  if (!PyArg_ParseTuple(args, "O&Oz", unwrap_operator, &op, &given, &target) || !read_call(given, &call)) return NULL;
  UNLOCKED(status, kiln_operator_compile(op, &call.args.header, &call.options, target, &artifact));
  return wrap_artifact(status, artifact, &call);
}

static PyObject *artifact_open(PyObject *module, PyObject *args) {
  (void)module;
  const char *path;
  PyObject *given;
  viewed_call call;
  kiln_artifact *artifact = NULL;
  kiln_status status;
  kiln_context *context = shared_context();
  if (!context || !PyArg_ParseTuple(args, "yO", &path, &given) || !read_call(given, &call)) return NULL;
  UNLOCKED(status, kiln_artifact_open(context, path, &call.args.header, &call.options, &artifact));
  return wrap_artifact(status, artifact, &call);
}

static PyObject *artifact_save(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_artifact *artifact;
  const char *path;
  return none_if(PyArg_ParseTuple(args, "O&y", unwrap_artifact, &artifact, &path) &&
                 succeeded(kiln_artifact_save(artifact, path)));
}

static PyObject *artifact_workspace(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_artifact *artifact;
  PyObject *given;
  viewed_call call;
  uint64_t size, alignment, zeroed;
  if (!PyArg_ParseTuple(args, "O&O", unwrap_artifact, &artifact, &given) || !read_call(given, &call)) return NULL;
  bool done =
      succeeded(kiln_artifact_workspace(artifact, &call.args.header, &call.options, &size, &alignment, &zeroed));
  arrays_close(&call.arrays);
  return done ? Py_BuildValue("KKK", size, alignment, zeroed) : NULL;
}

/* A workspace is its address, its size, and how many of its first bytes are zero. */
static bool read_call_with_workspace(PyObject *given, PyObject *workspace, viewed_call *call) {
  unsigned long long address, size, zeroed;
  if (!PyArg_ParseTuple(workspace, "KKK", &address, &size, &zeroed) || !read_call(given, call)) return false;
  call->options.workspace = (void *)(uintptr_t)address;
  call->options.workspace_size = size, call->options.workspace_zeroed = zeroed;
  return true;
}

static PyObject *initialize_workspace(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_artifact *artifact;
  PyObject *given, *workspace;
  viewed_call call;
  if (!PyArg_ParseTuple(args, "O&OO!", unwrap_artifact, &artifact, &given, &PyTuple_Type, &workspace) ||
      !read_call_with_workspace(given, workspace, &call))
    return NULL;
  bool done = succeeded(kiln_artifact_initialize_workspace(artifact, &call.args.header, &call.options));
  arrays_close(&call.arrays);
  return none_if(done);
}

static PyObject *operator_run(PyObject *module, PyObject *args) {
  (void)module;
  const kiln_operator *op;
  kiln_artifact *artifact;
  PyObject *given, *workspace;
  int assume;
  viewed_call call;
  kiln_status status;
  if (!PyArg_ParseTuple(args, "O&O&OO!p", unwrap_operator, &op, unwrap_artifact, &artifact, &given, &PyTuple_Type,
                        &workspace, &assume) ||
      !read_call_with_workspace(given, workspace, &call))
    return NULL;
  UNLOCKED(status,
           kiln_operator_run(op, artifact, &call.args.header, &call.options, assume ? KILN_ASSUME_SUPPORTED_ARGS : 0));
  bool done = succeeded(status);
  arrays_close(&call.arrays);
  return none_if(done);
}

PyMethodDef operator_functions[] = {{"set_num_sms", set_num_sms, METH_VARARGS, NULL},
                                    {"get_num_sms", get_num_sms, METH_VARARGS, NULL},
                                    {"freeze", freeze, METH_NOARGS, NULL},
                                    {"save_manifest", save_manifest, METH_VARARGS, NULL},
                                    {"sweep_count", sweep_count, METH_NOARGS, NULL},
                                    {"find_operators", find_operators, METH_VARARGS, NULL},
                                    {"operator_name", operator_name_of, METH_VARARGS, NULL},
                                    {"operator_metadata", operator_metadata, METH_VARARGS, NULL},
                                    {"operator_declines", operator_declines, METH_VARARGS, NULL},
                                    {"operator_check", operator_check, METH_VARARGS, NULL},
                                    {"benchmark_operators", benchmark_operators, METH_VARARGS, NULL},
                                    {"operator_compile", operator_compile, METH_VARARGS, NULL},
                                    {"artifact_open", artifact_open, METH_VARARGS, NULL},
                                    {"artifact_save", artifact_save, METH_VARARGS, NULL},
                                    {"artifact_workspace", artifact_workspace, METH_VARARGS, NULL},
                                    {"initialize_workspace", initialize_workspace, METH_VARARGS, NULL},
                                    {"operator_run", operator_run, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
