/* Stands in for the gufuncs of np.linalg, on stacks of matrices. A program is planned for one matrix's
 * layout and a rough count, and gets the stack's own axes at run time. See _cpu/planning/linalg.py. */
#include "hooks.h"

enum { MAX_GUFUNCS = 31, MAX_INPUTS = 2, MAX_RESULTS = 3, MAX_CORE = 2 };

Hook stack_hooks[MAX_GUFUNCS + 1];

typedef struct {
    Stack stack;
    Loop axes[MAX_LOOPS]; /* as the kernel's OuterAxis */
} StackAndAxes;
_Static_assert(sizeof(Loop) == sizeof(OuterAxis), "they are the same record");

/* NumPy orders a result's stack axes by the inputs' strides, where the inputs agree. */
static bool is_slower(const Loop *x, const Loop *y, bool *is_known) {
    bool is_so = true;
    *is_known = false;
    for (int slot = A; slot <= B; slot++)
        if (x->steps[slot] && y->steps[slot]) *is_known = true, is_so &= llabs(x->steps[slot]) > llabs(y->steps[slot]);
    return is_so;
}

/* Numbers the matrices in the order of the results' memory: steps[OUT] counts matrices. */
static void number_matrices(Loops *loops) {
    Loop *order[MAX_LOOPS]; /* fastest first */
    for (int i = 0; i < loops->count; i++) {
        Loop *loop = &loops->at[loops->count - 1 - i];
        int place = i;
        bool is_known;
        for (int j = i - 1; j >= 0; j--) {
            bool precedes = is_slower(order[j], loop, &is_known);
            if (is_known && !precedes) break;
            if (is_known) place = j;
        }
        memmove(order + place + 1, order + place, (size_t)(i - place) * sizeof *order);
        order[place] = loop;
    }
    npy_intp step = 1;
    for (int i = 0; i < loops->count; step *= order[i++]->size) order[i]->steps[OUT] = step;
}

/* `one` describes the result for one matrix. */
static PyObject *new_stacked_result(const Program *one, const Loops *loops) {
    npy_intp shape[MAX_LOOPS + MAX_CORE], strides[MAX_LOOPS + MAX_CORE], bytes = PyDataType_ELSIZE(one->dtype);
    for (int axis = 0; axis < one->ndim; axis++) {
        bytes *= shape[loops->count + axis] = one->words[axis];
        strides[loops->count + axis] = one->words[one->ndim + axis];
    }
    for (int axis = 0; axis < loops->count; axis++)
        shape[axis] = loops->at[axis].size, strides[axis] = loops->at[axis].steps[OUT] * bytes;
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(one->dtype), loops->count + one->ndim, shape,
                                strides, NULL, 0, NULL);
}

/* Returns a tuple. The frame's slots are as kernels/linalg/kernel.py says. */
static PyObject *run_stack(const Program *program, Call *call, Loops *loops, bool *has_deferred) {
    Py_ssize_t count = 1 + PyTuple_GET_SIZE(program->other_results);
    PyObject *results = PyTuple_New(count);
    number_matrices(loops);
    for (int i = 0; results && i < count; i++) {
        const Program *one = i + 1 < count ? (Program *)PyTuple_GET_ITEM(program->other_results, i) : program;
        PyObject *result = new_stacked_result(one, loops);
        PyTuple_SET_ITEM(results, i, result);
        if (result)
            call->operands[i + 1 < count ? C + i : OUT].data = PyArray_BYTES((PyArrayObject *)result);
        else
            Py_CLEAR(results);
    }
    if (!results) return NULL;
    StackAndAxes given;
    merge_loops(loops, OUT);
    if (!loops->count) add_loop(loops, 1, 0, 0);
    given.stack = (Stack){(int64_t)iterations_of(loops), loops->count, false};
    memcpy(given.axes, loops->at, (size_t)loops->count * sizeof *loops->at);
    call->operands[WEIGHTS].data = (char *)&given;
    int flags = raised_flags(); /* ours mean nothing, since a lane that fails is run again */
    if (run_program(program, call, call->operands[OUT].data) < 0) Py_CLEAR(results);
    set_raised_flags(flags);
    *has_deferred = given.stack.has_deferred;
    return results;
}

/* Returns NULL, without an exception if NumPy is to run the call. The signature follows the inputs. */
NOINLINE static PyObject *dispatch_stack(Dispatch *dispatch, const Hook *hook, PyObject *const *args) {
    const PyUFuncObject *gufunc = (PyUFuncObject *)hook->target;
    Operand given[MAX_INPUTS], operands[SLOTS] = {0};
    int last = gufunc->nin - 1, outer[MAX_INPUTS];
    refuse(dispatch, hook, NULL, "a short stack, large matrices, or operands that the kernels do not take");
    for (int i = 0; i <= last; i++)
        if (!read_plain(&given[i], args[i]) || (outer[i] = given[i].ndim - gufunc->core_num_dims[i]) < 0) return NULL;
    if (dispatch->described) Py_SETREF(dispatch->described, describe_operands(given, gufunc->nin));
    Loops loops;
    loops.count = 0;
    if (!add_broadcast_axes(&loops, given, outer[A], given + last, outer[last]) || !loops.count ||
        !iterations_of(&loops))
        return NULL;

    npy_intp shapes[MAX_INPUTS][1 + MAX_CORE], strides[MAX_INPUTS][1 + MAX_CORE];
    for (int i = 0; i <= last; i++) {
        int core = gufunc->core_num_dims[i];
        shapes[i][0] = upper_size((npy_intp)iterations_of(&loops)), strides[i][0] = 0;
        for (int axis = 0; axis < core; axis++)
            shapes[i][1 + axis] = given[i].shape[outer[i] + axis],
                          strides[i][1 + axis] = given[i].strides[outer[i] + axis];
        operands[i] = (Operand){given[i].dtype, given[i].data, shapes[i], strides[i], 1 + core, 0};
    }
    Call call = new_call(OTHER_OPERATION, operands, gufunc->nin, 1);
    call.is_from_numpy = true;
    call.spec = PyTuple_Pack(3, PyTuple_GET_ITEM(hook->spec, 0), PyTuple_GET_ITEM(hook->spec, 1), args[last + 1]);
    if (call.spec && (call.spec_number = number_of_spec(call.spec)) >= 0) dispatch->program = find_program(&call, NULL);
    Py_XDECREF(call.spec);
    const Program *program = dispatch->program;
    if (!program) return dispatch->has_failed = true, NULL;
    /* np.linalg.qr has a copy of its own overwritten. */
    bool may_write = PyArray_CHKFLAGS((PyArrayObject *)args[A], NPY_ARRAY_OWNDATA | NPY_ARRAY_WRITEABLE);
    if (program->fallback || (program->in_place && !may_write)) return leave(dispatch, dispatch->reason);

    bool has_deferred = false;
    PyObject *results = run_stack(program, &call, &loops, &has_deferred);
    dispatch->reason = NULL;
    if (results && has_deferred) {
        PyObject *nothing = PyObject_CallFunction(policy.finisher, "OOOOOi", gufunc, args[last + 1], args[A],
                                                  last ? args[B] : Py_None, results, program->in_place);
        if (!nothing) Py_CLEAR(results);
        Py_XDECREF(nothing);
    }
    if (results && gufunc->nout == 1) Py_SETREF(results, Py_NewRef(PyTuple_GET_ITEM(results, 0)));
    return results;
}

/* A call on single matrices costs NumPy these few comparisons. Only np.linalg's own way to call is taken. */
static PyObject *entry(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    const Hook *hook = stack_hooks;
    while (hook->target != self) hook++;
    int inputs = ((PyUFuncObject *)self)->nin;
    bool is_usual = PyVectorcall_NARGS(count) == inputs && names && PyTuple_GET_SIZE(names) == 1, is_stack = false;
    for (int i = 0; is_usual && i < inputs; i++)
        is_stack |= PyArray_CheckExact(args[i]) && PyArray_NDIM((PyArrayObject *)args[i]) > MAX_CORE;
    if (!is_stack || !is_named(PyTuple_GET_ITEM(names, 0), "signature") || !PyUnicode_CheckExact(args[inputs]))
        return hook->numpy_entry(self, args, count, names);
    Dispatch dispatch;
    PyObject *result = dispatch_stack(&dispatch, hook, args);
    if (is_left(&dispatch) && !PyErr_Occurred()) result = hook->numpy_entry(self, args, count, names);
    return closed_with(&dispatch, result, NULL, args, count, names);
}

/* Takes a gufunc, its number of results, and the start of its calls' spec. Returns whether it is built as expected. */
PyObject *add_stack_hook(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *target, *spec, *kind, *name;
    int results;
    if (!PyArg_ParseTuple(args, "OiO!", &target, &results, &PyTuple_Type, &spec) ||
        !PyArg_ParseTuple(spec, "UU", &kind, &name))
        return NULL;
    const PyUFuncObject *gufunc = (PyUFuncObject *)target;
    bool fits = PyObject_TypeCheck(target, &PyUFunc_Type) && gufunc->core_enabled && gufunc->nin <= MAX_INPUTS &&
                gufunc->nout == results && results <= MAX_RESULTS;
    for (int i = 0; fits && i < gufunc->nargs; i++) fits = gufunc->core_num_dims[i] <= MAX_CORE;
    return PyBool_FromLong(fits &&
                           add_hook(stack_hooks, MAX_GUFUNCS, (Hook){"linalg", .entry = entry, .spec = spec}, target));
}
