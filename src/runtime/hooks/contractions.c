/* Stands in for np.tensordot, for einsum's C function, and for the function to which an optimized
 * einsum gives each pair. A brief pair runs as a stack of matrix products. A contraction that is long
 * enough to repay its planning goes to gs.einsum or gs.tensordot. */
#include "hooks.h"

enum { OF_TENSORDOT, OF_EINSUM, OF_OLDER_EINSUM, OF_PAIR };

typedef struct {
    int count;
    int labels[LABELS];
} Layout; /* fastest first; it may hold labels that are summed */

/* ---- Results, laid out as NumPy would ---- */

static void list_output(Layout *layout, const Equation *equation, bool is_column_major) {
    for (int i = 0; i < equation->ndim; i++)
        layout->labels[layout->count++] = equation->output[is_column_major ? i : equation->ndim - 1 - i];
}

/* 1 if every operand that moves along both is quicker along the first; 0 if none moves; else -1. */
static int is_quicker(const Equation *equation, int first, int second) {
    int verdict = 0;
    for (int x = 0; x < equation->count; x++) {
        npy_intp along_first = llabs(step_of(equation, x, first)), along_second = llabs(step_of(equation, x, second));
        if (along_first && along_second) verdict = verdict < 0 || along_second <= along_first ? -1 : 1;
    }
    return verdict;
}

/* The order in which NumPy's iterator would visit all the labels, which is that of einsum's result. */
static void lay_out_as_operands(Layout *layout, const Equation *equation) {
    for (int label = LABELS; label-- > 0;)
        if (equation->uses[label] && !is_kept(equation, label)) layout->labels[layout->count++] = label;
    list_output(layout, equation, false);
    for (int i = 1; i < layout->count; i++) {
        int label = layout->labels[i], place = i;
        for (int j = i - 1, verdict = 0; j >= 0 && verdict >= 0; j--)
            if ((verdict = is_quicker(equation, label, layout->labels[j])) > 0) place = j;
        memmove(layout->labels + place + 1, layout->labels + place, (size_t)(i - place) * sizeof label);
        layout->labels[place] = label;
    }
}

static bool has_label(const Equation *equation, int x, int label) {
    for (int axis = 0; axis < equation->operands[x].ndim; axis++)
        if (equation->labels[x][axis] == label && equation->operands[x].shape[axis] > 1) return true;
    return false;
}

/* An optimized pair is a matmul: the shared labels, then a's own, then b's own. False for a pair in
 * which NumPy finds a shorter way: a label to sum beforehand, or a diagonal to take. */
static bool lay_out_as_matmul(Layout *layout, const Equation *equation) {
    const struct {
        int operand;
        bool is_shared;
    } groups[] = {{B, false}, {A, false}, {A, true}};
    for (size_t group = 0; group < Py_ARRAY_LENGTH(groups); group++) {
        int x = groups[group].operand;
        for (int axis = equation->operands[x].ndim; axis-- > 0;) {
            int label = equation->labels[x][axis];
            if (equation->operands[x].shape[axis] == 1) continue;
            bool is_shared = has_label(equation, A + B - x, label);
            if (!is_shared && !is_kept(equation, label)) return false;
            for (int earlier = 0; earlier < axis; earlier++)
                if (equation->labels[x][earlier] == label) return false;
            if (is_shared == groups[group].is_shared) layout->labels[layout->count++] = label;
        }
    }
    return true;
}

/* Borrowed. Promotion in pairs would not do: int16, uint16 and float32 together give float32. */
static PyArray_Descr *type_of(const Equation *equation) {
    if (equation->count == 2) return common_type(&equation->operands[A], &equation->operands[B]);
    PyArray_Descr *dtypes[MAX_TERMS];
    for (int x = 0; x < equation->count; x++) dtypes[x] = equation->operands[x].dtype;
    PyArray_Descr *promoted = PyArray_ResultType(0, NULL, equation->count, dtypes);
    PyArray_Descr *native = PyArray_DescrFromType(promoted->type_num);
    Py_DECREF(promoted);
    Py_DECREF(native);
    return native;
}

static PyObject *new_array(const Equation *equation, const Layout *layout) {
    PyArray_Descr *dtype = type_of(equation);
    npy_intp shape[MAX_LOOPS], strides[MAX_LOOPS], step = PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < equation->ndim; axis++)
        shape[axis] = equation->sizes[equation->output[axis]], strides[axis] = step;
    for (int i = 0; i < layout->count; i++)
        for (int axis = 0; axis < equation->ndim; axis++)
            if (equation->output[axis] == layout->labels[i]) strides[axis] = step, step *= shape[axis];
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), equation->ndim, shape, strides, NULL,
                                0, NULL);
}

static bool fits_result(const Equation *equation, PyObject *object) {
    Operand out;
    bool fits = read_plain(&out, object) && out.dtype == type_of(equation) && out.ndim == equation->ndim && out.ndim &&
                PyArray_ISBEHAVED((PyArrayObject *)object);
    for (int axis = 0; fits && axis < out.ndim; axis++)
        fits = out.shape[axis] == equation->sizes[equation->output[axis]];
    return fits;
}

/* ---- Dispatching ---- */

typedef struct {
    const Hook *hook;
    Equation equation;
    Layout layout;
    LoopNest nest, trial;
    Copy copies[2];        /* of the trial */
    PyObject *const *args; /* as gs.einsum or gs.tensordot takes them */
    Py_ssize_t count;
    PyObject *out; /* may be NULL */
} Contraction;

/* On the heap, since a thread's stack may be small. */
static Contraction *new_contraction(int which, PyObject *const *args, Py_ssize_t count) {
    Contraction *contraction = PyMem_Malloc(sizeof *contraction);
    if (!contraction) return NULL;
    contraction->hook = &contraction_hooks[which];
    contraction->args = args, contraction->count = count, contraction->out = NULL;
    contraction->layout.count = contraction->nest.kept.count = contraction->nest.summed.count = 0;
    return contraction;
}

/* Of more than two operands, only the sizes mean anything. */
static void read_nest(LoopNest *nest, const Equation *equation) {
    for (int axis = 0; axis < equation->ndim; axis++) {
        int label = equation->output[axis];
        add_loop(&nest->kept, equation->sizes[label], step_of(equation, A, label), step_of(equation, B, label));
    }
    for (int label = 0; label < LABELS; label++)
        if (equation->sizes[label] > 1 && !is_kept(equation, label))
            add_loop(&nest->summed, equation->sizes[label], step_of(equation, A, label), step_of(equation, B, label));
}

/* As _runtime.contract, into `out`. Returns the errors raised, or None if a fallback has declined. */
PyObject *contract_watched(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *spec, *operands, *out;
    long long calls_to_wait;
    if (!PyArg_ParseTuple(args, "OO!OL", &spec, &PyTuple_Type, &operands, &out, &calls_to_wait)) return NULL;
    set_raised_flags(0);
    PyObject *result = run_operation(&(Operation){spec, PySequence_Fast_ITEMS(operands), PyTuple_GET_SIZE(operands),
                                                  out, .is_from_numpy = true, calls_to_wait});
    int errors = as_numpys_errors(raised_flags());
    set_raised_flags(0);
    if (result && result != Py_None) Py_SETREF(result, PyLong_FromLong(errors));
    return result;
}

static int report_errors(Contraction *contraction, PyObject *out, int errors) {
    Operand result = operand_of(out);
    write_into(&contraction->nest, out);
    errors = heeded_errors(contraction->hook, result.dtype, errors);
    if (errors > 0) errors = real_errors(&contraction->nest, contraction->equation.operands, &result, errors);
    return give_errors(contraction->hook, errors);
}

/* Returns whether Python has filled in `out`. */
static bool ran_planned(Dispatch *dispatch, Contraction *contraction, PyObject *out, double volume) {
    Operand result = operand_of(out);
    for (int x = 0; x < contraction->equation.count; x++)
        if (spans_meet(&contraction->equation.operands[x], &result))
            return refuse(dispatch, contraction->hook, NULL, UNFIT_OUT);
    PyObject *args = PyTuple_New(contraction->count);
    for (Py_ssize_t i = 0; args && i < contraction->count; i++)
        PyTuple_SET_ITEM(args, i, Py_NewRef(contraction->args[i]));
    refuse(
        dispatch, contraction->hook, NULL,
        "a contraction that has not earned a plan, failed to get one, suits NumPy's BLAS, or has intermediates too large to hold or to compute");
    if (dispatch->described)
        Py_SETREF(dispatch->described, describe_operands(contraction->equation.operands, contraction->equation.count));
    long long calls_to_wait =
        contraction->equation.count > 2 ? (long long)((double)(policy.planned_einsum - 1) / volume) : 0;
    PyObject *answer =
        args && !PyErr_Occurred()
            ? PyObject_CallFunction(policy.contractor, "sOOL", contraction->hook->name, args, out, calls_to_wait)
            : NULL;
    Py_XDECREF(args);
    if (answer == Py_None) {
        Py_DECREF(answer);
        return false;
    }
    dispatch->has_failed |= report_errors(contraction, out, errors_from(answer)) < 0;
    if (!dispatch->has_failed) dispatch->reason = NULL, dispatch->has_run = true;
    return dispatch->has_run;
}

/* Whether a pair, to be a stack of matrices, needs a copy that is too large. A plan needs none. */
static bool copies_too_much(Contraction *contraction, PyObject *out, double volume) {
    const Operand *operands = contraction->equation.operands;
    double max_bytes = (double)policy.max_copied_bytes;
    if (volume * sizeof(npy_cdouble) <= max_bytes) return false;
    write_into(&contraction->nest, out);
    contraction->trial = contraction->nest;
    if (!plan_copies(contraction->copies, &contraction->trial, operands, HUGE_VAL)) return false;
    for (int x = A; x <= B; x++)
        if ((double)contraction->copies[x].elements * (double)PyDataType_ELSIZE(operands[x].dtype) > max_bytes)
            return true;
    return false;
}

/* Returns an array, even without axes; or NULL, without an exception if NumPy is to run the call. */
static PyObject *dispatch_contraction(Dispatch *dispatch, Contraction *contraction) {
    const Equation *equation = &contraction->equation;
    LoopNest *nest = &contraction->nest;
    read_nest(nest, equation);
    double volume = iterations_of(&nest->kept) * iterations_of(&nest->summed);
    bool is_pair = equation->count == 2;
    const char *reason = !volume                                                        ? NOT_SIMPLE
                         : !nest->summed.count                                          ? "nothing is summed"
                         : contraction->out && !fits_result(equation, contraction->out) ? UNFIT_OUT
                         : !is_pair && volume < (double)policy.earning_einsum
                             ? "several operands, and too brief to repay a plan"
                             : NULL;
    if (reason) return refuse(dispatch, contraction->hook, NULL, reason);

    PyObject *out = contraction->out ? Py_NewRef(contraction->out) : new_array(equation, &contraction->layout);
    *dispatch = (Dispatch){contraction->hook, .has_failed = !out};
    if (!out) return NULL;
    bool is_planned = !is_pair || (volume >= (double)policy.planned_pair && !is_plain_stack(nest, out)) ||
                      copies_too_much(contraction, out, volume);
    bool is_done = is_planned ? ran_planned(dispatch, contraction, out, volume)
                              : ran_nest(dispatch, contraction->hook, equation->operands, nest, out);
    if (!is_done) Py_CLEAR(out);
    return out;
}

/* NumPy's Python comes back with a dot or a matmul, so only that one is recorded. */
static bool is_settled(Dispatch *dispatch, PyObject **result, PyObject *const *args, Py_ssize_t count,
                       PyObject *names) {
    dispatch->has_failed |= !*result && PyErr_Occurred(); /* raised while the notation was parsed */
    if (is_left(dispatch)) Py_CLEAR(dispatch->described);
    bool settled = !is_left(dispatch);
    *result = closed_with(dispatch, *result, NULL, args, (size_t)count, names);
    return settled;
}

/* ---- tensordot ---- */

static PyObject *tensordot(PyObject *self, PyObject *const *args, size_t flagged_count, PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count), all = count + (names ? PyTuple_GET_SIZE(names) : 0);
    bool is_usual = count >= 2 && all <= 3 && (all == count || is_named(PyTuple_GET_ITEM(names, 0), "axes"));
    Contraction *contraction = is_usual ? new_contraction(OF_TENSORDOT, args, all) : NULL;
    Dispatch dispatch = {0};
    PyObject *result = NULL;
    if (contraction && read_tensordot(&contraction->equation, args[0], args[1], all == 3 ? args[2] : NULL)) {
        list_output(&contraction->layout, &contraction->equation, false);
        result = dispatch_contraction(&dispatch, contraction);
    }
    PyMem_Free(contraction);
    if (is_settled(&dispatch, &result, args, count, names)) return result;
    return contraction_hooks[OF_TENSORDOT].numpy_entry(self, args, flagged_count, names);
}

/* ---- einsum ---- */

static bool is_text(PyObject *value, const char *text) { return PyUnicode_CheckExact(value) && is_named(value, text); }

/* False for a keyword that changes the arithmetic, or that NumPy must judge. */
static bool read_keyword(Contraction *contraction, PyObject *name, PyObject *value) {
    if (is_named(name, "out")) return (contraction->out = value) != Py_None;
    if (is_named(name, "casting"))
        return is_text(value, "safe") || is_text(value, "same_kind") || is_text(value, "unsafe");
    if (is_named(name, "dtype")) {
        PyArray_Descr *dtype = type_of(&contraction->equation);
        return value == Py_None || value == (PyObject *)dtype || value == (PyObject *)dtype->typeobj;
    }
    if (!is_named(name, "order")) return false;
    if (is_text(value, "C") || is_text(value, "F"))
        list_output(&contraction->layout, &contraction->equation, is_text(value, "F"));
    return contraction->layout.count || is_text(value, "K");
}

/* The keywords come as a vectorcall's names, or as a dict. */
static PyObject *dispatch_einsum(Dispatch *dispatch, int which, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keywords) {
    *dispatch = (Dispatch){0};
    if (count < 3 || (count == 3 && !PyUnicode_Check(args[0]))) return NULL; /* one operand makes no product */
    Contraction *contraction = new_contraction(which, args, count);
    bool is_read = contraction && read_einsum(&contraction->equation, args, count) && contraction->equation.count > 1;
    const char *reason = is_read ? NULL : NOT_PLAIN;
    PyObject *name, *value, *result = NULL;
    bool has_dict = keywords && PyDict_Check(keywords);
    for (Py_ssize_t i = 0; !reason && keywords;) {
        if (has_dict ? !PyDict_Next(keywords, &i, &name, &value) : i == PyTuple_GET_SIZE(keywords)) break;
        if (!has_dict) name = PyTuple_GET_ITEM(keywords, i), value = args[count + i++];
        if (!PyUnicode_Check(name) || !read_keyword(contraction, name, value))
            reason = "a dtype, casting or order of its own";
    }
    if (reason && PyErr_Occurred()) {
        dispatch->has_failed = true; /* raised while the notation was parsed */
    } else if (reason) {
        refuse(dispatch, &contraction_hooks[which], NULL, reason);
    } else {
        if (!contraction->layout.count) lay_out_as_operands(&contraction->layout, &contraction->equation);
        result = dispatch_contraction(dispatch, contraction);
    }
    PyMem_Free(contraction);
    return result ? PyArray_Return((PyArrayObject *)result) : NULL;
}

static PyObject *einsum(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    Dispatch dispatch;
    PyObject *result = dispatch_einsum(&dispatch, OF_EINSUM, args, count, names);
    if (is_left(&dispatch))
        result = NUMPY_METHOD(WithKeywords, contraction_hooks[OF_EINSUM])(module, args, count, names);
    return closed_with(&dispatch, result, NULL, args, (size_t)count, names);
}

static PyObject *older_einsum(PyObject *module, PyObject *args, PyObject *keywords) {
    Dispatch dispatch;
    PyObject *result =
        dispatch_einsum(&dispatch, OF_OLDER_EINSUM, PySequence_Fast_ITEMS(args), PyTuple_GET_SIZE(args), keywords);
    if (is_left(&dispatch))
        result = NUMPY_METHOD(PyCFunctionWithKeywords, contraction_hooks[OF_OLDER_EINSUM])(module, args, keywords);
    return closed_with(&dispatch, result, NULL, PySequence_Fast_ITEMS(args), (size_t)PyTuple_GET_SIZE(args), keywords);
}

/* bmm_einsum(subscripts, a, b, out=None, **keywords) */
static PyObject *pair(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    bool has_out = names && PyTuple_GET_SIZE(names) == 1 && is_named(PyTuple_GET_ITEM(names, 0), "out");
    Contraction *contraction = count == 3 && (!names || has_out) ? new_contraction(OF_PAIR, args, count) : NULL;
    Dispatch dispatch = {0};
    PyObject *result = NULL;
    if (contraction && read_einsum(&contraction->equation, args, count) && contraction->equation.count == 2 &&
        lay_out_as_matmul(&contraction->layout, &contraction->equation)) {
        contraction->out = has_out && args[count] != Py_None ? args[count] : NULL;
        result = dispatch_contraction(&dispatch, contraction);
    }
    PyMem_Free(contraction);
    if (is_settled(&dispatch, &result, args, count, names)) return result;
    PyObject *function = Py_NewRef(contraction_hooks[OF_PAIR].numpy_global);
    result = PyObject_Vectorcall(function, args, (size_t)count, names);
    Py_DECREF(function);
    return result;
}

Hook contraction_hooks[] = {
    [OF_TENSORDOT] = {"tensordot", .entry = tensordot},
    [OF_EINSUM] = {"einsum", .method = AS_METHOD(einsum), .convention = METH_FASTCALL | METH_KEYWORDS},
    [OF_OLDER_EINSUM] = {"einsum", .method = AS_METHOD(older_einsum), .convention = METH_VARARGS | METH_KEYWORDS},
    [OF_PAIR] = {"bmm_einsum",
                 .global = &(PyMethodDef){"bmm_einsum", AS_METHOD(pair), METH_FASTCALL | METH_KEYWORDS, NULL}},
    {0},
};
