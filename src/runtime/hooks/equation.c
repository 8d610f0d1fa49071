/* Reads the notations of einsum and tensordot, quickly enough for the smallest call. Whatever is
 * wrong or unusual is refused without an error, and NumPy then has the last word. */
#include "hooks.h"

enum { ELLIPSIS = LABELS }; /* in a term as it was typed */

typedef struct {
    int count;
    int labels[MAX_LOOPS + 1];
} Typed;

static bool append(Typed *typed, int label) {
    if (typed->count > MAX_LOOPS) return false;
    typed->labels[typed->count++] = label;
    return true;
}

/* Up to the next character that is no part of a term. */
static bool read_text(Typed *typed, const char **text) {
    typed->count = 0;
    for (bool fits = true; fits; ++*text) {
        char c = **text;
        if (c >= 'A' && c <= 'Z')
            fits = append(typed, c - 'A');
        else if (c >= 'a' && c <= 'z')
            fits = append(typed, LETTERS / 2 + c - 'a');
        else if (!strncmp(*text, "...", 3))
            fits = append(typed, ELLIPSIS), *text += 2;
        else if (c != ' ')
            return true;
    }
    return false;
}

static bool read_index(PyObject *object, npy_intp least, npy_intp most, int *index) {
    if (!PyLong_CheckExact(object) && !PyArray_IsScalar(object, Integer)) return false;
    npy_intp value = PyNumber_AsSsize_t(object, NULL);
    if (value == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return false;
    }
    *index = (int)value;
    return value >= least && value <= most;
}

static bool is_list(PyObject *object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

static bool read_list(Typed *typed, PyObject *list) {
    typed->count = 0;
    for (Py_ssize_t i = 0; is_list(list) && i < PySequence_Fast_GET_SIZE(list); i++) {
        PyObject *item = PySequence_Fast_GET_ITEM(list, i);
        int label = ELLIPSIS;
        if ((item != Py_Ellipsis && !read_index(item, 0, LETTERS - 1, &label)) || !append(typed, label)) return false;
    }
    return is_list(list);
}

/* The axes of an ellipsis count down from the last label, starting at its right. */
static bool expand(int *labels, const Typed *typed, int ndim) {
    int axis = 0, ellipses = 0, hidden = ndim - (typed->count - 1);
    for (int i = 0; i < typed->count; i++) ellipses += typed->labels[i] == ELLIPSIS;
    if (ndim > MAX_LOOPS || (ellipses ? ellipses > 1 || hidden < 0 : ndim != typed->count)) return false;
    for (int i = 0; i < typed->count; i++) {
        if (typed->labels[i] != ELLIPSIS) labels[axis++] = typed->labels[i];
        for (int back = hidden; typed->labels[i] == ELLIPSIS && back > 0; back--) labels[axis++] = LABELS - back;
    }
    return true;
}

/* Notes the length of each label. Only between operands does a length of one stretch. */
static bool add_operand(Equation *equation, const Operand *operand, const int *labels) {
    int x = equation->count++;
    equation->operands[x] = *operand;
    for (int axis = 0; axis < operand->ndim; axis++) {
        int label = equation->labels[x][axis] = labels[axis];
        npy_intp size = operand->shape[axis], *known = &equation->sizes[label];
        for (int earlier = 0; earlier < axis; earlier++)
            if (labels[earlier] == label && operand->shape[earlier] != size) return false;
        if (!size || (*known > 1 && size > 1 && *known != size)) return false;
        *known = Py_MAX(*known, size);
        equation->uses[label]++;
    }
    return true;
}

static bool add_term(Equation *equation, PyObject *array, const Typed *typed) {
    Operand operand;
    int labels[MAX_LOOPS];
    return equation->count < MAX_TERMS && read_plain(&operand, array) && expand(labels, typed, operand.ndim) &&
           add_operand(equation, &operand, labels);
}

static void start_equation(Equation *equation) {
    equation->count = equation->ndim = 0;
    memset(equation->sizes, 0, sizeof equation->sizes);
    memset(equation->uses, 0, sizeof equation->uses);
}

bool is_kept(const Equation *equation, int label) {
    for (int axis = 0; axis < equation->ndim; axis++)
        if (equation->output[axis] == label) return true;
    return false;
}

/* Without `typed`: the ellipsis, and then the letters that occur once. */
static bool set_output(Equation *equation, const Typed *typed) {
    Typed implicit = {1, {ELLIPSIS}};
    for (int label = 0; !typed && label < LETTERS; label++)
        if (equation->uses[label] == 1 && !append(&implicit, label)) return false;
    typed = typed ? typed : &implicit;
    int hidden = 0, labels[MAX_LOOPS];
    while (hidden < MAX_LOOPS && equation->uses[LABELS - 1 - hidden]) hidden++;
    bool has_ellipsis = false;
    for (int i = 0; i < typed->count; i++) has_ellipsis |= typed->labels[i] == ELLIPSIS;
    int ndim = typed->count + (has_ellipsis ? hidden - 1 : 0);
    if ((hidden && !has_ellipsis) || !expand(labels, typed, ndim)) return false;
    for (int axis = 0; axis < ndim; axis++) {
        if (!equation->uses[labels[axis]] || is_kept(equation, labels[axis])) return false;
        equation->output[equation->ndim++] = labels[axis];
    }
    return true;
}

/* einsum(a, [0, 1], b, [1, 2], [0, 2]) */
static bool read_lists(Equation *equation, PyObject *const *args, Py_ssize_t count) {
    Typed typed;
    for (Py_ssize_t i = 0; i + 1 < count; i += 2)
        if (!read_list(&typed, args[i + 1]) || !add_term(equation, args[i], &typed)) return false;
    return count % 2 ? read_list(&typed, args[count - 1]) && set_output(equation, &typed) : set_output(equation, NULL);
}

bool read_einsum(Equation *equation, PyObject *const *args, Py_ssize_t count) {
    start_equation(equation);
    if (!PyUnicode_CheckExact(args[0])) return read_lists(equation, args, count);
    if (!PyUnicode_IS_COMPACT_ASCII(args[0])) return false;
    const char *text = PyUnicode_DATA(args[0]), *end = text + PyUnicode_GET_LENGTH(args[0]);
    Typed typed;
    for (Py_ssize_t i = 1; i < count; i++)
        if ((i > 1 && *text++ != ',') || !read_text(&typed, &text) || !add_term(equation, args[i], &typed))
            return false;
    if (text == end) return set_output(equation, NULL);
    if (strncmp(text, "->", 2)) return false;
    text += 2;
    return read_text(&typed, &text) && text == end && set_output(equation, &typed);
}

/* One axis, or several. */
static bool read_axes(Typed *axes, PyObject *given, int ndim) {
    bool is_several = is_list(given) || PyRange_Check(given), fits = true;
    PyObject *items = is_several ? PySequence_Tuple(given) : PyTuple_Pack(1, given);
    if (!items) PyErr_Clear();
    axes->count = 0;
    for (Py_ssize_t i = 0; items && fits && i < PyTuple_GET_SIZE(items); i++) {
        int axis;
        fits = read_index(PyTuple_GET_ITEM(items, i), -ndim, ndim - 1, &axis) && append(axes, (axis + ndim) % ndim);
    }
    Py_XDECREF(items);
    return items && fits;
}

/* `axes` may be NULL. */
bool read_tensordot(Equation *equation, PyObject *left, PyObject *right, PyObject *axes) {
    Operand a, b;
    Typed of_a = {0}, of_b = {0};
    if (!read_plain(&a, left) || !read_plain(&b, right) || Py_MAX(a.ndim, b.ndim) > MAX_LOOPS) return false;
    int count = 2;
    if (axes && is_list(axes)) {
        if (PySequence_Fast_GET_SIZE(axes) != 2 || !read_axes(&of_a, PySequence_Fast_GET_ITEM(axes, 0), a.ndim) ||
            !read_axes(&of_b, PySequence_Fast_GET_ITEM(axes, 1), b.ndim) || of_a.count != of_b.count)
            return false;
    } else {
        if ((axes && !read_index(axes, 0, MAX_LOOPS, &count)) || count > Py_MIN(a.ndim, b.ndim)) return false;
        for (int i = 0; i < count; i++) append(&of_a, a.ndim - count + i), append(&of_b, i);
    }
    int labels[2][MAX_LOOPS];
    for (int axis = 0; axis < MAX_LOOPS; axis++) labels[A][axis] = axis, labels[B][axis] = MAX_LOOPS + axis;
    for (int i = 0; i < of_a.count; i++) {
        if (a.shape[of_a.labels[i]] != b.shape[of_b.labels[i]]) return false;
        labels[B][of_b.labels[i]] = of_a.labels[i];
    }
    start_equation(equation);
    if (!add_operand(equation, &a, labels[A]) || !add_operand(equation, &b, labels[B])) return false;
    int pairs = 0;
    for (int label = 0; label < 2 * MAX_LOOPS; label++) {
        pairs += equation->uses[label] == 2;
        if (equation->uses[label] != 1) continue;
        if (equation->ndim == MAX_LOOPS) return false;
        equation->output[equation->ndim++] = label;
    }
    return pairs == of_a.count; /* or else an axis was named twice */
}

/* 0 if the operand does not move along it. A diagonal moves along all its axes at once. */
npy_intp step_of(const Equation *equation, int x, int label) {
    const Operand *operand = &equation->operands[x];
    npy_intp step = 0;
    for (int axis = 0; axis < operand->ndim; axis++)
        if (equation->labels[x][axis] == label && operand->shape[axis] > 1) step += operand->strides[axis];
    return step;
}
