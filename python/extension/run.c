/* Running any operation, by its table of fields. */
#include "extension.h"

/* An operation with its fields' names as interned strings, which a call's are too as a rule. */
typedef struct {
  const kiln_operation *operation;
  PyObject *names[KILN_MAX_FIELDS];
} named_operation;

/* The process has one, made on first use. It is never destroyed, since a CUDA graph may still hold its kernels. */
kiln_context *shared_context(void) {
  static kiln_context *context;
  return context || succeeded(kiln_context_create(NULL, &context)) ? context : NULL;
}

/* Reads a tensor that has no memory, from its dtype's name and its shape. */
static bool read_outline(PyObject *value, const char *name, kiln_tensor *tensor) {
  PyObject *dtype, *sizes;
  int32_t code;
  if (!PyArg_ParseTuple(value, "OO!", &dtype, &PyList_Type, &sizes) || !read_dtype(dtype, name, &code)) return false;
  int64_t shape[KILN_MAX_RANK] = {0};
  int rank = (int)PyList_Size(sizes);
  for (int axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++)
    if (!read_integer(PyList_GetItem(sizes, axis), name, &shape[axis])) return false;
  *tensor = kiln_tensor_view(NULL, (kiln_dtype)code, KILN_CPU, rank, shape);
  return true;
}

static bool read_tensor(python_call *call, const kiln_field *field, PyObject *name, PyObject *value) {
  kiln_tensor *tensor = kiln_member(&call->args.header, field->offset);
  if (field->type == KILN_FIELD_OUTPUT && PyUnicode_Check(value)) return read_dtype(value, field->name, &tensor->dtype);
  if (!call->arrays.library) return read_outline(value, field->name, tensor);
  if (!arrays_view(&call->arrays, value, name, field_is_written(field), tensor)) return false;
  call->given |= (uint64_t)1 << (field - call->operation->fields);
  call->device = tensor->device; /* the library refuses a mixture */
  return true;
}

static bool read_field(python_call *call, const kiln_field *field, PyObject *name, PyObject *value) {
  void *member = kiln_member(&call->args.header, field->offset);
  switch (field->type) {
  case KILN_FIELD_REAL: return read_real(value, field->name, member);
  case KILN_FIELD_INTEGER: return read_integer(value, field->name, member);
  case KILN_FIELD_FLAG: return (*(int32_t *)member = PyObject_IsTrue(value)) >= 0;
  case KILN_FIELD_CHOICE: return read_choice(value, field->name, field->choices, member);
  case KILN_FIELD_TEXT: return read_text(value, field->name, member);
  case KILN_FIELD_HANDLE: return (*(void **)member = PyCapsule_GetPointer(value, field->name)) != NULL;
  default: return read_tensor(call, field, name, value);
  }
}

const kiln_field *call_field(const python_call *call, PyObject *name) {
  const kiln_operation *operation = call->operation;
  for (int i = 0; i < operation->field_count; i++)
    if (call->names[i] == name) return &operation->fields[i];
  for (int i = 0; i < operation->field_count && PyUnicode_Check(name); i++)
    if (PyUnicode_Compare(call->names[i], name) == 0) return &operation->fields[i];
  PyErr_Format(PyExc_TypeError, "%s has no field %R", operation->name, name);
  return NULL;
}

static bool read_fields(python_call *call, PyObject *fields) {
  kiln_operation_init(call->operation, &call->args.header, call->operation->args_size);
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(fields, &at, &name, &value);) {
    if (value == Py_None) continue;
    const kiln_field *field = call_field(call, name);
    if (!field || !read_field(call, field, name, value)) return false;
  }
  return true;
}

bool call_read(python_call *call, PyObject *fields, PyObject *options) {
  return read_options(options, &call->options) && read_fields(call, fields);
}

bool call_make_output(python_call *call, int field, PyObject *fields) {
  PyObject *array = arrays_allocate(&call->arrays, call_tensor(call, field));
  bool stored = array && PyDict_SetItem(fields, call->names[field], array) == 0;
  Py_XDECREF(array);
  return stored;
}

bool call_make_outputs(python_call *call, PyObject *fields) {
  if (!succeeded(kiln_args_shape_outputs(&call->args.header))) return false;
  for (int i = 0; i < call->operation->field_count; i++) {
    if (call->operation->fields[i].type != KILN_FIELD_OUTPUT || (call->given >> i & 1)) continue;
    if (kiln_tensor_present(call_tensor(call, i)) && !call_make_output(call, i, fields)) return false;
  }
  return true;
}

/* Scratch is one more array of the call's. Its library orders any reuse on the current stream, and keeps the memory of
 * a captured call for its graph. An exception raised here stays pending until kiln_run() has returned. */
static kiln_status allocate_scratch(void *allocator, int32_t device, uint64_t bytes, void *stream, void **memory) {
  (void)stream;
  python_call *call = allocator;
  kiln_tensor scratch = kiln_tensor_view(NULL, KILN_BOOL, device, 1, (int64_t[]){(int64_t)bytes});
  PyEval_RestoreThread(call->thread);
  bool allocated = arrays_hold(&call->arrays, arrays_allocate(&call->arrays, &scratch));
  call->thread = PyEval_SaveThread();
  *memory = scratch.data;
  return allocated ? KILN_OK : KILN_FAIL(KILN_OUT_OF_MEMORY, "no scratch memory");
}

static void release_with_arrays(void *allocator, int32_t device, void *memory, void *stream) {
  (void)allocator, (void)device, (void)memory, (void)stream;
}

bool call_launch(python_call *call) {
  kiln_options *options = &call->options;
  kiln_context *context = shared_context();
  if (!context || !arrays_stream(&call->arrays, call->device, &options->stream)) return false;
  if (call->device != KILN_CPU) {
    options->allocate = allocate_scratch;
    options->release = release_with_arrays;
    options->allocator = call;
  }
  call->thread = PyEval_SaveThread();
  kiln_status status = kiln_run(context, &call->args.header, options);
  PyEval_RestoreThread(call->thread);
  return succeeded(status);
}

/* Gives a number that holds the address of a new named_operation, which lasts as long as the process. */
static PyObject *name_fields(PyObject *name) {
  const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
  const kiln_operation *operation = text ? kiln_operation_named(text) : NULL;
  if (!operation) return text ? PyErr_Format(PyExc_ValueError, "there is no operation named %s", text) : NULL;
  named_operation *named = PyMem_Calloc(1, sizeof *named);
  if (!named) return PyErr_NoMemory();
  named->operation = operation;
  for (int i = 0; i < operation->field_count; i++)
    named->names[i] = PyUnicode_InternFromString(operation->fields[i].name);
  PyObject *address = PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(named);
  if (!address) PyMem_Free(named);
  return address;
}

static const named_operation *operation_named(PyObject *name) {
  static PyObject *known; /* by name */
  if (!known && !(known = PyDict_New())) return NULL;
  PyObject *address = PyDict_GetItemWithError(known, name);
  if (!address) {
    address = name_fields(name);
    bool added = address && PyDict_SetItem(known, name, address) == 0;
    Py_XDECREF(address);
    if (!added) return NULL;
  }
  return PyLong_AsVoidPtr(address);
}

bool call_begin(python_call *call, PyObject *name, PyObject *library) {
  const named_operation *named = operation_named(name);
  if (!named) return false;
  call->operation = named->operation; /* member by member, since `args` is large and is set up later */
  call->names = named->names;
  call->arrays = (array_set){library};
  call->given = 0;
  call->device = KILN_CPU;
  return true;
}

PyObject *native_run(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *operation, *library, *fields, *options;
  if (!PyArg_ParseTuple(args, "UOO!O!", &operation, &library, &PyDict_Type, &fields, &PyDict_Type, &options))
    return NULL;
  python_call call;
  if (!call_begin(&call, operation, library)) return NULL;
  bool done = call_read(&call, fields, options) && call_make_outputs(&call, fields) && call_launch(&call);
  arrays_close(&call.arrays);
  return done ? Py_NewRef(Py_None) : NULL;
}

bool read_call(PyObject *given, viewed_call *viewed) {
  PyObject *name, *library, *fields, *options;
  python_call call;
  if (!PyArg_ParseTuple(given, "UOO!O!", &name, &library, &PyDict_Type, &fields, &PyDict_Type, &options) ||
      !call_begin(&call, name, library))
    return false;
  bool done = call_read(&call, fields, options) && call_make_outputs(&call, fields) &&
              arrays_stream(&call.arrays, call.device, &call.options.stream);
  if (!done) arrays_close(&call.arrays);
  viewed->args = call.args, viewed->options = call.options, viewed->arrays = call.arrays;
  return done;
}

PyObject *native_shape_outputs(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *name, *fields;
  python_call call;
  if (!PyArg_ParseTuple(args, "UO!", &name, &PyDict_Type, &fields) || !call_begin(&call, name, NULL) ||
      !read_fields(&call, fields) || !succeeded(kiln_args_shape_outputs(&call.args.header)))
    return NULL;
  PyObject *outputs = PyDict_New();
  for (int i = 0; outputs && i < call.operation->field_count; i++) {
    const kiln_field *field = &call.operation->fields[i];
    const kiln_tensor *tensor = kiln_member(&call.args.header, field->offset);
    if (field->type != KILN_FIELD_OUTPUT || !kiln_tensor_present(tensor)) continue;
    PyObject *outline = Py_BuildValue("sN", kiln_dtype_name(tensor->dtype), tuple_of(tensor->shape, tensor->rank));
    if (!outline || PyDict_SetItemString(outputs, field->name, outline) < 0) Py_CLEAR(outputs);
    Py_XDECREF(outline);
  }
  return outputs;
}

PyObject *native_last_operators(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  const kiln_artifact *artifact = kiln_last_artifact();
  int count = artifact ? 1 + artifact->child_count : 0;
  PyObject *names = PyList_New(count);
  for (int i = 0; names && i < count; i++) {
    kiln_operator_name name = kiln_operator_name_of(i == 0 ? artifact->op : artifact->children[i - 1].op);
    PyObject *text = PyUnicode_FromString(name.text);
    if (!text || PyList_SetItem(names, i, text) < 0) Py_CLEAR(names);
  }
  return names;
}

PyObject *native_compile_count(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  const kiln_context *context = shared_context();
  return context ? PyLong_FromLongLong(kiln_kernel_cache_compiles(context->kernels)) : NULL;
}
