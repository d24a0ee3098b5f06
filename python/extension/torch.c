/* A short cut for ordinary PyTorch tensors, which spares an eager call the Python methods of kiln._torch.Torch.
 * Whatever it declines goes to those. */
#include "torch.h"

torch_objects torch;

typedef struct {
  const char *name;
  PyObject **object;
} named_object;

/* clang-format off */
static const named_object attributes[] = {
    {"library", &torch.library},           {"tensor_type", &torch.tensor_type},   {"parameter_type", &torch.parameter_type},
    {"dtypes", &torch.dtypes},             {"dtype_names", &torch.dtype_names},   {"rules", &torch.rules},
    {"apply", &torch.apply},               {"forward_ad", &torch.forward_ad},     {"grad_enabled", &torch.grad_enabled},
    {"autocasting", &torch.autocasting},   {"mode_count", &torch.mode_count},     {"tracing", &torch.tracing},
    {"current_gpu", &torch.current_gpu},   {"empty_on_cpu", &torch.empty_on_cpu}, {"empty_on_gpu", &torch.empty_on_gpu},
    {"transforming", &torch.transforming}};

static const named_object names[] = {
    {"requires_grad", &torch.name.requires_grad}, {"is_neg", &torch.name.is_neg},     {"dtype", &torch.name.dtype},
    {"__torch_dispatch__", &torch.name.dispatch}, {"stream", &torch.name.stream},     {"rule", &torch.name.rule},
    {"_current_level", &torch.name.level},        {"autocast", &torch.name.autocast}, {"inputs", &torch.name.inputs},
    {"outputs", &torch.name.outputs},             {"written", &torch.name.written},   {"keep", &torch.name.keep},
    {"save", &torch.name.save},                   {"to_save", &torch.name.to_save},   {"call", &torch.name.call},
    {"materialize_grads", &torch.name.materialize_grads}};
/* clang-format on */

static PyObject *adopt_torch(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *objects, *exchange;
  if (!PyArg_ParseTuple(args, "OO", &objects, &exchange)) return NULL;
  for (int i = 0; i < KILN_COUNT(names); i++)
    if (!(*names[i].object = PyUnicode_InternFromString(names[i].name))) return NULL;
  for (int i = 0; i < KILN_COUNT(attributes); i++)
    if (!(*attributes[i].object = PyObject_GetAttrString(objects, attributes[i].name))) return NULL;
  torch.exchange = NULL;
  if (PyCapsule_IsValid(exchange, "dlpack_exchange_api")) {
    const DLPackExchangeAPI *table = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    if (table->header.version.major == DLPACK_MAJOR_VERSION) torch.exchange = table;
  }
  return Py_NewRef(Py_None);
}

/* ---- Choosing a call's route ---- */

typedef enum { DIRECT, AUTOGRAD, DISPATCHER } call_route;

static bool is_ordinary(PyObject *value) {
  const PyObject *type = (PyObject *)Py_TYPE(value);
  return type == torch.tensor_type || type == torch.parameter_type;
}

static bool dispatches(PyObject *tensor) {
  PyObject *inherited = PyObject_GetAttr(torch.tensor_type, torch.name.dispatch);
  bool own = inherited && !was(PyObject_GetAttr((PyObject *)Py_TYPE(tensor), torch.name.dispatch), inherited);
  Py_XDECREF(inherited);
  return own;
}

static call_route route_of(PyObject *fields) {
  call_route route = DIRECT;
  PyObject *value;
  for (Py_ssize_t at = 0; PyDict_Next(fields, &at, NULL, &value);) {
    if (!is_tensor(value)) continue;
    if (!is_ordinary(value) && dispatches(value)) return DISPATCHER;
    if (route == DIRECT && was(PyObject_GetAttr(value, torch.name.requires_grad), Py_True)) route = AUTOGRAD;
    if (PyErr_Occurred()) return DISPATCHER;
  }
  return route == AUTOGRAD && was(PyObject_CallNoArgs(torch.grad_enabled), Py_True) ? AUTOGRAD : DIRECT;
}

static PyObject *torch_route(PyObject *module, PyObject *fields) {
  (void)module;
  call_route route = route_of(fields);
  return PyErr_Occurred() ? NULL : PyLong_FromLong(route);
}

/* These two take over a new reference, which may be NULL. */
static bool was_false(PyObject *result) {
  bool is_false = result && PyObject_Not(result) == 1;
  Py_XDECREF(result);
  return is_false;
}

static bool was_number(PyObject *result, long expected) {
  bool same = result && PyLong_AsLong(result) == expected;
  Py_XDECREF(result);
  return same;
}

/* Whether none of PyTorch's modes bears on the operation. */
static bool unobserved(PyObject *operation) {
  PyObject *rule = PyDict_GetItem(torch.rules, operation);
  return rule && was_false(PyObject_CallNoArgs(torch.mode_count)) && was_false(PyObject_CallNoArgs(torch.tracing)) &&
         was_number(PyObject_GetAttr(torch.forward_ad, torch.name.level), -1) &&
         (was_false(PyObject_GetAttr(rule, torch.name.autocast)) || was_false(PyObject_CallNoArgs(torch.autocasting)));
}

static PyObject *run_if_ordinary(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  if (count != 4 || !PyDict_Check(args[2]) || !PyDict_Check(args[3]))
    return PyErr_Format(PyExc_TypeError, "run_if_ordinary() takes an operation's name, an array and two dicts");
  PyObject *operation = args[0], *fields = args[2], *options = args[3];
  if (!is_ordinary(args[1])) return Py_NewRef(Py_False);
  const PyObject *stream = PyDict_GetItem(options, torch.name.stream);
  call_route route = (!stream || stream == Py_None) && unobserved(operation) ? route_of(fields) : DISPATCHER;
  if (route == DISPATCHER) return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
  bool done = route == DIRECT ? run_operation(operation, torch.library, fields, options)
                              : autograd_record(operation, fields, options, Py_None);
  return done ? Py_NewRef(Py_True) : NULL;
}

PyMethodDef torch_functions[] = {{"adopt_torch", adopt_torch, METH_VARARGS, NULL},
                                 {"torch_route", torch_route, METH_O, NULL},
                                 {"run_if_ordinary", (PyCFunction)(void (*)(void))run_if_ordinary, METH_FASTCALL, NULL},
                                 {"record", native_record, METH_VARARGS, NULL},
                                 {"forward", native_forward, METH_VARARGS, NULL},
                                 {NULL, NULL, 0, NULL}};

/* ---- Reading and making tensors ---- */

static bool serves(const PyObject *library) { return library == torch.library && torch.exchange; }

static bool decline(void) {
  PyErr_Clear();
  return false;
}

bool torch_describe(PyObject *library, PyObject *array, DLTensor *tensor) {
  if (!serves(library) || !is_ordinary(array)) return false;
  if (!was(PyObject_CallMethodObjArgs(array, torch.name.is_neg, NULL), Py_False) ||
      torch.exchange->dltensor_from_py_object_no_sync(array, tensor) != 0)
    return decline();
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDA;
}

bool torch_allocates(PyObject *library, int32_t device) {
  return serves(library) &&
         (device == KILN_CPU || was_number(PyObject_CallNoArgs(torch.current_gpu), device) || decline());
}

/* The shape, strides and dtype of a dense tensor, as a borrowed tuple. A program has few, so recent ones are kept. */
static PyObject *outline_of(const kiln_tensor *tensor) {
  enum { KEPT = 61 };
  static struct {
    kiln_tensor tensor;
    PyObject *outline;
  } recent[KEPT];
  uint64_t hash = (uint64_t)tensor->dtype;
  for (int axis = 0; axis < tensor->rank; axis++) hash = hash * 31 + (uint64_t)tensor->shape[axis];
  kiln_tensor *known = &recent[hash % KEPT].tensor;
  PyObject **outline = &recent[hash % KEPT].outline;
  if (!*outline || known->dtype != tensor->dtype || known->rank != tensor->rank ||
      memcmp(known->shape, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape) != 0) {
    PyObject *made =
        Py_BuildValue("NNN", tuple_of(tensor->shape, tensor->rank), tuple_of(tensor->strides, tensor->rank),
                      PyMapping_GetItemString(torch.dtypes, kiln_dtype_name(tensor->dtype)));
    Py_XDECREF(*outline);
    *known = *tensor, *outline = made;
  }
  return *outline;
}

PyObject *torch_allocate(kiln_tensor *tensor) {
  PyObject *outline = Py_XNewRef(outline_of(tensor));
  PyObject *empty = tensor->device == KILN_CPU ? torch.empty_on_cpu : torch.empty_on_gpu;
  PyObject *array = outline ? PyObject_CallObject(empty, outline) : NULL;
  Py_XDECREF(outline);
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
