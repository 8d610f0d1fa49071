/* From an Operation to its result. A cached call on plain arrays never leaves C. */
#include "entry.h"

enum { FEW_OPERANDS = 9 };
#define NOT_ARRAYS "the operands must be plain NumPy arrays"

PyObject *inputs_as_tuple(const Operation *call) {
    PyObject *tuple = PyTuple_New(call->count);
    for (Py_ssize_t i = 0; tuple && i < call->count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(call->inputs[i]));
    return tuple;
}

static PyObject *call_python(PyObject *function, const Operation *call) {
    if (function == Py_None) Py_RETURN_NONE; /* the call is waiting for its plan */
    return PyObject_CallFunction(function, "ONOO", call->spec, inputs_as_tuple(call), call->out ? call->out : Py_None,
                                 call->settings ? (PyObject *)call->settings : Py_None);
}

/* Whether each operand is a plain array, or one that conversion.c may make into one. */
static bool is_convertible(const Operation *call) {
    for (Py_ssize_t i = 0; i < call->count; i++)
        if (!PyArray_CheckExact(call->inputs[i]) && !is_array_like(call->inputs[i])) return false;
    return (!call->out || PyArray_CheckExact(call->out) || is_plain_subclass(call->out)) &&
           has_numpys_dtype(call->spec);
}

/* No number is weak here, as none is in np.einsum. */
NOINLINE static PyObject *contract_converted(const Operation *call) {
    PyObject *arrays = PyTuple_New(call->count + (call->out != NULL));
    for (Py_ssize_t i = 0; arrays && i < PyTuple_GET_SIZE(arrays); i++) {
        PyObject *array = as_array(i < call->count ? call->inputs[i] : call->out);
        if (array)
            PyTuple_SET_ITEM(arrays, i, array);
        else
            Py_CLEAR(arrays);
    }
    if (!arrays) return NULL;
    Operation plain = *call;
    plain.inputs = PySequence_Fast_ITEMS(arrays);
    if (call->out) plain.out = plain.inputs[call->count];
    PyObject *result = run_operation(&plain);
    if (result && call->out) Py_SETREF(result, Py_NewRef(call->out));
    Py_DECREF(arrays);
    return result;
}

NOINLINE static PyObject *run_foreign(const Operation *call) {
    if (call->other_outs) return PyErr_Format(PyExc_TypeError, NOT_ARRAYS);
    PyObject *result = contract_on_device(call);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    return is_convertible(call) ? contract_converted(call) : call_python(callbacks.foreign_operation, call);
}

/* CALL_FOREIGN if Python must convert an operand, or compare their labels. */
static int read_operands(Call *call, const Operation *operation) {
    /* First, since hashing may run code that reshapes an array. */
    if ((call->spec_number = number_of_spec(call->spec = operation->spec)) < 0) return CALL_FAILED;
    call->is_from_numpy = operation->is_from_numpy, call->calls_to_wait = operation->calls_to_wait;
    int labelled = 0;
    for (int i = 0; i < call->inputs; i++) {
        if (!read_operand(&call->operands[i], operation->inputs[i], A, MATMUL)) return CALL_FOREIGN;
        labelled += (flags_of(operation->inputs[i]) & LABELLED) != 0;
    }
    for (int i = 0; i < call->outputs; i++) {
        PyObject *out = i + 1 < call->outputs ? PyTuple_GET_ITEM(operation->other_outs, i) : operation->out;
        Operand *operand = &call->operands[call->inputs + i];
        *operand = (Operand){0};
        if (out && !read_operand(operand, out, OUT, MATMUL)) return CALL_FOREIGN;
    }
    return labelled < 2 ? CALL_READY : CALL_FOREIGN;
}

static PyObject *run(const Operation *operation, Call *call, int status) {
    if (status == CALL_FOREIGN) return run_foreign(operation);
    if (operation->out && PyArray_FailUnlessWriteable((PyArrayObject *)operation->out, "out") < 0) return NULL;
    bool overlaps = operation->out && overlapping_inputs(call);
    if (overlaps && operation->other_outs) return PyErr_Format(PyExc_ValueError, "a result overlaps an input");
    Program *program = find_program(call, operation->settings);
    if (!program) return NULL;
    PyObject *first = operation->inputs[0];
    PyObject *result = program->is_view && PyArray_CheckExact(first) ? view_of(program, (PyArrayObject *)first)
                       : program->fallback                           ? call_python(program->fallback, operation)
                       : overlaps ? call_python(callbacks.overlapping_operation, operation)
                                  : run_call(program, call, first, operation->out);
    Py_DECREF(program);
    return result;
}

static PyObject *describe(const Operation *Py_UNUSED(operation), Call *call, int status) {
    return status == CALL_FOREIGN ? PyErr_Format(PyExc_TypeError, NOT_ARRAYS) : describe_in_force(call);
}

static inline PyObject *with_call(const Operation *operation, PyObject *(*use)(const Operation *, Call *, int)) {
    Py_ssize_t outputs = 1 + (operation->other_outs ? PyTuple_GET_SIZE(operation->other_outs) : 0);
    Py_ssize_t count = operation->count + outputs;
    Operand few[FEW_OPERANDS], *operands = count <= FEW_OPERANDS ? few : PyMem_New(Operand, count);
    if (!operands) return PyErr_NoMemory();
    Call call = new_call(OTHER_OPERATION, operands, (int)operation->count, (int)outputs);
    int status = read_operands(&call, operation);
    PyObject *result = status == CALL_FAILED ? NULL : use(operation, &call, status);
    if (operands != few) PyMem_Free(operands);
    return result;
}

PyObject *run_operation(const Operation *operation) { return with_call(operation, run); }
PyObject *describe_operation(const Operation *operation) { return with_call(operation, describe); }

/* For Python: (spec, inputs, outputs[, is_from_numpy]), where every output is a new array. */
PyObject *run_into(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Py_ssize_t outputs = count >= 3 && PyTuple_Check(args[1]) && PyTuple_Check(args[2]) ? PyTuple_GET_SIZE(args[2]) : 0;
    if (!outputs || !PyTuple_GET_SIZE(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a spec, inputs and outputs");
    PyObject *others = PyTuple_GetSlice(args[2], 0, outputs - 1), *last = PyTuple_GET_ITEM(args[2], outputs - 1);
    if (!others) return NULL;
    PyObject *result =
        run_operation(&(Operation){args[0], PySequence_Fast_ITEMS(args[1]), PyTuple_GET_SIZE(args[1]), last,
                                   .other_outs = others, .is_from_numpy = count > 3 && args[3] == Py_True});
    Py_DECREF(others);
    return result;
}
