/* What every hook does with one of NumPy's calls: finds its program, runs it, and tells the
 * recorder. All of it needs the GIL. */
#include "hooks.h"

Policy policy;
/* (hook, a call or a list of operands or None, arguments or None, seconds, reason or None); may be NULL */
PyObject *recorder;

const char NOT_PLAIN[] = "not plain arrays of a supported dtype";
const char NOT_SIMPLE[] = "a scalar, an empty array or unusual axes";
const char UNFIT_OUT[] = "out overlaps an operand, or does not fit";

PyObject *set_policy(PyObject *Py_UNUSED(module), PyObject *args) {
    Policy given;
    PyObject *planner;
    if (!PyArg_ParseTuple(args, "OOO(OOOO)(OO)(LLLLLLLLLLL)", &planner, &given.contractor, &given.finisher,
                          &given.heeded_errors, &given.product_errors, &given.matmul_errors, &given.sum_errors,
                          &given.maximum, &given.minimum, &given.blas_side, &given.min_loop_volume, &given.min_sum,
                          &given.planned_sum, &given.min_lines, &given.planned_pair, &given.planned_einsum,
                          &given.max_copied_bytes, &given.earning_einsum, &given.min_narrow_rows,
                          &given.max_narrow_width))
        return NULL;
    Py_INCREF(args); /* a running call may hold the former objects, so they are never released */
    policy = given, callbacks.numpy_planner = planner;
    Py_RETURN_NONE;
}

PyObject *swap_recorder(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *before = recorder ? recorder : Py_NewRef(Py_None);
    recorder = given == Py_None ? NULL : Py_NewRef(given);
    return before;
}

/* ---- Calls ---- */

bool read_plain(Operand *operand, PyObject *object) {
    if (!PyArray_CheckExact(object)) return false;
    *operand = operand_of(object);
    const PyArray_Descr *dtype = operand->dtype;
    return PyTypeNum_ISNUMBER(dtype->type_num) && dtype->type_num != NPY_LONGDOUBLE &&
           dtype->type_num != NPY_CLONGDOUBLE && !PyDataType_METADATA(dtype);
}

/* For the recorder. */
PyObject *describe_operands(const Operand *operands, int count) {
    PyObject *terms = PyList_New(count);
    for (int x = 0; terms && x < count; x++) {
        PyObject *term = describe_operand(&operands[x]);
        if (term)
            PyList_SET_ITEM(terms, x, term);
        else
            Py_CLEAR(terms);
    }
    return terms;
}

/* Read-only, and it does not keep the memory alive. Without strides it is row-major. */
PyObject *array_over(const Operand *operand) {
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(operand->dtype), operand->ndim,
                                operand->shape, operand->strides, operand->data, 0, NULL);
}

/* Takes an operand for every slot. A sum or a copy has the same bits whoever makes it, so NumPy runs it
 * until it has earned a plan. */
Call numpys_call(Function function, Operand *operands) {
    Call call = new_call(function, operands, OUT, 1);
    call.is_from_numpy = true;
    call.a_is_b = operands[A].data == operands[B].data;
    if (function == MATMUL) return call;
    npy_intp elements = 1;
    for (int slot = A; slot <= B && operands[slot].dtype; slot++)
        elements = Py_MAX(elements, PyArray_MultiplyList(operands[slot].shape, operands[slot].ndim));
    call.calls_to_wait = (policy.planned_sum - 1) / elements;
    return call;
}

static bool is_bulky(const Operand *operand) {
    const npy_intp *shape = operand->shape + operand->ndim;
    return operand->ndim >= 2 && Py_MIN(shape[-2], shape[-1]) >= policy.blas_side;
}

/* ---- Dispatching ---- */

static void start_timing(Dispatch *dispatch, const Call *call) {
    if (!recorder) return;
    dispatch->described = call ? describe_with_bucket(call) : Py_NewRef(Py_None);
    dispatch->has_failed = !dispatch->described;
    dispatch->start = time_without_planning();
}

/* Hands a call that has a program back to NumPy. Returns NULL. */
PyObject *leave(Dispatch *dispatch, const char *reason) {
    Py_CLEAR(dispatch->program);
    dispatch->reason = reason;
    return NULL;
}

/* Whether to run the dispatch's program. */
bool takes(Dispatch *dispatch, const Hook *hook, Call *call) {
    call->is_bulky = call->function == MATMUL && is_bulky(&call->operands[A]) && is_bulky(&call->operands[B]);
    Program *program = find_program(call, NULL);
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

void note_arguments(Dispatch *dispatch, PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    const Hook *hook = dispatch->hook;
    Py_ssize_t all = PyVectorcall_NARGS(count) + (names && PyTuple_Check(names) ? PyTuple_GET_SIZE(names) : 0);
    PyObject *function = hook->global ? hook->numpy_global : hook->target, *values = PyTuple_New(all + !!self);
    if (!values) return;
    if (self) PyTuple_SET_ITEM(values, 0, Py_NewRef(self));
    for (Py_ssize_t i = 0; i < all; i++) PyTuple_SET_ITEM(values, i + !!self, Py_NewRef(args[i]));
    dispatch->arguments = Py_BuildValue("ONO", function ? function : Py_None, values, names ? names : Py_None);
}

/* A call that has failed is not recorded. Returns -1 if it, or the recorder, has failed while recording. */
int close_dispatch(Dispatch *dispatch) {
    Py_XDECREF(dispatch->program);
    if (!dispatch->described) return 0;
    if (recorder && !PyErr_Occurred()) {
        PyObject *held = Py_NewRef(recorder);
        double seconds = 1e-9 * (double)(time_without_planning() - dispatch->start);
        Py_XDECREF(PyObject_CallFunction(
            held, "sOOdz", dispatch->recorded_as ? dispatch->recorded_as : dispatch->hook->name, dispatch->described,
            dispatch->arguments ? dispatch->arguments : Py_None, seconds, dispatch->reason));
        Py_DECREF(held);
    }
    Py_XDECREF(dispatch->arguments);
    Py_DECREF(dispatch->described);
    return PyErr_Occurred() ? -1 : 0;
}
