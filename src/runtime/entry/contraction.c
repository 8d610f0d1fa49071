/* From a contraction's operands to its result. A cached call on plain arrays never leaves C. */
#include "entry.h"

enum { FEW_OPERANDS = 8 };

static struct {
    PyObject *planner;               /* (description, is_hot) -> Program */
    PyObject *foreign, *overlapping; /* (spec, operands, out, settings) -> result, as a fallback is */
} contraction_callbacks;

PyObject *set_contraction_callbacks(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *planner, *foreign, *overlapping;
    if (!PyArg_ParseTuple(args, "OOO", &planner, &foreign, &overlapping)) return NULL;
    Py_XSETREF(contraction_callbacks.planner, Py_NewRef(planner));
    Py_XSETREF(contraction_callbacks.foreign, Py_NewRef(foreign));
    Py_XSETREF(contraction_callbacks.overlapping, Py_NewRef(overlapping));
    Py_RETURN_NONE;
}

PyObject *operands_as_tuple(const Contraction *call) {
    PyObject *tuple = PyTuple_New(call->count);
    for (Py_ssize_t i = 0; tuple && i < call->count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(call->operands[i]));
    return tuple;
}

static PyObject *call_python(PyObject *hook, const Contraction *call) {
    return PyObject_CallFunction(hook, "ONOO", call->spec, operands_as_tuple(call), call->out ? call->out : Py_None,
                                 call->settings ? (PyObject *)call->settings : Py_None);
}

/* The inputs, and then `out`. False if Python must convert one, or compare their labels. */
static bool read_operands(Operand *operands, const Contraction *call) {
    int labelled = 0;
    for (Py_ssize_t i = 0; i < call->count; i++) {
        if (!read_operand(&operands[i], call->operands[i], A, MATMUL)) return false;
        labelled += (flags_of(call->operands[i]) & LABELLED) != 0;
    }
    operands[call->count].dtype = NULL;
    return labelled < 2 && (!call->out || read_operand(&operands[call->count], call->out, OUT, MATMUL));
}

static Program *planned(const Contraction *call, const Operand *operands, int threads, int kernel, bool is_hot) {
    PyObject *planner = call->settings ? call->settings->planner : contraction_callbacks.planner;
    return as_program(PyObject_CallFunction(planner, "NO", describe_operands(call, operands, threads, kernel),
                                            is_hot ? Py_True : Py_False));
}

/* Not inlined: a key is large, and a thread's stack may be small. */
NOINLINE static Program *program_for(const Contraction *call, int64_t number, const Operand *operands) {
    Settings *current = current_settings();
    if (!current) return NULL;
    Settings *settings = call->settings ? call->settings : current;
    int threads = threads_in_force(current), kernel = settings->kernel;
    Cache *cache = (Cache *)Py_NewRef(settings->cache);
    Py_DECREF(current);

    Key key;
    bool has_key = contraction_key(&key, number, operands, call->count + 1, threads, kernel);
    Program *program = has_key ? table_find(&cache->exact, &key) : NULL;
    ++*(program ? &cache->hits : &cache->misses);
    if (program && !has_become_hot(program)) {
        Py_INCREF(program);
    } else {
        program = planned(call, operands, threads, kernel, program != NULL);
        if (program && has_key && table_store(&cache->exact, &key, program) < 0) Py_CLEAR(program);
    }
    Py_DECREF(cache);
    return program;
}

/* Whether each operand is a plain array, or one that conversion.c may make into one. */
static bool is_convertible(const Contraction *call) {
    for (Py_ssize_t i = 0; i < call->count; i++)
        if (!PyArray_CheckExact(call->operands[i]) && !is_array_like(call->operands[i])) return false;
    return (!call->out || PyArray_CheckExact(call->out) || is_plain_subclass(call->out)) &&
           has_numpys_dtype(call->spec);
}

/* No number is weak here, as none is in np.einsum. */
NOINLINE static PyObject *contract_converted(const Contraction *call) {
    PyObject *arrays = PyTuple_New(call->count + (call->out != NULL));
    for (Py_ssize_t i = 0; arrays && i < PyTuple_GET_SIZE(arrays); i++) {
        PyObject *array = as_array(i < call->count ? call->operands[i] : call->out);
        if (array)
            PyTuple_SET_ITEM(arrays, i, array);
        else
            Py_CLEAR(arrays);
    }
    if (!arrays) return NULL;
    Contraction plain = *call;
    plain.operands = PySequence_Fast_ITEMS(arrays);
    if (call->out) plain.out = plain.operands[call->count];
    PyObject *result = contract(&plain);
    if (result && call->out) Py_SETREF(result, Py_NewRef(call->out));
    Py_DECREF(arrays);
    return result;
}

NOINLINE static PyObject *run_foreign(const Contraction *call) {
    PyObject *result = contract_on_device(call);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    return is_convertible(call) ? contract_converted(call) : call_python(contraction_callbacks.foreign, call);
}

static PyObject *run(const Contraction *call, Operand *operands, char **bases) {
    int64_t number = number_of_spec(call->spec); /* first, since hashing may run code that reshapes an array */
    if (number < 0) return NULL;
    if (!read_operands(operands, call)) return run_foreign(call);
    if (call->out && PyArray_FailUnlessWriteable((PyArrayObject *)call->out, "out") < 0) return NULL;
    bool overlaps = overlaps_out(call, operands);
    for (Py_ssize_t i = 0; i < call->count; i++) bases[BASE_FIRST_OPERAND + i] = operands[i].data;

    Program *program = program_for(call, number, operands);
    if (!program) return NULL;
    PyObject *hook = program->fallback ? program->fallback : overlaps ? contraction_callbacks.overlapping : NULL;
    PyObject *result = !hook ? run_chain(program, bases, call->operands[0], call->out)
                       : is_view(program) && PyArray_CheckExact(call->operands[0])
                           ? view_of(program, (PyArrayObject *)call->operands[0])
                           : call_python(hook, call);
    Py_DECREF(program);
    return result;
}

PyObject *contract(const Contraction *call) {
    if (call->count <= FEW_OPERANDS) {
        Operand operands[FEW_OPERANDS + 1];
        char *bases[BASE_FIRST_OPERAND + FEW_OPERANDS];
        return run(call, operands, bases);
    }
    Operand *operands = PyMem_New(Operand, call->count + 1);
    char **bases = PyMem_New(char *, BASE_FIRST_OPERAND + call->count);
    PyObject *result = operands && bases ? run(call, operands, bases) : PyErr_NoMemory();
    PyMem_Free(operands);
    PyMem_Free(bases);
    return result;
}

/* The tuple that Contraction.from_runtime reads, under the settings in force. */
PyObject *describe_contraction(const Contraction *call) {
    Settings *settings = current_settings();
    if (!settings) return NULL;
    Operand *operands = PyMem_New(Operand, call->count + 1);
    PyObject *description = NULL;
    if (!operands)
        PyErr_NoMemory();
    else if (read_operands(operands, call))
        description = describe_operands(call, operands, threads_in_force(settings), settings->kernel);
    else
        PyErr_SetString(PyExc_TypeError, "only NumPy arrays can be described");
    PyMem_Free(operands);
    Py_DECREF(settings);
    return description;
}
