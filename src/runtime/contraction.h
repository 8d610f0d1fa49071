/* einsum and tensordot: any number of operands, and a program that is a chain of others. */
#ifndef GEMMSMITH_CONTRACTION_H
#define GEMMSMITH_CONTRACTION_H

#include "runtime.h"

/* ---- chain.c ---- */

extern PyTypeObject ChainType;

/* `bases` has room for every Base, and holds the operands' addresses. `out` may be NULL. */
PyObject *run_chain(const Program *program, char **bases, PyObject *first, PyObject *out);
/* Whether the result is the one operand, seen with the program's shape and strides. */
bool is_view(const Program *program);
PyObject *view_of(const Program *program, PyArrayObject *array);

/* ---- contraction.c ---- */

typedef struct {
    PyObject *spec; /* all the other arguments, as Spec.from_runtime reads them */
    PyObject *const *operands;
    Py_ssize_t count;
    PyObject *out;      /* may be NULL */
    Settings *settings; /* a plan's own cache and planner; NULL for those in force */
} Contraction;

PyObject *contract(const Contraction *call);
PyObject *describe_contraction(const Contraction *call);
PyObject *describe_operands(const Contraction *call, const Operand *operands, int threads, int kernel);
int64_t number_of_spec(PyObject *spec);
bool overlaps_out(const Contraction *call, const Operand *operands);
PyObject *operands_as_tuple(const Contraction *call);
PyObject *set_contraction_hooks(PyObject *module, PyObject *args);

/* ---- device_call.c ---- */

PyObject *contract_on_device(const Contraction *call);

/* ---- contraction_arguments.c ---- */

typedef PyObject *(*Use)(const Contraction *call);

/* Each reads a call's arguments, and returns what `use` makes of them. */
PyObject *with_einsum(Use use, Settings *settings, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *with_tensordot(Use use, Settings *settings, PyObject *const *args, Py_ssize_t count, PyObject *names);
bool has_numpys_dtype(PyObject *spec);
int add_contractions(PyObject *module);

#endif
