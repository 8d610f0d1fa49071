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

/* Those of gs.options that a plan may depend on. */
typedef struct {
    int threads, kernel, is_normwise, tf32;
} Options;

/* Any operation, on any device. _core/call.py has the same record, and explains its fields. */
typedef struct {
    Function function; /* OTHER_OPERATION if `spec` names it */
    PyObject *spec;
    int64_t spec_number;
    Operand *operands; /* the inputs and then the outputs; the caller's, with room for at least SLOTS */
    int inputs, outputs;
    Scalar alpha, beta;
    int alpha_kind, beta_kind, activation;
    PyArray_Descr *dtype; /* owned; may be NULL */
    int overwritten;
    bool a_is_b, c_is_hermitian, is_from_numpy, is_bulky;
    int64_t calls_to_wait; /* a new shape that has no bucket is declined so many times */
    PyObject *gpu_library; /* NULL on the CPU */
    long gpu;
    Options options;
} Call;

static inline Call new_call(Function function, Operand *operands, int inputs, int outputs) {
    return (Call){function, .operands = operands, inputs, outputs, {1, 0, 1}, {1, 0, 1}, ONE, ONE};
}

typedef struct {
    PyObject_HEAD
    PyObject *array;
    int flags;
    char *scales; /* of a quantised matrix, which keeps them alive */
} Wrapper;

extern PyTypeObject WrapperType;
enum { CALL_FAILED = -1, CALL_FOREIGN = 0, CALL_READY = 1 };
bool needs_python(const Arguments *arguments);
int read_call(Call *call, Operand *operands, const Arguments *arguments);
void find_aliases(Call *call);
bool read_operand(Operand *operand, PyObject *object, int slot, Function function);
int flags_of(PyObject *operand);
PyObject *describe_operand(const Operand *operand);
PyArray_Descr *common_type(const Operand *a, const Operand *b);

/* For what is known to be an array. */
static inline Operand operand_of(PyObject *object) {
    PyArrayObject *x = (PyArrayObject *)object;
    return (Operand){PyArray_DESCR(x), PyArray_BYTES(x), PyArray_DIMS(x), PyArray_STRIDES(x), PyArray_NDIM(x), 0};
}

/* Counted from the last axis, as broadcasting does. 0 along an axis that the operand lacks. */
static inline npy_intp step_along(const Operand *operand, int back) {
    int axis = operand->ndim - back;
    return axis >= 0 && operand->shape[axis] > 1 ? operand->strides[axis] : 0;
}

/* The arguments of any operation that is not a Function: einsum, say, or nearest. */
typedef struct Settings Settings;
typedef struct {
    PyObject *spec; /* all that are not arrays: a hashable tuple that starts with its name, or einsum's subscripts */
    PyObject *const *inputs;
    Py_ssize_t count;
    PyObject *out;        /* the last result; may be NULL */
    Settings *settings;   /* a plan's own cache and planner; NULL for those in force */
    PyObject *other_outs; /* a tuple of the results before the last; may be NULL */
    bool is_from_numpy;
    int64_t calls_to_wait;
} Operation;

int64_t number_of_spec(PyObject *spec);

/* ---- overlap.c ---- */

bool spans_meet(const Operand *x, const Operand *y);
int overlapping_inputs(const Call *call);

#endif
