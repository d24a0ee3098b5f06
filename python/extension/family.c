/* Families written in Python. Their `user` is a python_family, which lasts as long as the process. */
#include "extension.h"

#include <string.h>

enum { MAX_PARAMS_BYTES = 4096 };

static const char job_name[] = "kiln.job";

typedef struct {
  PyObject *callbacks; /* a kiln._family._Callbacks */
  int knob_count;
} python_family;

static PyObject *value_of(const kiln_field *field, const void *member) {
  const kiln_tensor *tensor = member;
  switch (field->type) {
  case KILN_FIELD_REAL: return PyFloat_FromDouble(*(const double *)member);
  case KILN_FIELD_INTEGER: return PyLong_FromLongLong(*(const int64_t *)member);
  case KILN_FIELD_FLAG: return PyBool_FromLong(*(const int32_t *)member);
  case KILN_FIELD_CHOICE: return PyUnicode_FromString(field->choices[*(const int32_t *)member]);
  case KILN_FIELD_TEXT: return Py_BuildValue("z", *(const char *const *)member);
  default:
    if (!kiln_tensor_present(tensor)) return Py_NewRef(Py_None);
    return Py_BuildValue("NsNN", PyLong_FromVoidPtr(tensor->data), kiln_dtype_name(tensor->dtype),
                         tuple_of(tensor->shape, tensor->rank), tuple_of(tensor->strides, tensor->rank));
  }
}

static PyObject *fields_of(const kiln_header *args) {
  const kiln_catalog *catalog = kiln_registry();
  int index = 0;
  while (catalog->operations[index]->id != args->kind) index++;
  const kiln_operation *operation = catalog->operations[index];
  PyObject *fields = PyDict_New();
  for (const kiln_field *field = operation->fields; fields && field < operation->fields + operation->field_count;
       field++) {
    PyObject *value = value_of(field, kiln_member(args, field->offset));
    if (!value || PyDict_SetItemString(fields, field->name, value) < 0) Py_CLEAR(fields);
    Py_XDECREF(value);
  }
  return fields;
}

/* A method gives None, or what is wrong as a string that it keeps alive. */
static const char *call_back(const python_family *own, const char *method, kiln_job *job, const kiln_header *args,
                             const int32_t *config) {
  int64_t values[KILN_MAX_KNOBS];
  for (int i = 0; i < own->knob_count; i++) values[i] = config[i];
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result =
      PyObject_CallMethod(own->callbacks, method, "NNN", job ? PyCapsule_New(job, job_name, NULL) : Py_NewRef(Py_None),
                          fields_of(args), tuple_of(values, own->knob_count));
  const char *fault = result && result != Py_None ? PyUnicode_AsUTF8AndSize(result, NULL) : NULL;
  if (PyErr_Occurred()) {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt(); /* raised again on leaving the library */
    PyErr_Clear();
    fault = "its Python code was interrupted";
  }
  Py_XDECREF(result);
  PyGILState_Release(gil);
  return fault;
}

static const char *declines(void *user, const kiln_header *args, const int32_t *config) {
  return call_back(user, "declines", NULL, args, config);
}

static kiln_status run(void *user, kiln_job *job, const kiln_header *args, const int32_t *config) {
  const char *fault = call_back(user, "run", job, args, config);
  return fault ? KILN_FAIL(KILN_INVALID, "%s", fault) : KILN_OK;
}

static PyObject *register_family(PyObject *module, PyObject *args) {
  (void)module;
  kiln_family_definition family;
  kiln_family_definition_init(&family, sizeof family);
  const char *operation, *knobs[KILN_MAX_KNOBS + 1] = {0}, *configs;
  Py_ssize_t config_bytes;
  PyObject *knob_names, *callbacks;
  kiln_context *context = shared_context();
  if (!context ||
      !PyArg_ParseTuple(args, "sssiiiO!y#O", &family.name, &operation, &family.source, &family.revision,
                        &family.min_arch, &family.max_arch, &PyList_Type, &knob_names, &configs, &config_bytes,
                        &callbacks) ||
      !read_operation(operation, &family.operation) || !read_texts(knob_names, knobs, KILN_MAX_KNOBS))
    return NULL;
  family.knobs = knobs, family.knob_count = (int32_t)PyList_Size(knob_names);
  family.configs = (const int32_t *)configs;
  family.config_count = (int32_t)kiln_min(config_bytes / 4 / kiln_max(family.knob_count, 1), INT32_MAX);
  python_family *own = PyMem_Malloc(sizeof *own);
  if (!own) return PyErr_NoMemory();
  *own = (python_family){callbacks, family.knob_count};
  family.declines = declines, family.run = run, family.user = own;
  if (!succeeded(kiln_family_register(context, &family))) {
    PyMem_Free(own);
    return NULL;
  }
  Py_INCREF(callbacks);
  return Py_NewRef(Py_None);
}

static int unwrap_job(PyObject *capsule, void *job) {
  return (*(void **)job = PyCapsule_GetPointer(capsule, job_name)) != NULL;
}

static PyObject *job_launch(PyObject *module, PyObject *args) {
  (void)module;
  kiln_job *job;
  long long blocks;
  int threads, shared_bytes;
  const char *given;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "O&Liiy#", unwrap_job, &job, &blocks, &threads, &shared_bytes, &given, &size))
    return NULL;
  if (size > MAX_PARAMS_BYTES)
    return PyErr_Format(PyExc_ValueError, "a kernel takes at most %d bytes", MAX_PARAMS_BYTES);
  /* The driver reads as many bytes as the kernel declares, however few were given. */
  _Alignas(16) char params[MAX_PARAMS_BYTES] = {0};
  memcpy(params, given, size);
  return none_if(succeeded(kiln_job_launch_own(job, blocks, threads, shared_bytes, params)));
}

static PyObject *job_memory(PyObject *module, PyObject *args) {
  (void)module;
  kiln_job *job;
  long long bytes;
  int zeroed;
  if (!PyArg_ParseTuple(args, "O&Lp", unwrap_job, &job, &bytes, &zeroed)) return NULL;
  if (bytes < 0) return PyErr_Format(PyExc_ValueError, "a size cannot be negative");
  return PyLong_FromVoidPtr((zeroed ? kiln_job_zeroed : kiln_job_workspace)(job, bytes));
}

static PyObject *job_num_sms(PyObject *module, PyObject *args) {
  (void)module;
  kiln_job *job;
  return PyArg_ParseTuple(args, "O&", unwrap_job, &job) ? PyLong_FromLong(kiln_job_num_sms(job)) : NULL;
}

PyMethodDef family_functions[] = {{"register_family", register_family, METH_VARARGS, NULL},
                                  {"job_launch", job_launch, METH_VARARGS, NULL},
                                  {"job_memory", job_memory, METH_VARARGS, NULL},
                                  {"job_num_sms", job_num_sms, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
