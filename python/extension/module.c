/* The module kiln._native. */
#include "extension.h"

static PyObject *native_version(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return PyUnicode_FromString(kiln_version());
}

static PyObject *native_add_nvrtc_folder(PyObject *module, PyObject *args) {
  (void)module;
  const char *folder;
  if (!PyArg_ParseTuple(args, "y", &folder)) return NULL;
  kiln_nvrtc_add_folder(folder);
  return Py_NewRef(Py_None);
}

static PyObject *native_synchronize(PyObject *module, PyObject *args) {
  (void)module;
  int device;
  if (!PyArg_ParseTuple(args, "i", &device)) return NULL;
  kiln_status status;
  UNLOCKED(status, kiln_synchronize(device, NULL));
  return none_if(succeeded(status));
}

static PyMethodDef functions[] = {{"version", native_version, METH_NOARGS, NULL},
                                  {"add_nvrtc_folder", native_add_nvrtc_folder, METH_VARARGS, NULL},
                                  {"run", native_run, METH_VARARGS, NULL},
                                  {"shape_outputs", native_shape_outputs, METH_VARARGS, NULL},
                                  {"tables", native_tables, METH_NOARGS, NULL},
                                  {"synchronize", native_synchronize, METH_VARARGS, NULL},
                                  {"last_operators", native_last_operators, METH_NOARGS, NULL},
                                  {"compile_count", native_compile_count, METH_NOARGS, NULL},
                                  {"load_model", native_load_model, METH_VARARGS, NULL},
                                  {"create_model", native_create_model, METH_VARARGS, NULL},
                                  {"model_property", native_model_property, METH_VARARGS, NULL},
                                  {"check_tokens", native_check_tokens, METH_VARARGS, NULL},
                                  {"warm_up", native_warm_up, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kiln._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
  PyMethodDef *const more[] = {torch_functions, operator_functions, family_functions, bench_functions};
  PyObject *module = arrays_import() ? PyModule_Create(&definition) : NULL;
  for (int i = 0; module && i < KILN_COUNT(more); i++)
    if (PyModule_AddFunctions(module, more[i]) < 0) Py_CLEAR(module);
  return module;
}
