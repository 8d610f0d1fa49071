/* Stands in for matmul, vecdot, matvec and vecmat at two depths. At a ufunc's entry, two plain arrays
 * skip NumPy's set-up and bring their whole stack. Every other call reaches the inner loops after
 * NumPy's own overrides, casts and overlap copies. */
#include "hooks.h"

#include <fenv.h>

typedef enum { OF_MATMUL, OF_VECDOT, OF_MATVEC, OF_VECMAT } Ufunc;

/* The core axes of each operand. As in NumPy, a vector on the left is conjugated. */
static const struct {
    bool has_m, has_n;
} CORES[] = {
    [OF_MATMUL] = {true, true}, [OF_VECDOT] = {false, false}, [OF_MATVEC] = {true, false}, [OF_VECMAT] = {false, true}};

static THREAD_LOCAL bool is_declined; /* by the entry, so the loops need not ask again */

static int flags_of_left(Ufunc ufunc, int type) {
    return !CORES[ufunc].has_m && PyTypeNum_ISCOMPLEX(type) ? CONJUGATED : 0;
}

/* ---- The inner loops. NumPy may or may not have released the GIL. ---- */

enum { LOOP_OUT = 2, LOOP_ARGUMENTS = 3 };

typedef struct {
    npy_intp shapes[LOOP_ARGUMENTS][3], strides[LOOP_ARGUMENTS][3];
} Piece;

/* NumPy lists the sizes, and then each operand's strides, in the order of the ufunc's signature. */
static double read_piece(Piece *piece, Ufunc ufunc, const npy_intp *sizes, const npy_intp *steps) {
    bool has_m = CORES[ufunc].has_m, has_n = CORES[ufunc].has_n;
    npy_intp count = sizes[0], m = has_m ? sizes[1] : 1, k = sizes[1 + has_m], n = has_n ? sizes[2 + has_m] : 1;
    const bool present[LOOP_ARGUMENTS][2] = {{has_m, true}, {true, has_n}, {has_m, has_n}};
    const npy_intp *core_step = steps + LOOP_ARGUMENTS;
    *piece = (Piece){.shapes = {{count, m, k}, {count, k, n}, {count, m, n}}};
    for (int x = 0; x < LOOP_ARGUMENTS; x++) {
        piece->strides[x][0] = steps[x];
        for (int axis = 0; axis < 2; axis++) piece->strides[x][1 + axis] = present[x][axis] ? *core_step++ : 0;
    }
    return (double)count * (double)m * (double)n * (double)k;
}

static Call call_of_piece(Operand *operands, Ufunc ufunc, const Piece *piece, int type, char **args) {
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    Py_DECREF(dtype);                       /* NumPy keeps it */
    int skipped = piece->shapes[0][0] == 1; /* single matrices can share a small class's program */
    for (int i = 0; i < LOOP_ARGUMENTS; i++)
        operands[i == LOOP_OUT ? OUT : i] =
            (Operand){dtype, args[i], piece->shapes[i] + skipped, piece->strides[i] + skipped, 3 - skipped, 0};
    operands[A].flags = flags_of_left(ufunc, type);
    return numpys_call(MATMUL, operands);
}

static void run_loop(Ufunc ufunc, int type, char **args, const npy_intp *sizes, const npy_intp *steps, void *data) {
    const Hook *hook = &ufunc_hooks[ufunc];
    Piece piece;
    bool is_large = read_piece(&piece, ufunc, sizes, steps) >= (double)policy.min_loop_volume;
    if (is_declined || !(is_large || recorder)) {
        hook->numpy_loops[type](args, sizes, steps, data);
        return;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    /* NumPy looks for an exception only after its last loop. */
    if (PyErr_Occurred()) {
        PyGILState_Release(gil);
        return;
    }
    int flags = fetestexcept(FE_ALL_EXCEPT), errors = 0;
    Operand operands[SLOTS] = {0};
    Dispatch dispatch = {0};
    Call call = call_of_piece(operands, ufunc, &piece, type, args);
    if (!is_large)
        refuse(&dispatch, hook, &call, "small, and with keywords, lists or subclasses");
    else if (are_hooks_in && takes(&dispatch, hook, &call)) /* NumPy may have kept hold of this loop */
        errors = errors_of_matmul(hook, dispatch.program, &call, args[LOOP_OUT],
                                  run_watched(dispatch.program, &call, args[LOOP_OUT]));
    if (is_left(&dispatch)) {
        PyGILState_Release(gil);
        feclearexcept(FE_ALL_EXCEPT & ~flags);
        hook->numpy_loops[type](args, sizes, steps, data);
        if (!dispatch.described) return;
        flags |= fetestexcept(FE_ALL_EXCEPT);
        gil = PyGILState_Ensure();
    }
    close_dispatch(&dispatch);
    PyGILState_Release(gil);
    /* NumPy reports the flags that it finds, so they must be those of earlier loops and the real ones. */
    feclearexcept(FE_ALL_EXCEPT & ~flags);
    feraiseexcept(flags & ~fetestexcept(FE_ALL_EXCEPT));
    if (errors > 0) set_raised_flags(raised_flags() | as_flags(errors));
}

/* ---- The entry ---- */

/* NumPy orders a result's stack axes as its inputs' are ordered; ours are always row-major. */
static bool has_row_major_stack(const Operand *operand, int core) {
    npy_intp slower = NPY_MAX_INTP;
    for (int axis = 0; axis < operand->ndim - core; axis++) {
        npy_intp step = llabs(operand->strides[axis]);
        if (operand->shape[axis] == 1 || step == 0) continue;
        if (step > slower) return false;
        slower = step;
    }
    return true;
}

NOINLINE static PyObject *dispatch_vectors(Dispatch *dispatch, Ufunc ufunc, Operand *a, int a_core, const Operand *b,
                                           int b_core) {
    LoopNest nest;
    a->flags = flags_of_left(ufunc, a->dtype->type_num);
    if (read_matmul(&nest, a, a_core, b, b_core))
        return dispatch_nest(dispatch, &ufunc_hooks[ufunc], a, b, &nest, NULL);
    return refuse(dispatch, &ufunc_hooks[ufunc], NULL, NOT_SIMPLE);
}

static inline PyObject *run_entry(Ufunc ufunc, PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    const Hook *hook = &ufunc_hooks[ufunc];
    int a_core = 1 + CORES[ufunc].has_m, b_core = 1 + CORES[ufunc].has_n;
    Operand a, b;
    if (names || PyVectorcall_NARGS(count) != 2 || !read_plain(&a, args[0]) || !read_plain(&b, args[1]) ||
        !has_row_major_stack(&a, a_core) || !has_row_major_stack(&b, b_core))
        return hook->numpy_entry(self, args, count, names);

    Dispatch dispatch;
    PyObject *result = ufunc == OF_MATMUL ? dispatch_matmul(&dispatch, hook, &a, &b, NULL)
                                          : dispatch_vectors(&dispatch, ufunc, &a, a_core, &b, b_core);
    if (is_left(&dispatch)) {
        bool before = is_declined;
        is_declined = true;
        result = hook->numpy_entry(self, args, count, NULL);
        is_declined = before;
    }
    return closed_with(&dispatch, result, NULL, args, count, names);
}

/* ---- A function for each ufunc and type, since NumPy tells a loop neither. ---- */

#define EACH_TYPE(X, U)                                                                                  \
    X(U, BOOL) X(U, BYTE) X(U, UBYTE) X(U, SHORT) X(U, USHORT) X(U, INT) X(U, UINT) X(U, LONG) X(U, ULONG) \
    X(U, LONGLONG) X(U, ULONGLONG) X(U, HALF) X(U, FLOAT) X(U, DOUBLE) X(U, CFLOAT) X(U, CDOUBLE)
#define DEFINE_LOOP(U, TYPE)                                                                              \
    static void loop_##U##_##TYPE(char **args, const npy_intp *sizes, const npy_intp *steps, void *data) { \
        run_loop(U, NPY_##TYPE, args, sizes, steps, data);                                                \
    }
#define LIST_LOOP(U, TYPE) [NPY_##TYPE] = loop_##U##_##TYPE,
#define DEFINE_UFUNC(U)                                                                              \
    EACH_TYPE(DEFINE_LOOP, U)                                                                        \
    static const PyUFuncGenericFunction loops_##U[NPY_NTYPES_LEGACY] = {EACH_TYPE(LIST_LOOP, U)};    \
    static PyObject *entry_##U(PyObject *self, PyObject *const *args, size_t count, PyObject *names) { \
        return run_entry(U, self, args, count, names);                                               \
    }
#define HOOK(U, its_name, its_signature) \
    [U] = {.name = its_name, .entry = entry_##U, .signature = its_signature, .loops = loops_##U}

DEFINE_UFUNC(OF_MATMUL)
DEFINE_UFUNC(OF_VECDOT)
DEFINE_UFUNC(OF_MATVEC)
DEFINE_UFUNC(OF_VECMAT)

Hook ufunc_hooks[] = {
    HOOK(OF_MATMUL, "matmul", "(n?,k),(k,m?)->(n?,m?)"),
    HOOK(OF_VECDOT, "vecdot", "(n),(n)->()"),
    HOOK(OF_MATVEC, "matvec", "(m,n),(n)->(m)"),
    HOOK(OF_VECMAT, "vecmat", "(n),(n,m)->(m)"),
    {0},
};
