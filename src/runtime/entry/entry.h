/* gemmsmith's own functions, from their arguments to their result. */
#ifndef GEMMSMITH_ENTRY_H
#define GEMMSMITH_ENTRY_H

#include "../device/device.h"

/* ---- functions.c and plan_type.c ---- */

extern PyTypeObject PlanType;
PyObject *call_on_pair(Function function, PyObject *a, PyObject *b);
PyObject *call_function(const Arguments *arguments, Plan *plan);
PyObject *enter(const Arguments *arguments, Plan *plan);

/* ---- conversion.c: operands that are not arrays yet. ---- */

int init_conversion(void);
bool is_plain_subclass(PyObject *x);
bool is_array_like(PyObject *x);
PyObject *as_array(PyObject *x);
PyObject *call_converted(const Arguments *arguments, Plan *plan);

/* ---- tensors.c: calls on PyTorch's CPU tensors. ---- */

PyObject *call_on_tensors(const Arguments *arguments);
PyObject *serve_tensors(PyObject *module, PyObject *args);
PyObject *array_in_storage(PyObject *module, PyObject *args);

/* ---- operations.c: einsum, tensordot, and every operation whose arguments Python reads. ---- */

PyObject *run_operation(const Operation *operation);
PyObject *describe_operation(const Operation *operation);
PyObject *inputs_as_tuple(const Operation *operation);
PyObject *run_into(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* ---- contraction_arguments.c ---- */

bool has_numpys_dtype(PyObject *spec);
int add_contractions(PyObject *module);

#endif
