/* Stands in for np.matmul at two depths. At its entry, two plain arrays skip NumPy's set-up and
 * bring their whole stack. Every other call reaches the inner loops after NumPy's own overrides,
 * casts and overlap copies. */
#include "runtime.h"

#include <fenv.h>
#include <numpy/ufuncobject.h>

#define EACH_TYPE(X)                                                                       \
    X(BOOL) X(BYTE) X(UBYTE) X(SHORT) X(USHORT) X(INT) X(UINT) X(LONG) X(ULONG) X(LONGLONG) \
    X(ULONGLONG) X(HALF) X(FLOAT) X(DOUBLE) X(CFLOAT) X(CDOUBLE)

/* An inner loop must take the GIL to find a program, which is not worth fewer multiplications. */
#define LEAST_LOOP_VOLUME 16384.0

/* Small calls that BLAS may do as well get classes of their own, which the planner can decline.
 * _accelerate/gain.py repeats these numbers. */
enum { BLAS_SIZE = 128, BULKY = FROM_NUMPY << 2 };

static PyUFuncObject *ufunc;
static vectorcallfunc numpy_entry;
static PyUFuncGenericFunction numpy_loops[NPY_NTYPES_LEGACY];
static PyObject *planner;  /* as a Settings' planner; a program with a fallback declines */
static PyObject *recorder; /* (call, seconds, was_ours); may be NULL */
static Py_ssize_t open_blocks;
static THREAD_LOCAL bool is_declined; /* by the entry, so the loops need not ask again */

/* ---- What both depths share. All of it needs the GIL. ---- */

static bool is_bulky(const Operand *operand) {
    if (operand->ndim < 2) return false;
    const npy_intp *shape = operand->shape + operand->ndim - 2, *strides = operand->strides + operand->ndim - 2;
    return Py_MIN(shape[0], shape[1]) >= BLAS_SIZE && Py_MIN(strides[0], strides[1]) > 0;
}

static void start_call(Call *call, Operand a, Operand b, Operand out) {
    call->function = MATMUL;
    for (int slot = C; slot < OUT; slot++) call->operands[slot] = (Operand){0};
    call->operands[A] = a, call->operands[B] = b, call->operands[OUT] = out;
    call->alpha = call->beta = (Scalar){1, 0, 1};
    call->alpha_kind = call->beta_kind = ONE;
    call->activation = ACTIVATION_NONE;
    call->aliases = FROM_NUMPY | (a.data == b.data ? A_IS_B : 0);
    if (is_bulky(&a) && is_bulky(&b) && (!out.dtype || is_bulky(&out))) call->aliases |= BULKY;
    call->dtype = NULL;
    call->threads = 1, call->kernel = 0;
}

static Program *find_with_key(Call *call, Key *key) {
    Settings *current = current_settings();
    if (!current) return NULL;
    call->threads = threads_in_force(current);
    call->kernel = current->kernel;
    exact_key(key, call);
    Program *program = find_program(call, key, &(Settings){.cache = current->cache, .planner = planner});
    Py_DECREF(current);
    return program;
}

/* Not inlined: its key would stay on the stack, which may be small, while NumPy or a kernel runs. */
NOINLINE static Program *program_for(Call *call) {
    Key key;
    return find_with_key(call, &key);
}

/* Under NumPy's own frames, a small stack has no room for a key at all. */
static Program *program_for_loop(Call *call) {
    Key *key = PyMem_Malloc(sizeof *key);
    Program *program = key ? find_with_key(call, key) : (Program *)PyErr_NoMemory();
    PyMem_Free(key);
    return program;
}

typedef struct {
    PyObject *call; /* NULL when nothing is being recorded */
    double start;
} Timing;

static double seconds(void) { return 1e-9 * (double)os_nanoseconds(); }

static int start_timing(Timing *timing, const Call *call) {
    *timing = (Timing){0};
    if (!recorder) return 0;
    timing->call = describe_call(call);
    if (!timing->call) return -1;
    timing->start = seconds();
    return 0;
}

/* A call that has failed is not recorded. Returns -1 if it has, or if the recorder does. */
static int end_timing(Timing timing, bool was_ours) {
    if (!timing.call) return 0;
    if (recorder && !PyErr_Occurred()) {
        PyObject *held = Py_NewRef(recorder);
        Py_XDECREF(PyObject_CallFunction(held, "OdO", timing.call, seconds() - timing.start,
                                         was_ours ? Py_True : Py_False));
        Py_DECREF(held);
    }
    Py_DECREF(timing.call);
    return PyErr_Occurred() ? -1 : 0;
}

/* ---- The inner loops. NumPy may or may not have released the GIL. ---- */

static Operand loop_operand(PyArray_Descr *dtype, char *data, const npy_intp *shape, const npy_intp *strides) {
    int skipped = shape[0] == 1; /* single matrices can share a small class's program */
    return (Operand){dtype, data, shape + skipped, strides + skipped, 3 - skipped, 0};
}

static void run_loop(int type, char **args, const npy_intp *sizes, const npy_intp *steps, void *data) {
    npy_intp count = sizes[0], m = sizes[1], k = sizes[2], n = sizes[3];
    bool is_large = (double)count * m * n * k >= LEAST_LOOP_VOLUME;
    if (is_declined || !(is_large || recorder)) {
        numpy_loops[type](args, sizes, steps, data);
        return;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    /* NumPy looks for an exception only after its last loop. */
    if (PyErr_Occurred()) {
        PyGILState_Release(gil);
        return;
    }
    int flags = fetestexcept(FE_ALL_EXCEPT);
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    npy_intp shapes[3][3] = {{count, m, k}, {count, k, n}, {count, m, n}}, strides[3][3];
    Operand operands[3];
    for (int i = 0; i < 3; i++) {
        strides[i][0] = steps[i], strides[i][1] = steps[3 + 2 * i], strides[i][2] = steps[4 + 2 * i];
        operands[i] = loop_operand(dtype, args[i], shapes[i], strides[i]);
    }
    Call call;
    start_call(&call, operands[0], operands[1], operands[2]);

    Program *program = is_large ? program_for_loop(&call) : NULL;
    bool is_ours = program && !program->fallback;
    Timing timing = {0};
    bool is_ready = !PyErr_Occurred() && start_timing(&timing, &call) == 0;
    if (is_ready && is_ours) run_program(program, &call, args[2]);
    Py_XDECREF(program);
    Py_DECREF(dtype);
    if (is_ready && !is_ours) {
        PyGILState_Release(gil);
        feclearexcept(FE_ALL_EXCEPT & ~flags);
        numpy_loops[type](args, sizes, steps, data);
        if (!timing.call) return;
        flags |= fetestexcept(FE_ALL_EXCEPT);
        gil = PyGILState_Ensure();
    }
    end_timing(timing, is_ours);
    PyGILState_Release(gil);
    /* NumPy would warn of flags raised in a kernel's spare lanes, or by the planner. */
    feclearexcept(FE_ALL_EXCEPT & ~flags);
    feraiseexcept(flags & ~fetestexcept(FE_ALL_EXCEPT));
}

#define DEFINE_LOOP(TYPE)                                                                          \
    static void loop_##TYPE(char **args, const npy_intp *sizes, const npy_intp *steps, void *data) { \
        run_loop(NPY_##TYPE, args, sizes, steps, data);                                            \
    }
EACH_TYPE(DEFINE_LOOP)

#define LIST_LOOP(TYPE) [NPY_##TYPE] = loop_##TYPE,
static const PyUFuncGenericFunction our_loops[NPY_NTYPES_LEGACY] = {EACH_TYPE(LIST_LOOP)};

/* ---- The entry ---- */

/* NumPy orders a result's stack axes as its inputs' are ordered; ours are always row-major. */
static bool has_row_major_stack(const Operand *operand) {
    npy_intp slower = NPY_MAX_INTP;
    for (int axis = 0; axis < operand->ndim - 2; axis++) {
        npy_intp step = llabs(operand->strides[axis]);
        if (operand->shape[axis] == 1 || step == 0) continue;
        if (step > slower) return false;
        slower = step;
    }
    return true;
}

static bool read_plain(Operand *operand, PyObject *object) {
    if (!PyArray_CheckExact(object)) return false;
    PyArrayObject *array = (PyArrayObject *)object;
    PyArray_Descr *dtype = PyArray_DESCR(array);
    *operand = (Operand){dtype, PyArray_BYTES(array), PyArray_DIMS(array), PyArray_STRIDES(array),
                         PyArray_NDIM(array), 0};
    return PyTypeNum_ISNUMBER(dtype->type_num) && our_loops[dtype->type_num] &&
           !PyDataType_METADATA(dtype) && has_row_major_stack(operand);
}

static PyObject *run_declined(PyObject *self, PyObject *const *args, size_t count) {
    bool before = is_declined;
    is_declined = true;
    PyObject *result = numpy_entry(self, args, count, NULL);
    is_declined = before;
    return result;
}

static PyObject *run_accepted(const Program *program, const Call *call) {
    PyObject *out = PyArray_SimpleNewFromDescr(program->ndim, (const npy_intp *)program->words,
                                               (PyArray_Descr *)Py_NewRef(program->dtype));
    if (out && run_program(program, call, PyArray_BYTES((PyArrayObject *)out)) < 0) Py_CLEAR(out);
    return out ? PyArray_Return((PyArrayObject *)out) : NULL;
}

static PyObject *entry(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    Operand a, b;
    if (names || PyVectorcall_NARGS(count) != 2 || !read_plain(&a, args[0]) || !read_plain(&b, args[1]))
        return numpy_entry(self, args, count, names);

    Call call;
    start_call(&call, a, b, (Operand){0});
    Program *program = program_for(&call);
    if (!program) return NULL;
    PyObject *result = NULL;
    Timing timing;
    if (start_timing(&timing, &call) == 0) {
        result = program->fallback ? run_declined(self, args, count) : run_accepted(program, &call);
        if (end_timing(timing, !program->fallback) < 0) Py_CLEAR(result);
    }
    Py_DECREF(program);
    return result;
}

/* ---- The switch. Another thread may be inside a call, so nothing that it reads is ever freed. ---- */

static void replace_loops(const PyUFuncGenericFunction *loops, PyUFuncGenericFunction *replaced) {
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++)
        if (loops[type])
            PyUFunc_ReplaceLoopBySignature(ufunc, loops[type], (int[]){type, type, type},
                                           replaced ? replaced + type : NULL);
}

PyObject *take_over_matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *matmul, *given_planner;
    if (PyUFunc_ImportUFuncAPI() < 0 || !PyArg_ParseTuple(args, "O!O", &PyUFunc_Type, &matmul, &given_planner))
        return NULL;
    if (!ufunc) ufunc = (PyUFuncObject *)Py_NewRef(matmul), planner = Py_NewRef(given_planner);
    if (open_blocks++ == 0) {
        replace_loops(our_loops, numpy_loops);
        numpy_entry = ufunc->vectorcall;
        ufunc->vectorcall = entry;
    }
    Py_RETURN_NONE;
}

PyObject *give_back_matmul(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    if (open_blocks > 0 && --open_blocks == 0) {
        replace_loops(numpy_loops, NULL);
        ufunc->vectorcall = numpy_entry;
    }
    Py_RETURN_NONE;
}

PyObject *swap_recorder(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *before = recorder ? recorder : Py_NewRef(Py_None);
    recorder = given == Py_None ? NULL : Py_NewRef(given);
    return before;
}
