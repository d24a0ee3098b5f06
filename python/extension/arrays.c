/* Viewing the caller's arrays through DLPack, and making new ones with the caller's library. */
#include "extension.h"

/* Interned once, since every call looks them up. */
static PyObject *export_name, *empty_name, *stream_name;

bool arrays_import(void) {
  export_name = PyUnicode_InternFromString("export");
  empty_name = PyUnicode_InternFromString("empty");
  stream_name = PyUnicode_InternFromString("current_stream");
  return export_name && empty_name && stream_name;
}

void arrays_close(array_set *arrays) { Py_CLEAR(arrays->held); }

bool arrays_hold(array_set *arrays, PyObject *object) {
  if (object && !arrays->held) arrays->held = PyList_New(0);
  bool held = object && arrays->held && PyList_Append(arrays->held, object) == 0;
  Py_XDECREF(object);
  return held;
}

static bool check_version(DLPackVersion version) {
  if (version.major == DLPACK_MAJOR_VERSION) return true;
  PyErr_Format(PyExc_BufferError, "Kiln reads DLPack %d, not %u", DLPACK_MAJOR_VERSION, version.major);
  return false;
}

/* The capsule is left unconsumed, so it frees its tensor when the set lets go of it. */
static bool describe_capsule(PyObject *capsule, DLTensor *tensor) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    *tensor = ((const DLManagedTensor *)PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
    return true;
  }
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!managed || !check_version(managed->version)) return false;
  *tensor = managed->dl_tensor;
  return true;
}

static bool describe(array_set *arrays, PyObject *array, PyObject *name, bool written, DLTensor *tensor) {
  if (!written && torch_describe(arrays->library, array, tensor)) return true;
  PyObject *capsule =
      PyObject_CallMethodObjArgs(arrays->library, export_name, array, name, written ? Py_True : Py_False, NULL);
  return arrays_hold(arrays, capsule) && describe_capsule(capsule, tensor);
}

static kiln_dtype dtype_of(DLDataType type) {
  static const DLDataType types[KILN_DTYPE_COUNT] = {[KILN_FLOAT32] = {kDLFloat, 32, 1},
                                                     [KILN_FLOAT16] = {kDLFloat, 16, 1},
                                                     [KILN_BFLOAT16] = {kDLBfloat, 16, 1},
                                                     [KILN_INT32] = {kDLInt, 32, 1},
                                                     [KILN_INT64] = {kDLInt, 64, 1},
                                                     [KILN_BOOL] = {kDLBool, 8, 1},
                                                     [KILN_FLOAT8_E4M3] = {kDLFloat8_e4m3fn, 8, 1},
                                                     [KILN_FLOAT8_E5M2] = {kDLFloat8_e5m2, 8, 1}};
  for (int dtype = KILN_NO_DTYPE + 1; dtype < KILN_DTYPE_COUNT; dtype++)
    if (type.code == types[dtype].code && type.bits == types[dtype].bits && type.lanes == 1) return (kiln_dtype)dtype;
  return KILN_NO_DTYPE;
}

/* Raises with a format that takes the array's name and one of its attributes. */
static bool refuse(PyObject *type, const char *format, PyObject *name, PyObject *array, const char *attribute) {
  PyObject *value = PyObject_GetAttrString(array, attribute);
  if (value) PyErr_Format(type, format, name, value);
  Py_XDECREF(value);
  return false;
}

bool arrays_view(array_set *arrays, PyObject *array, PyObject *name, bool written, kiln_tensor *view) {
  DLTensor tensor;
  if (!describe(arrays, array, name, written, &tensor)) return false;

  kiln_dtype dtype = dtype_of(tensor.dtype);
  DLDeviceType place = tensor.device.device_type;
  if (dtype == KILN_NO_DTYPE)
    return refuse(
        PyExc_TypeError,
        "%U has the dtype %S; Kiln has float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int32, int64 and bool",
        name, array, "dtype");
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA)
    return refuse(PyExc_ValueError, "%U is on the device %S; Kiln runs on the CPU and on CUDA", name, array, "device");
  if (tensor.ndim > KILN_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "%U has %d dimensions; the limit is %d", name, tensor.ndim, KILN_MAX_RANK);
    return false;
  }

  void *data = tensor.data ? (char *)tensor.data + tensor.byte_offset : NULL;
  *view =
      kiln_tensor_view(data, dtype, place == kDLCUDA ? tensor.device.device_id : KILN_CPU, tensor.ndim, tensor.shape);
  for (int axis = 0; tensor.strides && axis < tensor.ndim; axis++) view->strides[axis] = tensor.strides[axis];
  return true;
}

static bool read_address(PyObject *number, void **address) {
  *address = PyLong_AsVoidPtr(number);
  return *address || !PyErr_Occurred();
}

PyObject *arrays_allocate(array_set *arrays, kiln_tensor *tensor) {
  arrays->torch_allocates = arrays->torch_allocates || torch_allocates(arrays->library, tensor->device);
  if (arrays->torch_allocates) return torch_allocate(tensor);
  PyObject *shape = tuple_of(tensor->shape, tensor->rank);
  PyObject *dtype = shape ? PyUnicode_FromString(kiln_dtype_name(tensor->dtype)) : NULL;
  PyObject *device = dtype ? PyLong_FromLong(tensor->device) : NULL;
  PyObject *made = device ? PyObject_CallMethodObjArgs(arrays->library, empty_name, shape, dtype, device, NULL) : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(dtype);
  Py_XDECREF(device);
  PyObject *array, *address;
  if (!arrays_hold(arrays, made) || !PyArg_UnpackTuple(made, "empty", 2, 2, &array, &address)) return NULL;
  return read_address(address, &tensor->data) ? Py_NewRef(array) : NULL;
}

bool arrays_stream(const array_set *arrays, int32_t device, void **stream) {
  *stream = NULL;
  if (device == KILN_CPU || torch_stream(arrays->library, device, stream)) return true;
  PyObject *ordinal = PyLong_FromLong(device);
  PyObject *handle = ordinal ? PyObject_CallMethodObjArgs(arrays->library, stream_name, ordinal, NULL) : NULL;
  bool found = handle && read_address(handle, stream);
  Py_XDECREF(ordinal);
  Py_XDECREF(handle);
  return found;
}
