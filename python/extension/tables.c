/* The operations' tables, as the tuples that kiln/_tables.py names. */
#include "extension.h"

static const char *name_at(const kiln_operation *operation, size_t offset) {
  for (int i = 0; offset && i < operation->field_count; i++)
    if (operation->fields[i].offset == offset) return operation->fields[i].name;
  return NULL;
}

static PyObject *describe_shape(const kiln_operation *operation, const kiln_field *field) {
  PyObject *shape = PyTuple_New(kiln_field_rank(field));
  for (int i = 0; shape && i < kiln_field_rank(field); i++) {
    const kiln_dimension *dimension = &operation->dimensions[field->shape[i]];
    PyObject *pair = Py_BuildValue("sN", dimension->name, PyBool_FromLong(dimension->run_time));
    if (!pair || PyTuple_SetItem(shape, i, pair) < 0) Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *describe_field(const kiln_operation *operation, const kiln_field *field) {
  static const char *const kinds[] = {
      [KILN_FIELD_INPUT] = "input",     [KILN_FIELD_OUTPUT] = "output", [KILN_FIELD_REAL] = "real",
      [KILN_FIELD_INTEGER] = "integer", [KILN_FIELD_FLAG] = "flag",     [KILN_FIELD_CHOICE] = "text",
      [KILN_FIELD_TEXT] = "text",       [KILN_FIELD_HANDLE] = "handle"};
  const char *dtype = field->dtypes ? kiln_dtype_name(__builtin_ctz(field->dtypes)) : NULL;
  return Py_BuildValue("ssNNNNzz", field->name, kinds[field->type], PyBool_FromLong(field->optional),
                       PyBool_FromLong(field_is_written(field)), PyBool_FromLong(field->broadcasts),
                       describe_shape(operation, field), name_at(operation, field->like), dtype);
}

static PyObject *describe_fields(const kiln_operation *operation) {
  PyObject *fields = PyList_New(operation->field_count);
  for (int i = 0; fields && i < operation->field_count; i++) {
    PyObject *field = describe_field(operation, &operation->fields[i]);
    if (!field || PyList_SetItem(fields, i, field) < 0) Py_CLEAR(fields);
  }
  return fields;
}

PyObject *native_tables(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  const kiln_catalog *catalog = kiln_registry();
  PyObject *tables = PyDict_New();
  for (int i = 0; tables && i < catalog->operation_count; i++) {
    PyObject *fields = describe_fields(catalog->operations[i]);
    if (!fields || PyDict_SetItemString(tables, catalog->operations[i]->name, fields) < 0) Py_CLEAR(tables);
    Py_XDECREF(fields);
  }
  return tables;
}
