/* Stands in for np.linalg's qr, svd and lstsq. A long matrix goes to Python: see _accelerate/tall/. */
#include "hooks.h"

enum { MAX_FUNCTIONS = 7 };

Hook tall_hooks[MAX_FUNCTIONS + 1];
static long long min_size;

/* Returns what `stand_in` does, which is None for a call that it leaves. */
static PyObject *run_stand_in(PyObject *stand_in, PyObject *matrix, PyObject *const *args, size_t count,
                              PyObject *names, PyObject *keywords) {
    static const Hook hook = {.name = "tall"};
    Dispatch dispatch;
    Operand operand = operand_of(matrix);
    refuse(&dispatch, &hook, NULL,
           "not tall enough, a mode that LAPACK keeps, or signs or a rank that rounding decides");
    if (dispatch.described) Py_SETREF(dispatch.described, describe_operands(&operand, 1));
    PyObject *result = names ? PyObject_Vectorcall(stand_in, args, count, names)
                             : PyObject_VectorcallDict(stand_in, args, count, keywords);
    if (result != Py_None) dispatch.reason = NULL;
    return closed_with(&dispatch, result, stand_in, args, count, names ? names : keywords);
}

static PyObject *entry(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    const Hook *hook = tall_hooks;
    while (hook->target != self) hook++;
    PyArrayObject *a = PyVectorcall_NARGS(count) && PyArray_CheckExact(args[0]) ? (PyArrayObject *)args[0] : NULL;
    if (a && PyArray_NDIM(a) == 2 && PyArray_DIM(a, 0) * PyArray_DIM(a, 1) >= min_size) {
        PyObject *result = run_stand_in(hook->spec, args[0], args, count, names, NULL);
        if (result != Py_None) return result;
        Py_DECREF(result);
    }
    return hook->numpy_entry(self, args, count, names);
}

/* The same for SciPy's functions, whose hooks are Python's: (stand_in, matrix, args, kwargs). */
PyObject *recorded(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *stand_in, *matrix, *given, *keywords;
    if (!PyArg_ParseTuple(args, "OO!O!O!", &stand_in, &PyArray_Type, &matrix, &PyTuple_Type, &given, &PyDict_Type,
                          &keywords))
        return NULL;
    if (!are_hooks_in) Py_RETURN_NONE;
    return run_stand_in(stand_in, matrix, PySequence_Fast_ITEMS(given), (size_t)PyTuple_GET_SIZE(given), NULL,
                        keywords);
}

/* Takes NumPy's function, ours, and the fewest elements worth a look. Returns whether it could be hooked. */
PyObject *add_tall_hook(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *target, *stand_in;
    if (!PyArg_ParseTuple(args, "OOL", &target, &stand_in, &min_size)) return NULL;
    return PyBool_FromLong(
        add_hook(tall_hooks, MAX_FUNCTIONS, (Hook){"tall", .entry = entry, .spec = stand_in}, target));
}
