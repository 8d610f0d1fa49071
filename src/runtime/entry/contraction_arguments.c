/* The signatures of einsum and tensordot. All arguments but the arrays become one hashable spec. */
#include "entry.h"

/* Each with_ function reads a call's arguments, and returns what `use` makes of them. */
typedef PyObject *(*Use)(const Operation *call);

enum { FUNCTION, NOTATION, DTYPE, ORDER, CASTING, OPTIMIZE, FIELDS }; /* of a Spec */
static const char *const keywords[FIELDS] = {NULL, NULL, "dtype", "order", "casting", "optimize"};
static PyObject *einsum_defaults, *tensordot_defaults; /* Specs */

static bool is_named(PyObject *name, const char *text) { return PyUnicode_CompareWithASCIIString(name, text) == 0; }

/* With tuples in place of lists, ranges and arrays. Returns a new reference. A notation may not hold 1.0,
 * which would find the plan of 1. */
static PyObject *frozen(PyObject *value, bool is_notation) {
    bool is_array = PyArray_Check(value);
    if (is_notation && !is_array && !PyIndex_Check(value) && PyNumber_Check(value))
        return PyErr_Format(PyExc_TypeError, "a subscript or an axis must be an integer, not %R", value);
    if (is_array && PyArray_NDIM((PyArrayObject *)value) == 0) return PyArray_ToList((PyArrayObject *)value);
    if (!is_array && !PyList_Check(value) && !PyTuple_Check(value) && !PyRange_Check(value)) return Py_NewRef(value);
    if (Py_EnterRecursiveCall(" in the arguments of a contraction")) return NULL;
    PyObject *items = PySequence_Tuple(value), *tuple = items ? PyTuple_New(PyTuple_GET_SIZE(items)) : NULL;
    for (Py_ssize_t i = 0; tuple && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = frozen(PyTuple_GET_ITEM(items, i), is_notation);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    Py_XDECREF(items);
    Py_LeaveRecursiveCall();
    return tuple;
}

/* False for another library's dtype, which only Python reads. */
bool has_numpys_dtype(PyObject *spec) {
    if (!PyTuple_Check(spec)) return true; /* only subscripts */
    PyArray_Descr *dtype = NULL;
    PyObject *given = PySequence_GetItem(spec, DTYPE);
    bool is_numpys = given && PyArray_DescrConverter2(given, &dtype);
    if (!is_numpys) PyErr_Clear();
    Py_XDECREF(given);
    Py_XDECREF(dtype);
    return is_numpys;
}

/* A field that is NULL takes its default. */
static PyObject *use_spec(Use use, Operation *call, PyObject *defaults, PyObject *const *fields) {
    PyObject *spec = PyTuple_New(FIELDS);
    for (int i = 0; spec && i < FIELDS; i++) {
        PyObject *field = fields[i] ? frozen(fields[i], i == NOTATION) : Py_NewRef(PyTuple_GET_ITEM(defaults, i));
        if (field)
            PyTuple_SET_ITEM(spec, i, field);
        else
            Py_CLEAR(spec);
    }
    call->spec = spec;
    PyObject *result = spec ? use(call) : NULL;
    Py_XDECREF(spec);
    return result;
}

/* einsum(a, [0, 1], b, [1, 2], [0, 2]): operands and their subscripts take turns. */
static PyObject *use_lists(Use use, Operation *call, PyObject **fields, PyObject *const *args, Py_ssize_t count) {
    PyObject *operands = PyTuple_New(count / 2), *lists = PyTuple_New(count - count / 2), *result = NULL;
    if (operands && lists) {
        for (Py_ssize_t i = 0; i < count; i++)
            PyTuple_SET_ITEM(i % 2 || i == count - 1 ? lists : operands, i / 2, Py_NewRef(args[i]));
        call->inputs = PySequence_Fast_ITEMS(operands), call->count = count / 2;
        fields[NOTATION] = lists;
        result = use_spec(use, call, einsum_defaults, fields);
    }
    Py_XDECREF(operands);
    Py_XDECREF(lists);
    return result;
}

static PyObject *with_einsum(Use use, Settings *settings, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 2) return PyErr_Format(PyExc_ValueError, "einsum needs subscripts and at least one operand");
    Operation call = {args[0], args + 1, count - 1, .settings = settings};
    PyObject *fields[FIELDS] = {[NOTATION] = args[0]};
    bool has_options = false;
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i), *value = args[count + i];
        if (is_named(name, "out")) {
            call.out = value == Py_None ? NULL : value;
            continue;
        }
        int field = DTYPE;
        while (field < FIELDS && !is_named(name, keywords[field])) field++;
        if (field == FIELDS)
            return PyErr_Format(PyExc_TypeError, "einsum() got an unexpected keyword argument %R", name);
        fields[field] = value, has_options = true;
    }
    if (!PyUnicode_Check(args[0]) && !PyBytes_Check(args[0])) return use_lists(use, &call, fields, args, count);
    return has_options ? use_spec(use, &call, einsum_defaults, fields) : use(&call);
}

static PyObject *with_tensordot(Use use, Settings *settings, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 2 || count > 3)
        return PyErr_Format(PyExc_TypeError, "tensordot() takes 2 or 3 positional arguments (%zd given)", count);
    PyObject *fields[FIELDS] = {[NOTATION] = count > 2 ? args[2] : NULL};
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        if (!is_named(name, "axes"))
            return PyErr_Format(PyExc_TypeError, "tensordot() got an unexpected keyword argument %R", name);
        /* A plan passes its own axes by name, as a default. */
        if (count > 2 && !settings) return PyErr_Format(PyExc_TypeError, "tensordot() got multiple values for 'axes'");
        if (count == 2) fields[NOTATION] = args[count + i];
    }
    return use_spec(use, &(Operation){NULL, args, 2, .settings = settings}, tensordot_defaults, fields);
}

/* ---- The module's functions ---- */

static PyObject *einsum(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return with_einsum(run_operation, NULL, args, count, names);
}

static PyObject *tensordot(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    return with_tensordot(run_operation, NULL, args, count, names);
}

static PyObject *with_named(Use use, PyObject *function, Settings *settings, PyObject *const *args, Py_ssize_t count,
                            PyObject *names) {
    return (is_named(function, "einsum") ? with_einsum : with_tensordot)(use, settings, args, count, names);
}

static PyObject *as_parts(const Operation *call) {
    return Py_BuildValue("ONO", call->spec, inputs_as_tuple(call), call->out ? call->out : Py_None);
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 1 || !PyUnicode_Check(args[0])) return PyErr_Format(PyExc_TypeError, "expected a function's name");
    return with_named(as_parts, args[0], NULL, args + 1, count - 1, names);
}

static PyObject *as_planned(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 2 || !PyUnicode_Check(args[0]) || !PyObject_TypeCheck(args[1], &SettingsType))
        return PyErr_Format(PyExc_TypeError, "expected a function's name and settings");
    return with_named(run_operation, args[0], (Settings *)args[1], args + 2, count - 2, names);
}

static PyObject *with_parts(Use use, PyObject *args) {
    PyObject *spec, *operands, *out, *settings = Py_None;
    if (!PyArg_ParseTuple(args, "OO!O|O", &spec, &PyTuple_Type, &operands, &out, &settings)) return NULL;
    return use(&(Operation){spec, PySequence_Fast_ITEMS(operands), PyTuple_GET_SIZE(operands),
                            out == Py_None ? NULL : out,
                            .settings = PyObject_TypeCheck(settings, &SettingsType) ? (Settings *)settings : NULL});
}

static PyObject *contract_parts(PyObject *Py_UNUSED(module), PyObject *args) { return with_parts(run_operation, args); }
static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *args) { return with_parts(describe_operation, args); }

#define FAST(name, function, doc) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL | METH_KEYWORDS, doc}

static PyMethodDef functions[] = {
    FAST("einsum", einsum,
         "einsum($module, subscripts, /, *operands, out=None, dtype=None, order='K', casting='safe',"
         " optimize=True)\n--\n\n"
         "np.einsum, without transposed copies of the operands.\n\n"
         "Under order='K' the result may have any layout. `out` may overlap the operands."),
    FAST("tensordot", tensordot,
         "tensordot($module, a, b, /, axes=2)\n--\n\nnp.tensordot, without transposed copies of the operands."),
    FAST("bind_contraction", bind, NULL),
    FAST("contract_as_planned", as_planned, NULL),
    {"contract", contract_parts, METH_VARARGS, NULL},
    {"describe_contraction", describe, METH_VARARGS, NULL},
    {0},
};

int add_contractions(PyObject *module) {
    einsum_defaults = Py_BuildValue("sOOssO", "einsum", Py_None, Py_None, "K", "safe", Py_True);
    tensordot_defaults = Py_BuildValue("siOssO", "tensordot", 2, Py_None, "C", "safe", Py_True);
    if (!einsum_defaults || !tensordot_defaults) return -1;
    return PyModule_AddFunctions(module, functions);
}
