/* From a Function's arguments to its result. A cached call on plain arrays never leaves C. */
#include "entry.h"

static PyObject *call_python(PyObject *hook, const Arguments *arguments, Plan *plan) {
    return PyObject_CallFunction(hook, "NO", arguments_as_tuple(arguments), plan ? (PyObject *)plan : Py_None);
}

static PyObject *find_and_run(Call *call, const Arguments *arguments, Plan *plan) {
    PyObject *out = arguments->operands[OUT];
    if (out && PyArray_FailUnlessWriteable((PyArrayObject *)out, "out") < 0) return NULL;
    int overlapping = out ? overlapping_inputs(call) : 0;
    Program *program = find_program(call, plan ? plan->settings : NULL);
    if (!program) return NULL;
    overlapping &= ~program->in_place;
    PyObject *result = NULL;
    if (program->fallback) {
        result = call_python(program->fallback, arguments, plan);
    } else if (overlapping) { /* Python either finishes the call, or finds that the elements only interleave */
        result = PyObject_CallFunction(callbacks.overlapping, "NOi", arguments_as_tuple(arguments),
                                       plan ? (PyObject *)plan : Py_None, overlapping);
    }
    if (!program->fallback && (!overlapping || result == Py_None))
        Py_XSETREF(result, run_call(program, call, arguments->operands[A], out));
    Py_DECREF(program);
    return result;
}

NOINLINE static PyObject *call_foreign(const Arguments *arguments, Plan *plan) {
    PyObject *result = call_on_device(arguments, plan);
    if (result == Py_NotImplemented) Py_SETREF(result, call_converted(arguments, plan));
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    if (!plan && (result = call_on_tensors(arguments)) != Py_NotImplemented) return result;
    if (!plan) Py_DECREF(result);
    return call_python(callbacks.foreign, arguments, plan);
}

PyObject *call_function(const Arguments *arguments, Plan *plan) {
    Call call;
    Operand operands[SLOTS];
    int status = plan && plan->is_for_gpu ? CALL_FOREIGN : read_call(&call, operands, arguments);
    if (status != CALL_READY) return status == CALL_FOREIGN ? call_foreign(arguments, plan) : NULL;
    PyObject *result = find_and_run(&call, arguments, plan);
    Py_XDECREF(call.dtype);
    return result;
}

/* A user's call. Python's own calls, whose arguments it has already vetted, start at call_function. */
PyObject *enter(const Arguments *arguments, Plan *plan) {
    return needs_python(arguments) ? call_python(callbacks.foreign, arguments, plan) : call_function(arguments, plan);
}

/* The commonest tiny call: two plain arrays, and a cached program that is one kernel call. Inlined
 * whole, its Call never reaches memory, which saves a tenth of a 4x4 product's time. */
FLATTEN NOINLINE static Program *find_tiny_program(Function function, PyObject *a, PyObject *b, Settings *settings) {
    Operand operands[SLOTS] = {operand_of(a), operand_of(b)};
    Call call = new_call(function, operands, OUT, 1);
    find_aliases(&call);
    set_options(&call, settings, settings);
    Program *program = table_find(&settings->cache->exact, exact_key(&call));
    if (!program || !program->is_one_call) return NULL;
    settings->cache->hits++;
    return (Program *)Py_NewRef(program);
}

PyObject *call_on_pair(Function function, PyObject *a, PyObject *b) {
    Settings *settings = current_settings();
    if (!settings) return NULL;
    Program *program = find_tiny_program(function, a, b, settings);
    Py_DECREF(settings);
    if (!program) return call_function(&(Arguments){.function = function, .operands = {a, b}}, NULL);

    PyObject *out = new_result(program);
    if (out)
        run_on_pair(program, PyArray_BYTES((PyArrayObject *)a), PyArray_BYTES((PyArrayObject *)b),
                    PyArray_BYTES((PyArrayObject *)out));
    Py_DECREF(program);
    return out;
}
