/* What every hook does with one of NumPy's calls: finds its program, runs it, and tells the
 * recorder. All of it needs the GIL. */
#include "hooks.h"

PyObject *recorder; /* (hook, (call, band) or a list of operands or None, seconds, reason or None); may be NULL */

const char NOT_PLAIN[] = "not plain arrays of a supported dtype";
const char NOT_SIMPLE[] = "a scalar, an empty array or unusual axes";
const char UNFIT_OUT[] = "out overlaps an operand, or does not fit";

PyObject *set_policy(PyObject *Py_UNUSED(module), PyObject *args) {
    Policy given;
    if (!PyArg_ParseTuple(args, "OO(OOOO)O!(LLLLLLLLLLL)", &given.planner, &given.contractor, &given.heeded_errors,
                          &given.product_errors, &given.matmul_errors, &given.sum_errors, &ProgramType, &given.declined,
                          &given.blas_side, &given.min_loop_volume, &given.banded_volume, &given.conflicting_stride,
                          &given.line_bytes, &given.min_sum, &given.planned_sum, &given.min_lines, &given.planned_pair,
                          &given.planned_einsum, &given.max_copied_bytes))
        return NULL;
    Py_INCREF(args); /* a running call may hold the former objects, so they are never released */
    policy = given;
    Py_RETURN_NONE;
}

PyObject *swap_recorder(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *before = recorder ? recorder : Py_NewRef(Py_None);
    recorder = given == Py_None ? NULL : Py_NewRef(given);
    return before;
}

/* ---- Calls ---- */

/* For what is known to be an array. */
Operand operand_of(PyObject *object) {
    PyArrayObject *x = (PyArrayObject *)object;
    return (Operand){PyArray_DESCR(x), PyArray_BYTES(x), PyArray_DIMS(x), PyArray_STRIDES(x), PyArray_NDIM(x), 0};
}

bool read_plain(Operand *operand, PyObject *object) {
    if (!PyArray_CheckExact(object)) return false;
    *operand = operand_of(object);
    const PyArray_Descr *dtype = operand->dtype;
    return PyTypeNum_ISNUMBER(dtype->type_num) && dtype->type_num != NPY_LONGDOUBLE &&
           dtype->type_num != NPY_CLONGDOUBLE && !PyDataType_METADATA(dtype);
}

/* Read-only, and it does not keep the memory alive. Without strides it is row-major. */
PyObject *array_over(const Operand *operand) {
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(operand->dtype), operand->ndim,
                                operand->shape, operand->strides, operand->data, 0, NULL);
}

void start_call(Call *call, Function function, const Operand *a, const Operand *b) {
    call->function = function;
    for (int slot = C; slot < SLOTS; slot++) call->operands[slot] = (Operand){0};
    call->operands[A] = *a, call->operands[B] = *b;
    call->alpha = call->beta = (Scalar){1, 0, 1};
    call->alpha_kind = call->beta_kind = ONE;
    call->activation = ACTIVATION_NONE;
    call->aliases = FROM_NUMPY | (a->data == b->data ? A_IS_B : 0);
    call->dtype = NULL;
    call->threads = 1, call->kernel = 0;
}

static bool is_bulky(const Operand *operand) {
    const npy_intp *shape = operand->shape + operand->ndim;
    return operand->ndim >= 2 && Py_MIN(shape[-2], shape[-1]) >= policy.blas_side;
}

/* ---- Dispatching ---- */

static Program *find_with_key(Call *call, Key *key) {
    Settings *current = current_settings();
    if (!current) return NULL;
    call->threads = threads_in_force(current);
    call->kernel = current->kernel;
    exact_key(key, call);
    Program *program = find_program(call, key, &(Settings){.cache = current->cache, .planner = policy.planner});
    Py_DECREF(current);
    return program;
}

/* Not inlined: its key would stay on the stack, which may be small, while NumPy or a kernel runs. */
NOINLINE static Program *find_with_key_on_stack(Call *call) {
    Key key;
    return find_with_key(call, &key);
}

static Program *find_with_key_on_heap(Call *call) {
    Key *key = PyMem_Malloc(sizeof *key);
    Program *program = key ? find_with_key(call, key) : (Program *)PyErr_NoMemory();
    PyMem_Free(key);
    return program;
}

/* Under other large frames (`is_deep`), a small stack has no room for a key. */
Program *find_numpys_program(Call *call, bool is_deep) {
    return is_deep ? find_with_key_on_heap(call) : find_with_key_on_stack(call);
}

static void start_timing(Dispatch *dispatch, const Call *call) {
    if (!recorder) return;
    dispatch->described = call ? Py_BuildValue("NN", describe_call(call), describe_band(call)) : Py_NewRef(Py_None);
    dispatch->has_failed = !dispatch->described;
    dispatch->start = os_nanoseconds();
}

/* Hands a call that has a program back to NumPy. Returns NULL. */
PyObject *leave(Dispatch *dispatch, const char *reason) {
    Py_CLEAR(dispatch->program);
    dispatch->reason = reason;
    return NULL;
}

/* Whether to run the dispatch's program. */
bool takes(Dispatch *dispatch, const Hook *hook, Call *call, bool is_deep) {
    if (call->function == MATMUL && is_bulky(&call->operands[A]) && is_bulky(&call->operands[B]))
        call->aliases |= BULKY;
    Program *program = find_numpys_program(call, is_deep);
    *dispatch = (Dispatch){hook, program, .has_failed = !program};
    if (!program) return false;
    if (program->fallback) leave(dispatch, "");
    start_timing(dispatch, call);
    return dispatch->program && !dispatch->has_failed;
}

/* `call` is NULL if the operands could not be read as one. Returns NULL. */
PyObject *refuse(Dispatch *dispatch, const Hook *hook, const Call *call, const char *reason) {
    *dispatch = (Dispatch){hook, .reason = reason};
    start_timing(dispatch, call);
    return NULL;
}

/* A call that has failed is not recorded. Returns -1 if the recorder has. */
int close_dispatch(Dispatch *dispatch) {
    Py_XDECREF(dispatch->program);
    if (!dispatch->described) return 0;
    int status = 0;
    if (recorder && !PyErr_Occurred()) {
        PyObject *held = Py_NewRef(recorder);
        double seconds = 1e-9 * (double)(os_nanoseconds() - dispatch->start);
        PyObject *answer =
            PyObject_CallFunction(held, "sOdz", dispatch->hook->name, dispatch->described, seconds, dispatch->reason);
        status = answer ? 0 : -1;
        Py_XDECREF(answer);
        Py_DECREF(held);
    }
    Py_DECREF(dispatch->described);
    return status;
}

PyObject *closed_with(Dispatch *dispatch, PyObject *result) {
    if (close_dispatch(dispatch) < 0) Py_CLEAR(result);
    return result;
}
