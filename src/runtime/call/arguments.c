/* Matches positional and keyword arguments to each function's signature. */
#include "call.h"

enum { ALPHA = SLOTS, BETA, ACTIVATION, DTYPE, AXES, ORDER, CASTING, PARAMETERS };
#define BIT(parameter) (1u << (parameter))

static const char *const spellings[PARAMETERS] = {"a",    "b",          "c",     "bias", "weights", "out",    "alpha",
                                                  "beta", "activation", "dtype", "axes", "order",   "casting"};
static PyObject *interned[PARAMETERS];

static const struct {
    const char *name;
    int least, most; /* positional arguments, which are a, b and out in that order */
    unsigned keywords;
} signatures[OTHER_OPERATION] = {
    [MATMUL] = {"matmul", 2, 3, BIT(OUT) | BIT(DTYPE) | BIT(AXES) | BIT(ORDER) | BIT(CASTING)},
    [GEMM] = {"gemm", 2, 2, BIT(C) | BIT(ALPHA) | BIT(BETA) | BIT(BIAS) | BIT(ACTIVATION) | BIT(OUT) | BIT(DTYPE)},
    [GRAM] = {"gram", 1, 1, BIT(WEIGHTS) | BIT(C) | BIT(ALPHA) | BIT(BETA) | BIT(OUT) | BIT(DTYPE)},
    [GEAM] = {"geam", 1, 2, BIT(ALPHA) | BIT(BETA) | BIT(OUT) | BIT(DTYPE)},
    [ADD] = {"add", 2, 3, BIT(OUT)},
    [SUBTRACT] = {"subtract", 2, 3, BIT(OUT)},
};

int init_arguments(void) {
    for (int i = 0; i < PARAMETERS; i++)
        if (!(interned[i] = PyUnicode_InternFromString(spellings[i]))) return -1;
    return 0;
}

static PyObject **field(Arguments *arguments, int parameter) {
    switch (parameter) {
    case ALPHA: return &arguments->alpha;
    case BETA: return &arguments->beta;
    case ACTIVATION: return &arguments->activation;
    case DTYPE: return &arguments->dtype;
    case AXES: return &arguments->axes;
    case ORDER: return &arguments->order;
    case CASTING: return &arguments->casting;
    default: return &arguments->operands[parameter];
    }
}

static int parameter_named(PyObject *name) {
    for (int i = C; i < PARAMETERS; i++)
        if (name == interned[i]) return i;
    for (int i = C; i < PARAMETERS; i++)
        if (PyUnicode_Compare(name, interned[i]) == 0) return i;
    return PARAMETERS;
}

static PyObject *unless_none(PyObject *value) { return value == Py_None ? NULL : value; }

/* None stands for an absent argument, but is no scalar. */
static void assign(Arguments *into, int parameter, PyObject *value) {
    *field(into, parameter) = parameter == ALPHA || parameter == BETA ? value : unless_none(value);
}

/* `into` arrives holding the function and the defaults. */
int parse_arguments(Arguments *into, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const char *function = signatures[into->function].name;
    int least = signatures[into->function].least, most = signatures[into->function].most;
    if (count < least || count > most) {
        PyErr_Format(PyExc_TypeError, "%s() takes at %s %d positional arguments (%zd given)", function,
                     count < least ? "least" : "most", count < least ? least : most, count);
        return -1;
    }
    into->operands[A] = args[0];
    if (count > 1) into->operands[B] = least > 1 ? args[1] : unless_none(args[1]);
    if (count > 2) into->operands[OUT] = unless_none(args[2]);

    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i), *value = args[count + i];
        int parameter = parameter_named(name);
        if (!(signatures[into->function].keywords & BIT(parameter))) {
            PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", function, name);
            return -1;
        }
        if (parameter == OUT && count > 2) {
            PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument 'out'", function);
            return -1;
        }
        assign(into, parameter, value);
    }
    return 0;
}

/* The tuple is _call.Arguments: the function, then every parameter. */
PyObject *arguments_as_tuple(const Arguments *arguments) {
    Arguments copy = *arguments;
    PyObject *one = PyLong_FromLong(1), *tuple = one ? PyTuple_New(1 + PARAMETERS) : NULL;
    if (tuple) {
        PyTuple_SET_ITEM(tuple, 0, PyLong_FromLong(copy.function)); /* a cached small integer */
        for (int i = 0; i < PARAMETERS; i++) {
            PyObject *value = *field(&copy, i), *absent = i == ALPHA || i == BETA ? one : Py_None;
            PyTuple_SET_ITEM(tuple, 1 + i, Py_NewRef(value ? value : absent));
        }
    }
    Py_XDECREF(one);
    return tuple;
}

int arguments_from_tuple(Arguments *into, PyObject *tuple) {
    bool fits = PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == 1 + PARAMETERS;
    long function = fits ? PyLong_AsLong(PyTuple_GET_ITEM(tuple, 0)) : -1;
    if (function < 0 || function >= OTHER_OPERATION) {
        PyErr_SetString(PyExc_TypeError, "expected an Arguments record");
        return -1;
    }
    into->function = (Function)function;
    for (int i = 0; i < PARAMETERS; i++) assign(into, i, PyTuple_GET_ITEM(tuple, 1 + i));
    return 0;
}
