/* From arguments to result. A cached call on plain arrays never leaves C. */
#include "entry.h"

static PyObject *call_python(PyObject *hook, const Arguments *arguments, Plan *plan) {
    return PyObject_CallFunction(hook, "NO", arguments_as_tuple(arguments), plan ? (PyObject *)plan : Py_None);
}

static PyObject *run_into_new(const Program *program, const Call *call, PyObject *a) {
    PyObject *out = new_result_like(program, a);
    if (out && run_program(program, call, PyArray_BYTES((PyArrayObject *)out)) < 0) Py_CLEAR(out);
    return out && program->ndim == 0 ? PyArray_Return((PyArrayObject *)out) : out;
}

static PyObject *run(const Program *program, const Call *call, const Arguments *arguments, Plan *plan,
                     int overlapping) {
    if (program->fallback) return call_python(program->fallback, arguments, plan);
    PyObject *out = arguments->operands[OUT];
    if (!out) return run_into_new(program, call, arguments->operands[A]);
    if (overlapping & ~program->in_place) {
        /* The hook either finishes the call or finds that the elements only interleave. */
        PyObject *result = PyObject_CallFunction(callbacks.overlapping, "NOi", arguments_as_tuple(arguments),
                                                 plan ? (PyObject *)plan : Py_None, overlapping & ~program->in_place);
        if (result != Py_None) return result;
        Py_DECREF(result);
    }
    return run_program(program, call, call->operands[OUT].data) < 0 ? NULL : Py_NewRef(out);
}

/* Not inlined: a key is large, a thread's stack may be small, and a hook may make another call. */
NOINLINE static Program *program_for(Call *call, Plan *plan, Settings *settings) {
    Key key;
    exact_key(&key, call);
    if (!plan || same_inputs(&key, plan->inputs)) return find_program(call, &key, settings);
    Py_XDECREF(PyObject_CallMethod((PyObject *)plan, "_reject", "(N)", describe_call(call)));
    return NULL;
}

static PyObject *find_and_run(Call *call, const Arguments *arguments, Plan *plan, Settings *current) {
    PyArrayObject *out = (PyArrayObject *)arguments->operands[OUT];
    if (out && PyArray_FailUnlessWriteable(out, "out") < 0) return NULL;
    int overlapping = out ? overlapping_inputs(call) : 0;

    Settings *settings = plan ? plan->settings : current;
    call->threads = threads_in_force(current);
    call->kernel = settings->kernel;
    Program *program = program_for(call, plan, settings);
    if (!program) return NULL;
    PyObject *result = run(program, call, arguments, plan, overlapping);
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
    int status = plan && !plan->inputs ? CALL_FOREIGN : read_call(&call, arguments);
    if (status == CALL_FAILED) return NULL;
    if (status == CALL_FOREIGN) return call_foreign(arguments, plan);

    Settings *current = current_settings();
    PyObject *result = current ? find_and_run(&call, arguments, plan, current) : NULL;
    Py_XDECREF(current);
    Py_XDECREF(call.dtype);
    return result;
}

/* A user's call. Python's own calls, whose arguments it has already vetted, start at dispatch. */
PyObject *enter(const Arguments *arguments, Plan *plan) {
    return needs_python(arguments) ? call_python(callbacks.foreign, arguments, plan) : call_function(arguments, plan);
}

/* The commonest tiny call: two plain arrays, and a cached program that is one kernel call. Inlined
 * whole, its Call never reaches memory, which saves a tenth of a 4x4 product's time. */
FLATTEN NOINLINE static Program *find_tiny_program(Function function, PyObject *a, PyObject *b, Settings *settings) {
    Call call;
    Key key;
    read_pair(&call, function, (PyArrayObject *)a, (PyArrayObject *)b);
    call.threads = threads_in_force(settings);
    call.kernel = settings->kernel;
    exact_key(&key, &call);
    Program *program = table_find(&settings->cache->exact, &key);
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
