/* A short cut for ordinary PyTorch tensors, which spares an eager call the Python methods of kiln._torch.Torch.
 * Whatever it declines goes to those. */
#include "extension.h"

/* What adopt_torch() was given, kept for the life of the process. */
static struct {
  PyObject *library, *tensor_type, *parameter_type, *dtypes, *grad_enabled, *current_gpu, *empty_on_cpu, *empty_on_gpu;
  PyObject *requires_grad, *is_neg, *dispatch; /* attributes' names */
  const DLPackExchangeAPI *exchange;           /* NULL before PyTorch 2.10 */
} torch;

PyObject *native_adopt_torch(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *exchange;
  if (!PyArg_ParseTuple(args, "OOOO!OOOOO", &torch.library, &torch.tensor_type, &torch.parameter_type, &PyDict_Type,
                        &torch.dtypes, &torch.grad_enabled, &torch.current_gpu, &torch.empty_on_cpu,
                        &torch.empty_on_gpu, &exchange))
    return NULL;
  Py_INCREF(args);
  torch.exchange = NULL;
  if (PyCapsule_IsValid(exchange, "dlpack_exchange_api")) {
    const DLPackExchangeAPI *table = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    if (table->header.version.major == DLPACK_MAJOR_VERSION) torch.exchange = table;
  }
  torch.requires_grad = PyUnicode_InternFromString("requires_grad");
  torch.is_neg = PyUnicode_InternFromString("is_neg");
  torch.dispatch = PyUnicode_InternFromString("__torch_dispatch__");
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Takes over a new reference, which may be NULL. */
static bool was(PyObject *result, const PyObject *expected) {
  bool same = result && result == expected;
  Py_XDECREF(result);
  return same;
}

static bool is_ordinary(PyObject *value) {
  const PyObject *type = (PyObject *)Py_TYPE(value);
  return type == torch.tensor_type || type == torch.parameter_type;
}

static bool dispatches(PyObject *tensor) {
  PyObject *inherited = PyObject_GetAttr(torch.tensor_type, torch.dispatch);
  bool own = inherited && !was(PyObject_GetAttr((PyObject *)Py_TYPE(tensor), torch.dispatch), inherited);
  Py_XDECREF(inherited);
  return own;
}

PyObject *native_torch_route(PyObject *module, PyObject *fields) {
  (void)module;
  enum { DIRECT, AUTOGRAD, DISPATCHER };
  long route = DIRECT;
  PyObject *value;
  for (Py_ssize_t at = 0; route != DISPATCHER && PyDict_Next(fields, &at, NULL, &value);) {
    bool ordinary = is_ordinary(value);
    if (!ordinary && !PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)torch.tensor_type)) continue;
    if (!ordinary && dispatches(value))
      route = DISPATCHER;
    else if (route == DIRECT && was(PyObject_GetAttr(value, torch.requires_grad), Py_True))
      route = AUTOGRAD;
    if (PyErr_Occurred()) return NULL;
  }
  if (route == AUTOGRAD && !was(PyObject_CallNoArgs(torch.grad_enabled), Py_True)) route = DIRECT;
  return PyErr_Occurred() ? NULL : PyLong_FromLong(route);
}

static bool serves(const PyObject *library) { return library == torch.library && torch.exchange; }

static bool decline(void) {
  PyErr_Clear();
  return false;
}

bool torch_describe(PyObject *library, PyObject *array, DLTensor *tensor) {
  if (!serves(library) || !is_ordinary(array)) return false;
  if (!was(PyObject_CallMethodObjArgs(array, torch.is_neg, NULL), Py_False) ||
      torch.exchange->dltensor_from_py_object_no_sync(array, tensor) != 0)
    return decline();
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDA;
}

static bool is_current(int32_t gpu) {
  PyObject *current = PyObject_CallNoArgs(torch.current_gpu);
  bool same = current && PyLong_AsLong(current) == gpu;
  Py_XDECREF(current);
  return same || decline();
}

bool torch_allocates(PyObject *library, int32_t device) {
  return serves(library) && (device == KILN_CPU || is_current(device));
}

PyObject *torch_allocate(kiln_tensor *tensor) {
  PyObject *dtype = PyMapping_GetItemString(torch.dtypes, kiln_dtype_name(tensor->dtype));
  PyObject *shape = dtype ? tuple_of(tensor->shape, tensor->rank) : NULL;
  PyObject *strides = shape ? tuple_of(tensor->strides, tensor->rank) : NULL;
  PyObject *empty = tensor->device == KILN_CPU ? torch.empty_on_cpu : torch.empty_on_gpu;
  PyObject *array = strides ? PyObject_CallFunctionObjArgs(empty, shape, strides, dtype, NULL) : NULL;
  Py_XDECREF(dtype);
  Py_XDECREF(shape);
  Py_XDECREF(strides);
  DLTensor made;
  if (!array || torch.exchange->dltensor_from_py_object_no_sync(array, &made) != 0) {
    Py_XDECREF(array);
    return NULL;
  }
  tensor->data = made.data;
  return array;
}

bool torch_stream(PyObject *library, int32_t device, void **stream) {
  return serves(library) && (torch.exchange->current_work_stream(kDLCUDA, device, stream) == 0 || decline());
}
