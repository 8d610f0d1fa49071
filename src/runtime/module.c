/* The extension module: the public functions, and what the Python side needs to drive them. */
#define GEMMSMITH_IMPORTS_NUMPY
#include "hooks/hooks.h"

#define ENTRY(name, which)                                                                  \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, \
                          PyObject *names) {                                                \
        if (which != GRAM && count == 2 && !names && PyArray_CheckExact(args[0]) &&         \
            PyArray_CheckExact(args[1]))                                                    \
            return call_on_pair(which, args[0], args[1]);                                  \
        Arguments arguments = {.function = which};                                          \
        if (parse_arguments(&arguments, args, count, names) < 0) return NULL;               \
        return enter(&arguments, NULL);                                                     \
    }

ENTRY(matmul, MATMUL)
ENTRY(gemm, GEMM)
ENTRY(gram, GRAM)
ENTRY(geam, GEAM)
ENTRY(add, ADD)
ENTRY(subtract, SUBTRACT)

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    long function = count > 0 ? PyLong_AsLong(args[0]) : -1;
    if (function < 0 || function >= OTHER_OPERATION) return PyErr_Format(PyExc_TypeError, "no such function");
    Arguments arguments = {.function = (Function)function};
    if (parse_arguments(&arguments, args + 1, count - 1, names) < 0) return NULL;
    return arguments_as_tuple(&arguments);
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tuple, *plan;
    Arguments arguments;
    if (!PyArg_ParseTuple(args, "OO", &tuple, &plan) || arguments_from_tuple(&arguments, tuple) < 0) return NULL;
    return call_function(&arguments, PyObject_TypeCheck(plan, &PlanType) ? (Plan *)plan : NULL);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *tuple) {
    Arguments arguments;
    Call call;
    Operand operands[SLOTS];
    int status = arguments_from_tuple(&arguments, tuple) < 0 ? CALL_FAILED : read_call(&call, operands, &arguments);
    if (status == CALL_FOREIGN) PyErr_SetString(PyExc_TypeError, "only NumPy arrays can be described");
    if (status != CALL_READY) return NULL;
    PyObject *description = describe_in_force(&call);
    Py_XDECREF(call.dtype);
    return description;
}

static PyObject *run_on_device(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *parts, *plan, *library;
    int launches;
    if (!PyArg_ParseTuple(args, "O!OOp", &PyTuple_Type, &parts, &plan, &library, &launches)) return NULL;
    return run_vetted_on_device(parts, PyObject_TypeCheck(plan, &PlanType) ? (Plan *)plan : NULL, library, launches);
}

static PyObject *set_callbacks(PyObject *Py_UNUSED(module), PyObject *args) {
    Callbacks x = callbacks;
    if (!PyArg_ParseTuple(args, "O!O(OO)(OO)", &SettingsType, &x.default_settings, &x.planner, &x.foreign,
                          &x.overlapping, &x.foreign_operation, &x.overlapping_operation))
        return NULL;
    Py_INCREF(args); /* a running call may hold the former objects, so they are never released */
    callbacks = x;
    Py_RETURN_NONE;
}

static PyObject *get_settings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return (PyObject *)current_settings();
}

static PyObject *get_thread_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(thread_limit);
}

static PyObject *set_thread_limit(PyObject *Py_UNUSED(module), PyObject *args) {
    int limit;
    if (!PyArg_ParseTuple(args, "i", &limit)) return NULL;
    thread_limit = Py_MAX(1, Py_MIN(limit, MAX_THREADS));
    Py_RETURN_NONE;
}

static int64_t loaded_at; /* just after NumPy, and before nearly all of gemmsmith */

static PyObject *seconds_since_load(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyFloat_FromDouble(1e-9 * (double)(os_nanoseconds() - loaded_at));
}

static PyObject *planning_seconds(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyFloat_FromDouble(1e-9 * (double)planning_time);
}

#define FAST(name, doc) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL | METH_KEYWORDS, doc}

static PyMethodDef functions[] = {
    FAST(matmul, "matmul($module, a, b, /, out=None, *, dtype=None, axes=None, order='K',"
                 " casting='same_kind')\n--\n\n"
                 "Matrix product, with the rules of np.matmul for vectors, stacks and broadcasting.\n\n"
                 "`dtype` is the type computed and returned. `out` may overlap the inputs."),
    FAST(gemm, "gemm($module, a, b, /, *, c=None, alpha=1, beta=1, bias=None, activation=None,"
               " out=None, dtype=None)\n--\n\n"
               "activation(alpha * a @ b + beta * c + bias), in one pass.\n\n"
               "`c` and `bias` are inputs, broadcast to the result; `c=x, out=x` updates x in place.\n"
               "`activation` is one of " ACTIVATION_LIST ".\n"
               "A zero scalar leaves its operands unread."),
    FAST(gram, "gram($module, a, /, *, weights=None, c=None, alpha=1, beta=1, out=None, dtype=None)"
               "\n--\n\n"
               "alpha * a^H diag(weights) a + beta * c. `weights` are real, one to a row of `a`.\n\n"
               "The result is Hermitian to the bit if `c` is and the scalars are real."),
    FAST(geam, "geam($module, a, b=None, /, *, alpha=1, beta=1, out=None, dtype=None)\n--\n\n"
               "alpha * a + beta * b, for operands stored in any order.\n\n"
               "Without `b` it is a scaled, transposing copy. A zero scalar leaves its operand unread."),
    FAST(add, "add($module, a, b, /, out=None)\n--\n\n"
              "a + b, equal to np.add bit for bit, for operands stored in any order."),
    FAST(subtract, "subtract($module, a, b, /, out=None)\n--\n\n"
                   "a - b, equal to np.subtract bit for bit, for operands stored in any order."),
    FAST(bind, NULL),
    {"run", run, METH_VARARGS, NULL},
    {"run_into", AS_METHOD(run_into), METH_FASTCALL, NULL},
    {"describe", describe, METH_O, NULL},
    {"require_address_space", require_address_space, METH_O, NULL},
    {"map_code", map_code, METH_O, NULL},
    {"set_callbacks", set_callbacks, METH_VARARGS, NULL},
    {"serve_devices", serve_devices, METH_VARARGS, NULL},
    {"serve_tensors", serve_tensors, METH_VARARGS, NULL},
    {"array_in_storage", array_in_storage, METH_VARARGS, NULL},
    {"run_on_device", run_on_device, METH_VARARGS, NULL},
    {"current_settings", get_settings, METH_NOARGS, NULL},
    {"get_thread_limit", get_thread_limit, METH_NOARGS, NULL},
    {"set_thread_limit", set_thread_limit, METH_VARARGS, NULL},
    {"set_policy", set_policy, METH_VARARGS, NULL},
    {"set_notation_parser", set_notation_parser, METH_O, NULL},
    {"find_hook", find_hook, METH_VARARGS, NULL},
    {"add_stack_hook", add_stack_hook, METH_VARARGS, NULL},
    {"add_tall_hook", add_tall_hook, METH_VARARGS, NULL},
    {"recorded", recorded, METH_VARARGS, NULL},
    {"is_accelerating", is_accelerating, METH_NOARGS, NULL},
    {"take_over_numpy", take_over_numpy, METH_NOARGS, NULL},
    {"give_back_numpy", give_back_numpy, METH_NOARGS, NULL},
    {"has_small_stack", has_small_stack, METH_NOARGS, NULL},
    {"call_on_own_thread", call_on_own_thread, METH_O, NULL},
    {"attempt_on_own_thread", attempt_on_own_thread, METH_O, NULL},
    {"forget_errands", forget_errands, METH_NOARGS, NULL},
    {"attempt", (PyCFunction)(void (*)(void))attempt, METH_FASTCALL, NULL},
    {"contract_watched", contract_watched, METH_VARARGS, NULL},
    {"set_team_surveyor", set_team_surveyor, METH_O, NULL},
    {"threads_of_team", threads_of_team, METH_O, NULL},
    {"guard_forks", guard_forks, METH_NOARGS, NULL},
    {"count_borrowed_jobs", count_borrowed_jobs, METH_NOARGS, NULL},
    {"set_worker_placer", set_worker_placer, METH_O, NULL},
    {"swap_recorder", swap_recorder, METH_O, NULL},
    {"suspend_hooks", suspend_hooks, METH_O, NULL},
    {"seconds_since_load", seconds_since_load, METH_NOARGS, NULL},
    {"planning_seconds", planning_seconds, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gemmsmith._runtime", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__runtime(void) {
    if (PyArray_ImportNumPyAPI() < 0 || init_arguments() < 0 || init_conversion() < 0) return NULL;
    loaded_at = os_nanoseconds();
    if (init_pool() != 0) return PyErr_NoMemory();
    if (!(settings_variable = PyContextVar_New("gemmsmith.settings", NULL))) return NULL;

    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&WrapperType, &CacheType, &ProgramType, &SettingsType, &PlanType};
    for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    if (module && (PyModule_AddObjectRef(module, "settings", settings_variable) < 0 || add_contractions(module) < 0 ||
                   PyModule_AddIntMacro(module, MAX_THREADS) < 0))
        Py_CLEAR(module);
    return module;
}
