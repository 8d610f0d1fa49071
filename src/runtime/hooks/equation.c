/* Gives each axis of an einsum or a tensordot its label, and checks the sizes. Python parses a notation
 * when it is first met. Whatever is wrong or unusual is refused without an error, and NumPy then has the
 * last word. An error is set only if one was raised meanwhile, as by a signal handler. */
#include "hooks.h"

enum { MAX_NOTATIONS = 1 << 14, MAX_KEY_BYTES = 512 };

/* A key holds a form, the number of operands, the number of axes of each, and the notation: text as it
 * is, or else tokens. Bytes are quicker to look up than tuples. _accelerate/notations.py reads them. */
typedef enum { TEXT, LISTS, AXES } Form;
/* A token is INT_BIAS plus an integer, an ellipsis, or SEQUENCE plus the number of items that follow. */
enum { INT_BIAS = 64, ELLIPSIS = 128, SEQUENCE };
enum { KEY_FORM, KEY_COUNT, KEY_NDIMS };

typedef struct {
    Py_ssize_t size;
    char bytes[MAX_KEY_BYTES];
} NotationKey;

static PyObject *parser, *labels_by_key;

PyObject *set_notation_parser(PyObject *Py_UNUSED(module), PyObject *given) {
    if (!labels_by_key && !(labels_by_key = PyDict_New())) return NULL;
    PyDict_Clear(labels_by_key);
    parser = Py_NewRef(given); /* a running call may hold the former, so it is never released */
    Py_RETURN_NONE;
}

static bool put(NotationKey *key, Py_ssize_t byte) {
    if (key->size == MAX_KEY_BYTES) return false;
    key->bytes[key->size++] = (char)byte;
    return true;
}

static bool start_key(NotationKey *key, Form form, PyObject *const *arrays, Py_ssize_t count) {
    key->size = 0;
    bool fits = count <= MAX_TERMS && put(key, form) && put(key, count);
    for (int x = 0; fits && x < count; x++) {
        PyArrayObject *array = (PyArrayObject *)arrays[form == LISTS ? 2 * x : x];
        fits = PyArray_CheckExact(array) && PyArray_NDIM(array) <= MAX_LOOPS && put(key, PyArray_NDIM(array));
    }
    return fits;
}

/* Takes only exact types: they run no Python code, and NumPy does not always take True or 1.0 for 1. */
static bool put_tokens(NotationKey *key, PyObject *given, int depth) {
    if (given == Py_Ellipsis) return put(key, ELLIPSIS);
    if (PyList_CheckExact(given) || PyTuple_CheckExact(given) || PyRange_Check(given)) {
        Py_ssize_t count = PySequence_Size(given);
        if (count < 0) PyErr_Clear(); /* a range too long to count */
        bool fits = depth && count >= 0 && count <= MAX_LOOPS + 1 && put(key, SEQUENCE + count);
        for (Py_ssize_t i = 0; fits && i < count; i++) {
            PyObject *item = PySequence_ITEM(given, i);
            fits = item && put_tokens(key, item, depth - 1);
            Py_XDECREF(item);
        }
        return fits;
    }
    if (!PyLong_CheckExact(given) &&
        !(PyArray_IsScalar(given, Integer) && PyArray_CheckAnyScalarExact(given) && PyIndex_Check(given)))
        return false;
    int overflow;
    long value = PyLong_AsLongAndOverflow(given, &overflow);
    return !overflow && value > -INT_BIAS && value < INT_BIAS && put(key, INT_BIAS + value);
}

/* A signed byte for each axis of the operands and then of the result; or None for a wrong notation. */
static PyObject *find_labels(const NotationKey *key) {
    PyObject *bytes = PyBytes_FromStringAndSize(key->bytes, key->size);
    PyObject *labels = bytes ? Py_XNewRef(PyDict_GetItemWithError(labels_by_key, bytes)) : NULL;
    if (bytes && !labels && (labels = PyObject_CallOneArg(parser, bytes))) {
        if (PyDict_GET_SIZE(labels_by_key) >= MAX_NOTATIONS) PyDict_Clear(labels_by_key);
        if (PyDict_SetItem(labels_by_key, bytes, labels) < 0) Py_CLEAR(labels);
    }
    Py_XDECREF(bytes);
    return labels;
}

/* The axes of an ellipsis are negative in Python, and the last labels here. */
static int label_of(signed char byte) { return byte < 0 ? LABELS + byte : byte; }

/* Notes the length of each label. A length of one stretches only between operands, if at all. */
static bool add_operand(Equation *equation, PyObject *array, int ndim, const char *bytes, bool stretches) {
    Operand *operand = &equation->operands[equation->count];
    int *labels = equation->labels[equation->count++];
    if (!read_plain(operand, array) || operand->ndim != ndim) return false;
    for (int axis = 0; axis < ndim; axis++) {
        int label = labels[axis] = label_of(bytes[axis]);
        npy_intp size = operand->shape[axis], *known = &equation->sizes[label];
        for (int earlier = 0; earlier < axis; earlier++)
            if (labels[earlier] == label && operand->shape[earlier] != size) return false;
        if (!size || (*known && *known != size && !(stretches && Py_MIN(*known, size) == 1))) return false;
        *known = Py_MAX(*known, size);
        equation->uses[label]++;
    }
    return true;
}

/* The parser may let any Python code run, and reshape an operand, so shapes are read after it. */
static bool read_equation(Equation *equation, const NotationKey *key, PyObject *const *arrays) {
    PyObject *labels = find_labels(key);
    if (labels == Py_None) Py_CLEAR(labels);
    if (!labels) return false;
    equation->count = equation->ndim = 0;
    memset(equation->sizes, 0, sizeof equation->sizes);
    memset(equation->uses, 0, sizeof equation->uses);
    const char *bytes = PyBytes_AS_STRING(labels), *end = bytes + PyBytes_GET_SIZE(labels);
    const char *ndims = key->bytes + KEY_NDIMS, form = key->bytes[KEY_FORM];
    bool fits = true;
    for (int x = 0; fits && x < key->bytes[KEY_COUNT]; bytes += ndims[x++])
        fits = add_operand(equation, arrays[form == LISTS ? 2 * x : x], ndims[x], bytes, form != AXES);
    fits = fits && end - bytes <= MAX_LOOPS;
    while (fits && bytes < end) equation->output[equation->ndim++] = label_of(*bytes++);
    Py_DECREF(labels);
    return fits;
}

/* einsum("ij,jk->ik", a, b), or einsum(a, [0, 1], b, [1, 2], [0, 2]). Not inlined, nor is
 * read_tensordot: the key would stay on the stack, which may be small, while NumPy or a kernel runs. */
NOINLINE bool read_einsum(Equation *equation, PyObject *const *args, Py_ssize_t count) {
    NotationKey key;
    if (PyUnicode_CheckExact(args[0])) {
        bool fits = PyUnicode_IS_COMPACT_ASCII(args[0]) && start_key(&key, TEXT, args + 1, count - 1);
        for (Py_ssize_t i = 0; fits && i < PyUnicode_GET_LENGTH(args[0]); i++)
            fits = put(&key, PyUnicode_1BYTE_DATA(args[0])[i]);
        return fits && read_equation(equation, &key, args + 1);
    }
    bool fits = start_key(&key, LISTS, args, count / 2) && put(&key, SEQUENCE + (count + 1) / 2);
    for (Py_ssize_t i = 1; fits && i <= count; i += 2) fits = put_tokens(&key, args[Py_MIN(i, count - 1)], 1);
    return fits && read_equation(equation, &key, args);
}

/* `axes` may be NULL. NumPy negates a count of axes, which goes wrong for an unsigned one. */
NOINLINE bool read_tensordot(Equation *equation, PyObject *a, PyObject *b, PyObject *axes) {
    NotationKey key;
    PyObject *arrays[] = {a, b};
    if (!start_key(&key, AXES, arrays, 2) || (axes && PyArray_IsScalar(axes, UnsignedInteger))) return false;
    return (axes ? put_tokens(&key, axes, 2) : put(&key, INT_BIAS + 2)) && read_equation(equation, &key, arrays);
}

bool is_kept(const Equation *equation, int label) {
    for (int axis = 0; axis < equation->ndim; axis++)
        if (equation->output[axis] == label) return true;
    return false;
}

/* 0 if the operand does not move along it. A diagonal moves along all its axes at once. */
npy_intp step_of(const Equation *equation, int x, int label) {
    const Operand *operand = &equation->operands[x];
    npy_intp step = 0;
    for (int axis = 0; axis < operand->ndim; axis++)
        if (equation->labels[x][axis] == label && operand->shape[axis] > 1) step += operand->strides[axis];
    return step;
}
