/* A call's arguments, and the same call as numbers. From here up the runtime uses Python and NumPy. */
#ifndef GEMMSMITH_CALL_H
#define GEMMSMITH_CALL_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL gemmsmith_array_api
#ifndef GEMMSMITH_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../abi/abi.h"
#include "../os/os.h"

enum { OUT_IS_A = 1 << A, OUT_IS_B = 1 << B };

/* ---- arguments.c: Python arguments, borrowed. NULL stands for None. ---- */

typedef struct {
    Function function;
    PyObject *operands[SLOTS];
    PyObject *alpha, *beta, *activation, *dtype;
    PyObject *axes, *order, *casting; /* only Python reads these */
} Arguments;

int init_arguments(void);
int parse_arguments(Arguments *into, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *arguments_as_tuple(const Arguments *arguments);
int arguments_from_tuple(Arguments *into, PyObject *tuple);

/* ---- call.c: one call, reduced to numbers. ---- */

typedef struct {
    PyArray_Descr *dtype; /* NULL when the operand is absent */
    char *data;
    const npy_intp *shape, *strides;
    int ndim, flags;
} Operand;

typedef struct {
    Function function;
    Operand operands[SLOTS];
    Scalar alpha, beta;
    int alpha_kind, beta_kind, activation, aliases, threads, kernel;
    PyArray_Descr *dtype; /* owned; may be NULL */
} Call;

typedef struct {
    PyObject_HEAD
    PyObject *array;
    int flags;
    char *scales; /* of a quantised matrix, which keeps them alive */
} Wrapper;

extern PyTypeObject WrapperType;
enum { CALL_FAILED = -1, CALL_FOREIGN = 0, CALL_READY = 1 };
bool needs_python(const Arguments *arguments);
int read_call(Call *call, const Arguments *arguments);
void read_pair(Call *call, Function function, PyArrayObject *a, PyArrayObject *b);
int aliases_of(const Operand *operands);
bool read_operand(Operand *operand, PyObject *object, int slot, Function function);
int flags_of(PyObject *operand);
PyObject *describe_operand(const Operand *operand);
PyArray_Descr *common_type(const Operand *a, const Operand *b);

/* A call of einsum or tensordot. */
typedef struct Settings Settings;
typedef struct {
    PyObject *spec; /* all the other arguments, as Spec.from_runtime reads them */
    PyObject *const *operands;
    Py_ssize_t count;
    PyObject *out;      /* may be NULL */
    Settings *settings; /* a plan's own cache and planner; NULL for those in force */
} Contraction;

/* ---- overlap.c ---- */

bool spans_meet(const Operand *x, const Operand *y);
bool may_overlap(const Operand *x, const Operand *y);
int overlapping_inputs(const Call *call);
bool overlaps_out(const Contraction *call, const Operand *operands);

#endif
