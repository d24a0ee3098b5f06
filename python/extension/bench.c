/* What kiln.bench asks of src/measure. kiln/_native.pyi describes these functions. */
#include "extension.h"

#include "measure/agreement.h"
#include "measure/gate.h"
#include "measure/guest.h"
#include "measure/race.h"
#include "measure/report.h"
#include "measure/roofline.h"

static const char guest_name[] = "kiln.guest";

/* The gate's kernel is kept apart, so that it is not counted among those that calls compile. */
static kiln_kernel_cache *gate_kernels(void) {
  static kiln_context *context;
  return context || succeeded(kiln_context_create(NULL, &context)) ? context->kernels : NULL;
}

/* ---- Timing ---- */

typedef struct {
  PyObject *call, *time; /* borrowed */
  PyObject *exception;   /* what it raised */
} python_runner;

/* An ordinary exception retires the runner. Any other, such as KeyboardInterrupt, stays raised and stops the race. */
static kiln_status keep_exception(python_runner *runner) {
  if (PyErr_ExceptionMatches(PyExc_Exception)) {
    PyObject *type, *traceback;
    PyErr_Fetch(&type, &runner->exception, &traceback);
    PyErr_NormalizeException(&type, &runner->exception, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
  }
  return KILN_FAIL(KILN_INVALID, "it raised");
}

static kiln_status call_runner(void *data) {
  python_runner *runner = data;
  PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallNoArgs(runner->call);
  Py_XDECREF(result);
  return result ? KILN_OK : keep_exception(runner);
}

static kiln_status time_runner(void *data, int calls, double *seconds) {
  python_runner *runner = data;
  PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallFunction(runner->time, "Oi", runner->call, calls);
  bool timed = result && read_real(result, "a runtime's time", seconds);
  Py_XDECREF(result);
  return timed ? KILN_OK : keep_exception(runner);
}

static kiln_status report_progress(void *progress, int rounds) {
  PyObject *result = PyErr_Occurred() || PyErr_CheckSignals() ? NULL : PyObject_CallFunction(progress, "i", rounds);
  Py_XDECREF(result);
  return result ? KILN_OK : KILN_FAIL(KILN_INVALID, "the race was stopped");
}

static PyObject *outcome_of(const kiln_runner *runner, int samples) {
  const python_runner *python = runner->data;
  if (python->exception) return Py_NewRef(python->exception);
  if (runner->error[0]) return PyObject_CallFunction(PyExc_RuntimeError, "s", runner->error);
  PyObject *seconds = PyList_New(samples);
  for (int i = 0; seconds && i < samples; i++) {
    PyObject *sample = PyFloat_FromDouble(runner->seconds[i]);
    if (!sample || PyList_SetItem(seconds, i, sample) < 0) Py_CLEAR(seconds);
  }
  const kiln_utilization *busy = &runner->utilization;
  return Py_BuildValue("{sN sd sd si sN sN sN s(ddi)}", "seconds", seconds, "host_seconds", runner->host_seconds,
                       "hertz", runner->hertz, "dropped", runner->dropped, "waits", PyBool_FromLong(runner->waits),
                       "idle", PyBool_FromLong(runner->idle), "strays", PyBool_FromLong(runner->strays), "utilization",
                       busy->mean, busy->peak, busy->samples);
}

static PyObject *run_race(const kiln_race *race, kiln_runner *runners, int count) {
  if (!succeeded(kiln_race_run(race, runners, count))) return NULL;
  PyObject *outcomes = PyList_New(count);
  for (int i = 0; outcomes && i < count; i++) {
    PyObject *outcome = outcome_of(&runners[i], race->samples);
    if (!outcome || PyList_SetItem(outcomes, i, outcome) < 0) Py_CLEAR(outcomes);
  }
  return outcomes;
}

static PyObject *native_race(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *calls, *time, *progress;
  unsigned long long stream;
  int cold, utilization;
  kiln_race race = {.progress = report_progress, .kernels = gate_kernels()};
  if (!race.kernels || !PyArg_ParseTuple(args, "O!O(iK)iippO", &PyTuple_Type, &calls, &time, &race.device, &stream,
                                         &race.warm_up_calls, &race.samples, &cold, &utilization, &progress))
    return NULL;
  race.stream = (void *)(uintptr_t)stream, race.cold = cold, race.utilization = utilization, race.data = progress;

  size_t count = PyTuple_Size(calls), samples = kiln_min(kiln_max(race.samples, 1), KILN_MAX_SAMPLES);
  python_runner *pythons = PyMem_Calloc(count, sizeof *pythons);
  kiln_runner *runners = PyMem_Calloc(count, sizeof *runners);
  double *seconds = PyMem_Calloc(count * samples, sizeof *seconds);
  bool made = pythons && runners && seconds;
  for (size_t i = 0; made && i < count; i++) {
    pythons[i] = (python_runner){PyTuple_GetItem(calls, i), time};
    runners[i] = (kiln_runner){call_runner, time == Py_None ? NULL : time_runner, &pythons[i], seconds + i * samples};
  }
  PyObject *outcomes = made ? run_race(&race, runners, (int)count) : PyErr_NoMemory();
  for (size_t i = 0; made && i < count; i++) Py_XDECREF(pythons[i].exception);
  PyMem_Free(pythons);
  PyMem_Free(runners);
  PyMem_Free(seconds);
  return outcomes;
}

static PyObject *native_hold_stream(PyObject *module, PyObject *args) {
  (void)module;
  int device;
  unsigned long long stream;
  double seconds;
  kiln_kernel_cache *kernels = gate_kernels();
  if (!kernels || !PyArg_ParseTuple(args, "(iK)d", &device, &stream, &seconds)) return NULL;
  return none_if(succeeded(kiln_hold_stream(kernels, device, (void *)(uintptr_t)stream, seconds)));
}

static PyObject *native_roofline(PyObject *module, PyObject *args) {
  (void)module;
  int device, operand_bytes;
  double flops, bytes, certain_bytes;
  kiln_peaks peaks;
  if (!PyArg_ParseTuple(args, "idddi", &device, &flops, &bytes, &certain_bytes, &operand_bytes) ||
      !succeeded(kiln_peaks_of_device(device, &peaks)))
    return NULL;
  return Py_BuildValue("dd", kiln_roofline_seconds(peaks, flops, bytes, operand_bytes),
                       kiln_impossible_seconds(peaks, flops, certain_bytes));
}

/* ---- Comparing and reporting ---- */

static int read_elements(PyObject *pair, void *to) {
  kiln_elements *elements = to;
  unsigned long long address;
  PyObject *dtype;
  if (!PyArg_ParseTuple(pair, "KU", &address, &dtype)) return false;
  *elements = (kiln_elements){(const void *)(uintptr_t)address, KILN_NO_DTYPE};
  return PyUnicode_CompareWithASCIIString(dtype, "float64") == 0 || read_dtype(dtype, "a result", &elements->dtype);
}

static PyObject *native_agreement(PyObject *module, PyObject *args) {
  (void)module;
  kiln_elements found, expected;
  long long count;
  double atol, rtol;
  if (!PyArg_ParseTuple(args, "O&O&Ldd", read_elements, &found, read_elements, &expected, &count, &atol, &rtol))
    return NULL;
  kiln_agreement agreement = kiln_agreement_of(found, expected, count, atol, rtol);
  return Py_BuildValue("Ldd", (long long)agreement.wrong, agreement.largest, agreement.largest_ratio);
}

static PyObject *native_report(PyObject *module, PyObject *args) {
  static const char *const formats[] = {"table", "colored", "json", "csv", "html", NULL};
  (void)module;
  const char *json;
  Py_ssize_t size;
  PyObject *name;
  int32_t format;
  if (!PyArg_ParseTuple(args, "s#O", &json, &size, &name) || !read_choice(name, "format", formats, &format))
    return NULL;
  kiln_results results;
  kiln_text text = {0};
  bool made = succeeded(kiln_results_parse(json, size, "the results", &results)) &&
              succeeded(kiln_report(&results, format, &text));
  PyObject *report = made ? PyUnicode_FromString(text.data) : NULL;
  free(text.data);
  kiln_results_free(&results);
  return report;
}

static PyObject *native_save_report(PyObject *module, PyObject *args) {
  (void)module;
  const char *json, *path;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "s#y", &json, &size, &path)) return NULL;
  kiln_results results;
  bool saved =
      succeeded(kiln_results_parse(json, size, "the results", &results)) && succeeded(kiln_report_save(&results, path));
  kiln_results_free(&results);
  return none_if(saved);
}

/* ---- Users' CUDA kernels ---- */

static void destroy_guest(PyObject *capsule) { kiln_guest_destroy(PyCapsule_GetPointer(capsule, guest_name)); }

static PyObject *parameters_of(const kiln_guest *guest) {
  static const char *const kinds[] = {"other", "int", "uint", "float"};
  PyObject *list = PyList_New(guest->parameter_count);
  for (int i = 0; list && i < guest->parameter_count; i++) {
    const kiln_guest_type *type = &guest->parameters[i];
    PyObject *item = Py_BuildValue("Nsi", PyBool_FromLong(type->pointer), kinds[type->kind], type->bytes);
    if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
  }
  return list;
}

static PyObject *native_compile_guest(PyObject *module, PyObject *args) {
  (void)module;
  const char *options[KILN_MAX_GUEST_OPTIONS];
  kiln_guest_source source = {.options = options};
  PyObject *given;
  if (!PyArg_ParseTuple(args, "ysO!i", &source.path, &source.function, &PyList_Type, &given, &source.arch)) return NULL;
  source.option_count = (int)PyList_Size(given);
  for (int i = 0; i < source.option_count && i < KILN_MAX_GUEST_OPTIONS; i++)
    if (!read_text(PyList_GetItem(given, i), "an option", &options[i])) return NULL;
  kiln_guest *guest = NULL;
  if (!succeeded(kiln_guest_compile(&source, &guest))) return NULL;
  PyObject *capsule = PyCapsule_New(guest, guest_name, destroy_guest);
  if (capsule) return Py_BuildValue("NN", capsule, parameters_of(guest));
  kiln_guest_destroy(guest);
  return NULL;
}

static PyObject *native_launch_guest(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *capsule;
  int device;
  unsigned long long stream;
  cu_launch_config config = {0};
  const char *packed;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "O(iK)((III)(III)I)y#", &capsule, &device, &stream, &config.grid[0], &config.grid[1],
                        &config.grid[2], &config.block[0], &config.block[1], &config.block[2], &config.shared_bytes,
                        &packed, &size))
    return NULL;
  kiln_guest *guest = PyCapsule_GetPointer(capsule, guest_name);
  if (!guest) return NULL;
  if (size != guest->parameter_count * (Py_ssize_t)sizeof(uint64_t))
    return PyErr_Format(PyExc_ValueError, "the kernel takes %d arguments", guest->parameter_count);
  void *arguments[KILN_MAX_GUEST_PARAMETERS];
  for (int i = 0; i < guest->parameter_count; i++) arguments[i] = (void *)(packed + i * sizeof(uint64_t));
  config.stream = (void *)(uintptr_t)stream;
  return none_if(succeeded(kiln_guest_launch(guest, device, &config, arguments)));
}

PyMethodDef bench_functions[] = {{"race", native_race, METH_VARARGS, NULL},
                                 {"hold_stream", native_hold_stream, METH_VARARGS, NULL},
                                 {"roofline", native_roofline, METH_VARARGS, NULL},
                                 {"agreement", native_agreement, METH_VARARGS, NULL},
                                 {"report", native_report, METH_VARARGS, NULL},
                                 {"save_report", native_save_report, METH_VARARGS, NULL},
                                 {"compile_guest", native_compile_guest, METH_VARARGS, NULL},
                                 {"launch_guest", native_launch_guest, METH_VARARGS, NULL},
                                 {NULL, NULL, 0, NULL}};
