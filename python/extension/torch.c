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
    {"dtypes", &torch.dtypes},             {"record", &torch.record},             {"rules", &torch.rules},
    {"apply", &torch.apply},               {"forward_ad", &torch.forward_ad},     {"grad_enabled", &torch.grad_enabled},
    {"autocasting", &torch.autocasting},   {"mode_count", &torch.mode_count},     {"tracing", &torch.tracing},
    {"current_gpu", &torch.current_gpu},   {"empty_on_cpu", &torch.empty_on_cpu}, {"empty_on_gpu", &torch.empty_on_gpu},
    {"transforming", &torch.transforming}, {"is_neg", &torch.is_neg}};

static const named_object names[] = {
    {"requires_grad", &torch.name.requires_grad}, {"stream", &torch.name.stream},     {"_rule", &torch.name.rule},
    {"_current_level", &torch.name.level},        {"autocast", &torch.name.autocast}, {"note", &torch.name.note},
    {"options", &torch.name.options},             {"to_save", &torch.name.to_save},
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

/* Whether none of PyTorch's modes bears on a call. */
static bool unobserved(void) {
  return was_false(PyObject_CallNoArgs(torch.mode_count)) && was_false(PyObject_CallNoArgs(torch.tracing)) &&
         was_number(PyObject_GetAttr(torch.forward_ad, torch.name.level), -1);
}

static bool awaits_casts(PyObject *rule) {
  return !was_false(PyObject_GetAttr(rule, torch.name.autocast)) && !was_false(PyObject_CallNoArgs(torch.autocasting));
}

static PyObject *option(PyObject *options, PyObject *name) {
  PyObject *value = PyDict_Size(options) ? PyDict_GetItem(options, name) : NULL;
  return value == Py_None ? NULL : value;
}

static PyObject *run_if_unobserved(PyObject *operation, PyObject *fields, PyObject *options, bool prepared) {
  PyObject *rule = option(options, torch.name.rule);
  if (!rule) rule = PyDict_GetItem(torch.rules, operation);
  if (rule && (prepared || !(option(options, torch.name.stream) || awaits_casts(rule))) && unobserved())
    return run_if_plain(operation, rule, fields, options);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
}

static PyObject *run_if_ordinary(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  if (count != 4 || !PyDict_Check(args[2]) || !PyDict_Check(args[3]))
    return PyErr_Format(PyExc_TypeError, "run_if_ordinary() takes an operation's name, an array and two dicts");
  return is_ordinary(args[1]) ? run_if_unobserved(args[0], args[2], args[3], false) : Py_NewRef(Py_False);
}

static PyObject *run_prepared(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *operation, *fields, *options;
  if (!PyArg_ParseTuple(args, "UO!O!", &operation, &PyDict_Type, &fields, &PyDict_Type, &options)) return NULL;
  return run_if_unobserved(operation, fields, options, true);
}

PyMethodDef torch_functions[] = {{"adopt_torch", adopt_torch, METH_VARARGS, NULL},
                                 {"run_if_ordinary", (PyCFunction)(void (*)(void))run_if_ordinary, METH_FASTCALL, NULL},
                                 {"run_prepared", run_prepared, METH_VARARGS, NULL},
                                 {"forward", (PyCFunction)(void (*)(void))native_forward, METH_FASTCALL, NULL},
                                 {NULL, NULL, 0, NULL}};

/* ---- Reading and making tensors ---- */

static bool serves(const PyObject *library) { return library == torch.library && torch.exchange; }

static bool decline(void) {
  PyErr_Clear();
  return false;
}

bool torch_describe(PyObject *library, PyObject *array, DLTensor *tensor) {
  if (!serves(library) || !is_ordinary(array)) return false;
  if (!was(PyObject_CallFunctionObjArgs(torch.is_neg, array, NULL), Py_False) ||
      torch.exchange->dltensor_from_py_object_no_sync(array, tensor) != 0)
    return decline();
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDA;
}

bool torch_allocates(PyObject *library, int32_t device) {
  return serves(library) && (device == KILN_CPU || kiln_gpu_count() == 1 ||
                             was_number(PyObject_CallNoArgs(torch.current_gpu), device) || decline());
}

/* The shape, strides and dtype of a dense tensor, as a borrowed tuple. A program has few, so recent ones are kept. */
static PyObject *outline_of(const kiln_tensor *tensor) {
  enum { KEPT = 251 };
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
