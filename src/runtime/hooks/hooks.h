/* What the files behind gs.accelerate share. A hook (ufuncs.c, dots.c, contractions.c or sums.c)
 * reads one of NumPy's calls and dispatches it (dispatch.c). Python's policy answers with a program,
 * or leaves the call to NumPy. */
#ifndef GEMMSMITH_HOOKS_H
#define GEMMSMITH_HOOKS_H

#include "../entry/entry.h"

#define PY_UFUNC_UNIQUE_SYMBOL gemmsmith_ufunc_api
#ifndef GEMMSMITH_IMPORTS_UFUNCS
#define NO_IMPORT_UFUNC
#endif
#include <numpy/ufuncobject.h>

/* ---- interception.c: puts our functions in place of NumPy's, and NumPy's back. ---- */

/* One of NumPy's callables. We replace its vectorcall (`entry`), its C function (`method`), or, for a
 * Python function, the name that its module knows it by (`global`). */
typedef struct {
    const char *name;
    vectorcallfunc entry, numpy_entry;
    PyCFunction method, numpy_method;
    int convention;                      /* the METH_ flags that `method` is written for */
    const char *signature;               /* that a ufunc with `loops` must have */
    const PyUFuncGenericFunction *loops; /* by type number */
    PyUFuncGenericFunction numpy_loops[NPY_NTYPES_LEGACY];
    PyMethodDef *global;
    PyObject *our_global, *numpy_global;
    PyObject *target;     /* NULL unless it has passed the checks */
    PyObject *error_name; /* as in "overflow encountered in dot"; NULL if NumPy's is silent */
    PyObject *spec;       /* of a gufunc, the start of each call's spec; or what Python runs in the target's place */
} Hook;

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define NUMPY_METHOD(Type, hook) ((Type)(void (*)(void))(hook).numpy_method)
typedef PyObject *(*Positional)(PyObject *, PyObject *const *, Py_ssize_t);
typedef PyObject *(*WithKeywords)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

extern Hook ufunc_hooks[], dot_hooks[], contraction_hooks[], sum_hooks[], stack_hooks[], tall_hooks[],
    narrow_hooks[]; /* each ends with a nameless one */
extern bool are_hooks_in;
PyObject *find_hook(PyObject *module, PyObject *args);
bool add_hook(Hook *table, int room, Hook hook, PyObject *target);
PyObject *add_tall_hook(PyObject *module, PyObject *args);
PyObject *recorded(PyObject *module, PyObject *args);
PyObject *is_accelerating(PyObject *module, PyObject *nothing);
PyObject *add_stack_hook(PyObject *module, PyObject *args);
PyObject *take_over_numpy(PyObject *module, PyObject *nothing);
PyObject *give_back_numpy(PyObject *module, PyObject *nothing);
PyObject *suspend_hooks(PyObject *module, PyObject *flag);

/* ---- contractions.c ---- */

PyObject *contract_watched(PyObject *module, PyObject *args);

/* ---- rearranging.c ---- */

typedef struct {
    npy_intp elements; /* 0 if the operand is read where it lies */
    int ndim;
    npy_intp shape[MAX_LOOPS], strides[MAX_LOOPS]; /* of the source, in the copy's order */
} Copy;

bool plan_copies(Copy *copies, LoopNest *nest, const Operand *operands, double max_bytes);
PyObject *run_copy(const Copy *copy, Operand *operand);

/* ---- equation.c ---- */

/* The letters in NumPy's order, and then the axes of an ellipsis. */
enum { LETTERS = 52, LABELS = LETTERS + MAX_LOOPS, MAX_TERMS = 16 };

typedef struct {
    int count, ndim; /* of the operands, and of the result */
    Operand operands[MAX_TERMS];
    int labels[MAX_TERMS][MAX_LOOPS], output[MAX_LOOPS];
    npy_intp sizes[LABELS];
    short uses[LABELS];
} Equation;

PyObject *set_notation_parser(PyObject *module, PyObject *parser);
bool read_einsum(Equation *equation, PyObject *const *args, Py_ssize_t count);
bool read_tensordot(Equation *equation, PyObject *a, PyObject *b, PyObject *axes);
bool is_kept(const Equation *equation, int label);
npy_intp step_of(const Equation *equation, int operand, int label);

/* ---- dispatch.c ---- */

typedef struct {
    const Hook *hook;
    Program *program;   /* NULL unless the call is ours */
    const char *reason; /* why it is not; empty when the policy has declined it */
    bool has_run;       /* without a program of its own */
    bool has_failed;
    const char *recorded_as; /* in place of the hook's name; may be NULL */
    PyObject *described;     /* NULL when nothing is being recorded */
    PyObject *arguments;     /* (NumPy's function, arguments, names or None), for the recorder; may be NULL */
    int64_t start;
} Dispatch;

/* What PyArray_RUNTIME_VERSION is in the releases that changed a call's meaning. */
enum { NUMPY_2_3 = 0x14, NUMPY_2_6 = 0x17 };

/* Python's part. _accelerate/policy.py explains the bounds. */
typedef struct {
    PyObject *contractor;        /* (hook, arguments, out) -> a long contraction's errors; None if not run */
    PyObject *finisher;          /* redoes the matrices that a kernel has left to LAPACK */
    PyObject *heeded_errors;     /* () -> those that np.errstate does not ignore */
    PyObject *product_errors;    /* (errors, a, b, result, terms) -> those that are real */
    PyObject *matmul_errors;     /* (errors, a, b, result) -> the same, for np.matmul's operands */
    PyObject *sum_errors;        /* (errors, result) -> those that are real */
    PyObject *maximum, *minimum; /* NumPy's ufuncs */
    long long blas_side, min_loop_volume, min_sum, planned_sum, min_lines, planned_pair, planned_einsum,
        max_copied_bytes, earning_einsum, min_narrow_rows, max_narrow_width;
} Policy;

extern Policy policy;
extern PyObject *recorder;
extern const char NOT_PLAIN[], NOT_SIMPLE[], UNFIT_OUT[];

bool read_plain(Operand *operand, PyObject *object);
PyObject *describe_operands(const Operand *operands, int count);
PyObject *array_over(const Operand *operand);
PyObject *set_policy(PyObject *module, PyObject *args);
PyObject *swap_recorder(PyObject *module, PyObject *recorder);
Call numpys_call(Function function, Operand *operands);
bool takes(Dispatch *dispatch, const Hook *hook, Call *call);
PyObject *leave(Dispatch *dispatch, const char *reason);
PyObject *refuse(Dispatch *dispatch, const Hook *hook, const Call *call, const char *reason);
int close_dispatch(Dispatch *dispatch);
void note_arguments(Dispatch *dispatch, PyObject *self, PyObject *const *args, size_t count, PyObject *names);
/* Takes the arguments as the hook got them. `self` is NULL but for a method, and `names` may be a dict. */
static inline PyObject *closed_with(Dispatch *dispatch, PyObject *result, PyObject *self, PyObject *const *args,
                                    size_t count, PyObject *names) {
    if (dispatch->described && result) note_arguments(dispatch, self, args, count, names);
    if (close_dispatch(dispatch) < 0) Py_CLEAR(result);
    return result;
}
static inline bool is_left(const Dispatch *dispatch) {
    return !dispatch->program && !dispatch->has_run && !dispatch->has_failed;
}
static inline bool is_named(PyObject *name, const char *text) { return !PyUnicode_CompareWithASCIIString(name, text); }

/* ---- products.c. A result of NULL comes without an exception if NumPy is to run the call. ---- */

PyObject *dispatch_matmul(Dispatch *dispatch, const Hook *hook, const Operand *a, const Operand *b, PyObject *out);
PyObject *dispatch_nest(Dispatch *dispatch, const Hook *hook, const Operand *a, const Operand *b, LoopNest *nest,
                        PyObject *out);
bool ran_nest(Dispatch *dispatch, const Hook *hook, const Operand *factors, LoopNest *nest, PyObject *out);
bool is_plain_stack(LoopNest *nest, PyObject *out);
void write_into(LoopNest *nest, PyObject *out);

/* ---- sums.c and narrow.c ---- */

PyObject *dispatch_arithmetic(const Hook *hook, Function sum, PyObject *self, PyObject *const *args, size_t count,
                              PyObject *names);
PyObject *dispatch_narrow(Dispatch *dispatch, const Hook *hook, PyObject *const *args, PyObject *out);

static inline bool is_large_matrix(PyObject *object) {
    const PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_NDIM(array) < 2) return false;
    npy_intp size = 1;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) size *= PyArray_DIM(array, axis);
    return size >= policy.min_sum;
}

/* Nearly all arithmetic is NumPy's, and costs it these few comparisons. */
static inline PyObject *run_arithmetic(const Hook *hook, Function sum, PyObject *self, PyObject *const *args,
                                       size_t count, PyObject *names) {
    if (PyVectorcall_NARGS(count) >= 2 && PyArray_CheckExact(args[0]) && PyArray_CheckExact(args[1]) &&
        (is_large_matrix(args[0]) || is_large_matrix(args[1])))
        return dispatch_arithmetic(hook, sum, self, args, count, names);
    return hook->numpy_entry(self, args, count, names);
}

/* ---- float_errors.c. "Errors" are NumPy's NPY_FPE_ bits, and "flags" the CPU's. ---- */

int as_numpys_errors(int flags);
int as_flags(int errors);
int errors_from(PyObject *answer);
int run_watched(const Program *program, const Call *call, char *out);
int heeded_errors(const Hook *hook, const PyArray_Descr *dtype, int errors);
int real_errors(const LoopNest *nest, const Operand *factors, const Operand *out, int errors);
int errors_of_matmul(const Hook *hook, const Program *program, const Call *call, char *data, int errors);
int give_errors(const Hook *hook, int errors);

#endif
