/* What every way in does with one of NumPy's calls: finds its program, runs it, and tells the
 * recorder. All of it needs the GIL. */
#include "accelerate.h"

Policy policy;
PyObject *recorder; /* (way, (call, band) or None, seconds, reason or None); may be NULL */

const char NOT_PLAIN[] = "not plain arrays of a supported dtype";
const char NOT_SIMPLE[] = "a scalar, an empty array or unusual axes";
const char UNFIT_OUT[] = "out overlaps an operand, or does not fit";

PyObject *set_policy(PyObject *Py_UNUSED(module), PyObject *args) {
    Policy given;
    if (!PyArg_ParseTuple(args, "OOO!(LLLLLLL)", &given.planner, &given.errors_in, &ProgramType, &given.declined,
                          &given.blas_side, &given.least_loop_volume, &given.banded_volume, &given.crowded_stride,
                          &given.line_bytes, &given.least_sum, &given.planned_sum))
        return NULL;
    /* A running call may hold the former objects, so they are never released. */
    Py_INCREF(given.planner), Py_INCREF(given.errors_in), Py_INCREF(given.declined);
    policy = given;
    Py_RETURN_NONE;
}

PyObject *swap_recorder(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *before = recorder ? recorder : Py_NewRef(Py_None);
    recorder = given == Py_None ? NULL : Py_NewRef(given);
    return before;
}

/* ---- Calls ---- */

bool read_plain(Operand *operand, PyObject *object) {
    if (!PyArray_CheckExact(object)) return false;
    PyArrayObject *array = (PyArrayObject *)object;
    PyArray_Descr *dtype = PyArray_DESCR(array);
    *operand = (Operand){dtype, PyArray_BYTES(array), PyArray_DIMS(array), PyArray_STRIDES(array),
                         PyArray_NDIM(array), 0};
    return PyTypeNum_ISNUMBER(dtype->type_num) &&
           dtype->type_num != NPY_LONGDOUBLE && dtype->type_num != NPY_CLONGDOUBLE && !PyDataType_METADATA(dtype);
}

/* Borrowed: NumPy keeps its built-in dtypes, and any two of its numbers have a common one. */
PyArray_Descr *common_type(const Operand *a, const Operand *b) {
    PyArray_Descr *promoted = PyArray_PromoteTypes(a->dtype, b->dtype);
    PyArray_Descr *native = PyArray_DescrFromType(promoted->type_num);
    Py_DECREF(promoted);
    Py_DECREF(native);
    return native;
}

void start_call(Call *call, Function function, const Operand *a, const Operand *b) {
    call->function = function;
    for (int slot = C; slot < SLOTS; slot++) call->operands[slot] = (Operand){0};
    call->operands[A] = *a, call->operands[B] = *b;
    call->alpha = call->beta = (Scalar){1, 0, 1};
    call->alpha_kind = call->beta_kind = ONE;
    call->activation = ACTIVATION_NONE;
    call->aliases = FROM_NUMPY | (a->data == b->data ? A_IS_B : 0);
    call->dtype = NULL;
    call->threads = 1, call->kernel = 0;
}

static bool is_bulky(const Operand *operand) {
    const npy_intp *shape = operand->shape + operand->ndim;
    return operand->ndim >= 2 && Py_MIN(shape[-2], shape[-1]) >= policy.blas_side;
}

/* ---- Offers ---- */

static Program *find_with_key(Call *call, Key *key) {
    Settings *current = current_settings();
    if (!current) return NULL;
    call->threads = threads_in_force(current);
    call->kernel = current->kernel;
    exact_key(key, call);
    Program *program = find_program(call, key, &(Settings){.cache = current->cache, .planner = policy.planner});
    Py_DECREF(current);
    return program;
}

/* Not inlined: its key would stay on the stack, which may be small, while NumPy or a kernel runs. */
NOINLINE static Program *find_with_key_on_stack(Call *call) {
    Key key;
    return find_with_key(call, &key);
}

static Program *find_with_key_on_heap(Call *call) {
    Key *key = PyMem_Malloc(sizeof *key);
    Program *program = key ? find_with_key(call, key) : (Program *)PyErr_NoMemory();
    PyMem_Free(key);
    return program;
}

static void start_timing(Offer *offer, const Call *call) {
    if (!recorder) return;
    offer->described = call ? Py_BuildValue("NN", describe_call(call), describe_band(call)) : Py_NewRef(Py_None);
    offer->has_failed = !offer->described;
    offer->start = os_nanoseconds();
}

/* Hands a call that has a program back to NumPy. Returns NULL. */
PyObject *leave(Offer *offer, const char *reason) {
    Py_CLEAR(offer->program);
    offer->reason = reason;
    return NULL;
}

/* Whether to run the offer's program. Under NumPy's own frames (`is_deep`), a small stack has no
 * room for a key. */
bool takes(Offer *offer, const Way *way, Call *call, bool is_deep) {
    if (call->function == MATMUL && is_bulky(&call->operands[A]) && is_bulky(&call->operands[B]))
        call->aliases |= BULKY;
    Program *program = is_deep ? find_with_key_on_heap(call) : find_with_key_on_stack(call);
    *offer = (Offer){way, program, .has_failed = !program};
    if (!program) return false;
    if (program->fallback) leave(offer, "");
    start_timing(offer, call);
    return offer->program && !offer->has_failed;
}

/* `call` is NULL if the operands could not be read as one. */
void refuse(Offer *offer, const Way *way, const Call *call, const char *reason) {
    *offer = (Offer){way, .reason = reason};
    start_timing(offer, call);
}

/* A call that has failed is not recorded. Returns -1 if the recorder has. */
int close_offer(Offer *offer) {
    Py_XDECREF(offer->program);
    if (!offer->described) return 0;
    int status = 0;
    if (recorder && !PyErr_Occurred()) {
        PyObject *held = Py_NewRef(recorder);
        double seconds = 1e-9 * (double)(os_nanoseconds() - offer->start);
        PyObject *answer = PyObject_CallFunction(held, "sOdz", offer->way->name, offer->described, seconds,
                                                 offer->reason);
        status = answer ? 0 : -1;
        Py_XDECREF(answer);
        Py_DECREF(held);
    }
    Py_DECREF(offer->described);
    return status;
}

PyObject *closed_with(Offer *offer, PyObject *result) {
    if (close_offer(offer) < 0) Py_CLEAR(result);
    return result;
}

/* ---- Products. Each returns NULL, without an exception, if NumPy is to run it. ---- */

/* Whether np.dot would write to `out`, and we may do so while we read the operands. */
static bool suits_as_out(PyObject *object, const Program *program, const Call *call, int ndim, const npy_intp *shape) {
    Call with_out = *call;
    Operand *out = &with_out.operands[OUT];
    return read_plain(out, object) && PyArray_ISCARRAY((PyArrayObject *)object) &&
           out->dtype->type_num == program->dtype->type_num && ndim > 0 && out->ndim == ndim &&
           PyArray_CompareLists(out->shape, shape, ndim) && !overlapping_inputs(&with_out);
}

/* The result is row-major, and a scalar if it has no axes. */
static PyObject *run_product(Offer *offer, const Call *call, int ndim, const npy_intp *shape, PyObject *out) {
    const Program *program = offer->program;
    if (out && !suits_as_out(out, program, call, ndim, shape)) return leave(offer, UNFIT_OUT);
    if (ndim == 0) {
        npy_cdouble item;
        return run_program(program, call, (char *)&item) < 0 ? NULL : PyArray_Scalar(&item, program->dtype, NULL);
    }
    out = out ? Py_NewRef(out) : PyArray_SimpleNewFromDescr(ndim, shape, (PyArray_Descr *)Py_NewRef(program->dtype));
    if (out && run_program(program, call, PyArray_BYTES((PyArrayObject *)out)) < 0) Py_CLEAR(out);
    return out;
}

PyObject *offer_matmul(Offer *offer, const Way *way, const Operand *a, const Operand *b, PyObject *out) {
    Call call;
    start_call(&call, MATMUL, a, b);
    if (!takes(offer, way, &call, false)) return NULL;
    return run_product(offer, &call, offer->program->ndim, (const npy_intp *)offer->program->words, out);
}

/* Not inlined, so that the stack of matrices is gone before the call runs. */
NOINLINE static bool view_nest(Call *call, Views *views, LoopNest *nest) {
    MatrixStack stack;
    if (!iterations_of(&nest->kept) || !iterations_of(&nest->summed)) return false;
    PyArray_Descr *dtype = common_type(&call->operands[A], &call->operands[B]);
    lay_out_row_major(&nest->kept, PyDataType_ELSIZE(dtype));
    if (!stack_up(&stack, nest)) return false;
    call->operands[OUT].dtype = dtype;
    view_as_matmul(call, views, &stack);
    return true;
}

PyObject *offer_nest(Offer *offer, const Way *way, const Operand *a, const Operand *b, LoopNest *nest,
                     PyObject *out) {
    Call call;
    Views views;
    start_call(&call, MATMUL, a, b);
    if (!view_nest(&call, &views, nest)) {
        refuse(offer, way, NULL, NOT_SIMPLE);
        return NULL;
    }
    if (!takes(offer, way, &call, false)) return NULL;
    npy_intp shape[MOST_LOOPS];
    for (int axis = 0; axis < nest->kept.count; axis++) shape[axis] = nest->kept.at[axis].size;
    return run_product(offer, &call, nest->kept.count, shape, out);
}
