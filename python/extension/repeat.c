/* Eager calls on plain PyTorch tensors. A program repeats its calls, so what the first of a kind has worked out is
 * kept: the shapes of its outputs, and what its Rule told autograd. A repeat then runs no Python code. */
#include "torch.h"

enum { MOST_KINDS = 4096 }; /* then all are forgotten */

enum { NOTE, INPUTS, SAVED, OUTPUTS }; /* the members of a kiln._autograd.Recording */

/* Calls that differ only in their tensors' addresses. */
typedef struct {
  PyObject *rule;      /* held because its address is in the key */
  PyObject *recording; /* NULL if no tensor wants a gradient, and None if only record() can make such a call */
  int users;           /* the table, and the calls under way, which may release the GIL */
  int made_count;
  struct {
    int field;
    kiln_tensor outline;
  } made[];
} call_kind;

static kiln_map kinds;

static void release(call_kind *kind) {
  if (!kind || --kind->users) return;
  Py_DECREF(kind->rule);
  Py_XDECREF(kind->recording);
  PyMem_Free(kind);
}

static void forget_kinds(void) {
  kiln_map old = kinds;
  kinds = (kiln_map){0};
  for (size_t at = 0; at < old.capacity; at++) release(old.slots[at].value);
  free(old.slots);
}

/* ---- The first call of a kind ---- */

/* Lists the outputs that the call has left in `fields`. */
static bool list_made(call_kind *kind, python_call *call, PyObject *fields) {
  for (int i = 0; i < call->operation->field_count; i++) {
    if (call->operation->fields[i].type != KILN_FIELD_OUTPUT || (call->given >> i & 1)) continue;
    PyObject *array = PyDict_GetItem(fields, call->names[i]);
    if (!array || !is_tensor(array)) continue;
    kiln_tensor *outline = &kind->made[kind->made_count].outline;
    if (!arrays_view(&call->arrays, array, call->names[i], false, outline)) return false;
    *outline = kiln_tensor_view(NULL, outline->dtype, outline->device, outline->rank, outline->shape);
    kind->made[kind->made_count++].field = i;
  }
  return true;
}

static bool remember(kiln_hash key, python_call *call, PyObject *fields, PyObject *rule, PyObject *recording) {
  size_t outputs = 0;
  for (int i = 0; i < call->operation->field_count; i++)
    outputs += call->operation->fields[i].type == KILN_FIELD_OUTPUT;
  call_kind *kind = PyMem_Malloc(sizeof *kind + outputs * sizeof *kind->made);
  if (!kind) return PyErr_NoMemory();
  *kind = (call_kind){Py_NewRef(rule), Py_XNewRef(recording), .users = 1};
  bool listed = list_made(kind, call, fields);
  if (kinds.count >= MOST_KINDS) forget_kinds();
  if (!listed || kiln_map_get(&kinds, key) || kiln_map_put(&kinds, key, kind) != KILN_OK) release(kind);
  return listed;
}

/* ---- Repeats ---- */

/* A tuple of the fields that a member of the recording names, after `start` places that are left empty. */
static PyObject *gather(PyObject *fields, PyObject *recording, int member, Py_ssize_t start) {
  PyObject *names = PyTuple_GetItem(recording, member);
  Py_ssize_t count = PyTuple_Size(names);
  PyObject *values = PyTuple_New(start + count);
  for (Py_ssize_t i = 0; values && i < count; i++)
    PyTuple_SetItem(values, start + i, Py_NewRef(PyDict_GetItem(fields, PyTuple_GetItem(names, i))));
  return values;
}

/* The end of record(). Autograd gives the very tensors that it is handed their place in its graph. */
static bool attach(PyObject *recording, PyObject *fields, PyObject *options) {
  PyObject *saved = gather(fields, recording, SAVED, 0), *outputs = gather(fields, recording, OUTPUTS, 0);
  PyObject *parcel =
      saved && outputs ? PyTuple_Pack(4, PyTuple_GetItem(recording, NOTE), options, saved, outputs) : NULL;
  PyObject *arguments = parcel ? gather(fields, recording, INPUTS, 1) : NULL;
  if (arguments) PyTuple_SetItem(arguments, 0, Py_NewRef(parcel));
  PyObject *results = arguments ? PyObject_CallObject(torch.apply, arguments) : NULL;
  Py_XDECREF(saved);
  Py_XDECREF(outputs);
  Py_XDECREF(parcel);
  Py_XDECREF(arguments);
  Py_XDECREF(results);
  return results;
}

PyObject *native_forward(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  if (count < 2 || !PyTuple_Check(args[1]) || PyTuple_Size(args[1]) != 4)
    return PyErr_Format(PyExc_TypeError, "forward() takes a context and a tuple of four");
  PyObject *context = args[0], *parcel = args[1];
  bool left = PyObject_SetAttr(context, torch.name.note, PyTuple_GetItem(parcel, 0)) == 0 &&
              PyObject_SetAttr(context, torch.name.options, PyTuple_GetItem(parcel, 1)) == 0 &&
              PyObject_SetAttr(context, torch.name.to_save, PyTuple_GetItem(parcel, 2)) == 0 &&
              PyObject_SetAttr(context, torch.name.materialize_grads, Py_False) == 0;
  return left ? Py_NewRef(PyTuple_GetItem(parcel, 3)) : NULL;
}

static bool repeat(call_kind *kind, python_call *call, PyObject *fields, PyObject *options) {
  bool done = true;
  kind->users++;
  for (int i = 0; done && i < kind->made_count; i++) {
    int field = kind->made[i].field;
    *call_tensor(call, field) = kind->made[i].outline;
    done = call_make_output(call, field, fields);
  }
  done = done && call_launch(call) && (!kind->recording || attach(kind->recording, fields, options));
  release(kind);
  return done;
}

/* ---- Either ---- */

static bool run_read(python_call *call, PyObject *name, PyObject *rule, PyObject *fields, PyObject *options,
                     uint64_t wanted) {
  kiln_signature signature;
  kiln_sign(&signature, call->operation, &call->args.header, NULL, (int64_t)(wanted << KILN_MAX_FIELDS | call->given),
            1);
  kiln_hash key = {signature.hash.low, signature.hash.high ^ (uintptr_t)rule};
  call_kind *kind = signature.valid ? kiln_map_get(&kinds, key) : NULL;
  if (kind && kind->recording != Py_None) return repeat(kind, call, fields, options);

  PyObject *recording = wanted ? PyObject_CallFunctionObjArgs(torch.record, name, fields, options, NULL) : NULL;
  bool done = wanted ? recording != NULL : call_make_outputs(call, fields) && call_launch(call);
  if (done && signature.valid && !kind) done = remember(key, call, fields, rule, recording);
  Py_XDECREF(recording);
  return done;
}

/* Whether every tensor is an ordinary one in a field for tensors. `wanted` gets the fields that need a gradient. */
static bool is_plain(const python_call *call, PyObject *fields, uint64_t *wanted) {
  bool records = was(PyObject_CallNoArgs(torch.grad_enabled), Py_True);
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(fields, &at, &name, &value);) {
    if (value == Py_None || !(is_ordinary(value) || is_tensor(value))) continue;
    const kiln_field *field = call_field(call, name);
    if (!field || !kiln_field_is_tensor(field) || !is_ordinary(value)) return false;
    if (records && was(PyObject_GetAttr(value, torch.name.requires_grad), Py_True))
      *wanted |= (uint64_t)1 << (field - call->operation->fields);
    if (PyErr_Occurred()) return false;
  }
  return !*wanted || was(PyObject_CallNoArgs(torch.transforming), Py_False);
}

PyObject *run_if_plain(PyObject *name, PyObject *rule, PyObject *fields, PyObject *options) {
  python_call call;
  uint64_t wanted = 0;
  if (!call_begin(&call, name, torch.library) || !is_plain(&call, fields, &wanted))
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
  bool done = call_read(&call, fields, options) && run_read(&call, name, rule, fields, options, wanted);
  arrays_close(&call.arrays);
  return done ? Py_NewRef(Py_True) : NULL;
}
