/* Reads a call on a GPU's arrays, and finds its program in the same cache as the CPU's. */
#include "device.h"

DeviceNames device_names;
static PyObject *libraries; /* by the type of an array; NULL until the CUDA back end is imported */
static PyObject *planner;

/* The fields of what Library.read returns. The last is optional. */
enum { READ_DTYPE, READ_SHAPE, READ_STRIDES, READ_ADDRESS, READ_DEVICE, READ_FLAGS };

typedef struct {
    PyObject *fields; /* owned; keeps the dtype alive */
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
} Reading;

static PyObject *unwrapped(PyObject *operand) {
    return PyObject_TypeCheck(operand, &WrapperType) ? ((Wrapper *)operand)->array : operand;
}

/* Returns the library that all the operands belong to, borrowed, or NULL without an exception. */
static PyObject *library_of(const Arguments *arguments) {
    PyObject *library = NULL;
    for (int slot = 0; slot < SLOTS; slot++) {
        PyObject *operand = arguments->operands[slot];
        if (!operand) continue;
        PyObject *own = PyDict_GetItem(libraries, (PyObject *)Py_TYPE(slot == OUT ? operand : unwrapped(operand)));
        if (!own || (library && own != library)) return NULL;
        library = own;
    }
    return library;
}

static int unpack(Operand *operand, Reading *reading, bool strides_count_elements) {
    PyObject *dtype, *shape, *strides;
    Py_ssize_t count = PyTuple_Check(reading->fields) ? PyTuple_GET_SIZE(reading->fields) : 0;
    if (count < READ_FLAGS || !PyArray_DescrCheck(dtype = PyTuple_GET_ITEM(reading->fields, READ_DTYPE)) ||
        !PyTuple_Check(shape = PyTuple_GET_ITEM(reading->fields, READ_SHAPE)) ||
        !PyTuple_Check(strides = PyTuple_GET_ITEM(reading->fields, READ_STRIDES)) ||
        PyTuple_GET_SIZE(shape) != PyTuple_GET_SIZE(strides)) {
        PyErr_SetString(PyExc_TypeError, "an array on a GPU has no plain dtype, shape and strides");
        return CALL_FAILED;
    }
    if (PyTuple_GET_SIZE(shape) > NPY_MAXDIMS) {
        PyErr_Format(PyExc_ValueError, "an array can have at most %d dimensions", NPY_MAXDIMS);
        return CALL_FAILED;
    }
    operand->dtype = (PyArray_Descr *)dtype;
    operand->data = PyLong_AsVoidPtr(PyTuple_GET_ITEM(reading->fields, READ_ADDRESS));
    operand->shape = reading->shape;
    operand->strides = reading->strides;
    operand->ndim = (int)PyTuple_GET_SIZE(shape);
    operand->flags = count > READ_FLAGS ? (int)PyLong_AsLong(PyTuple_GET_ITEM(reading->fields, READ_FLAGS)) : 0;
    npy_intp unit = strides_count_elements ? PyDataType_ELSIZE(operand->dtype) : 1;
    for (int axis = 0; axis < operand->ndim; axis++) {
        reading->shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis));
        reading->strides[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, axis)) * unit;
    }
    return PyErr_Occurred() ? CALL_FAILED : CALL_READY;
}

static int read_operands(Call *call, DeviceCall *into, Reading *readings, const Arguments *arguments) {
    PyObject *unit = PyObject_GetAttr(into->library, device_names.strides_count_elements_);
    if (!unit) return CALL_FAILED;
    bool strides_count_elements = unit == Py_True;
    Py_DECREF(unit);
    for (int slot = 0; slot < SLOTS; slot++) {
        PyObject *given = arguments->operands[slot], *array = given ? unwrapped(given) : NULL;
        if (!given) continue;
        PyObject *fields = readings[slot].fields = PyObject_CallMethodOneArg(into->library, device_names.read_, array);
        if (!fields || fields == Py_None) return fields ? CALL_FOREIGN : CALL_FAILED;
        Operand *operand = &call->operands[slot];
        if (unpack(operand, &readings[slot], strides_count_elements) < 0) return CALL_FAILED;
        if (given != array) operand->flags ^= ((Wrapper *)given)->flags & CONJUGATED;
        long device = PyLong_AsLong(PyTuple_GET_ITEM(fields, READ_DEVICE));
        if (device == -1 && PyErr_Occurred()) return CALL_FAILED;
        if (!into->first) into->first = array, into->device = device;
        if (device != into->device || (slot == OUT && operand->flags)) return CALL_FOREIGN;
        into->addresses[slot] = operand->data;
    }
    call->aliases = aliases_of(call->operands);
    into->out = arguments->operands[OUT];
    into->overlapping = into->out ? overlapping_inputs(call) : 0;
    into->alpha = call->alpha;
    into->beta = call->beta;
    return CALL_READY;
}

static int alignment_of(const char *address) {
    uintptr_t bits = (uintptr_t)address | FULL_ALIGNMENT;
    return (int)(bits & (~bits + 1));
}

/* No call on the CPU has the same key, because each has at least one thread. */
static const Key *key_of(const Call *call, const DeviceCall *rest, bool tf32) {
    static Key key; /* too large for a small stack; the GIL guards it */
    exact_key(&key, call);
    uint64_t alignments = tf32;
    for (int slot = 0; slot < SLOTS; slot++) alignments = alignments << 8 | alignment_of(rest->addresses[slot]);
    key.words[key.length++] = alignments;
    key.words[key.length++] = (uintptr_t)rest->library;
    key.words[key.length++] = rest->device;
    return &key;
}

static PyObject *ask_planner(const Call *call, const DeviceCall *rest, Plan *plan, bool tf32) {
    npy_intp alignments[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) alignments[slot] = alignment_of(rest->addresses[slot]);
    PyObject *description = describe_call(call), *aligned = PyArray_IntTupleFromIntp(SLOTS, alignments);
    if (plan)
        return PyObject_CallMethod((PyObject *)plan, "_plan_variant", "NOlN", description, rest->library,
                                   rest->device, aligned);
    return PyObject_CallFunction(planner, "NOlNO", description, rest->library, rest->device, aligned,
                                 tf32 ? Py_True : Py_False);
}

/* Returns a new reference, so a running program outlives its eviction. */
static PyObject *cached_or_planned(const Call *call, const DeviceCall *rest, Plan *plan) {
    Settings *settings = plan ? (Settings *)Py_NewRef(plan->settings) : current_settings();
    if (!settings) return NULL;
    /* A plan keeps the setting that it was made under. */
    PyObject *setting = plan ? Py_NewRef(Py_False) : PyObject_GetAttr((PyObject *)settings, device_names.tf32_);
    int tf32 = setting ? PyObject_IsTrue(setting) : -1;
    Cache *cache = (Cache *)Py_NewRef(settings->cache);
    Py_XDECREF(setting);
    Py_DECREF(settings);

    PyObject *program = tf32 < 0 ? NULL : Py_XNewRef(table_find(&cache->exact, key_of(call, rest, tf32)));
    if (program) {
        cache->hits++;
    } else if (tf32 >= 0) {
        cache->misses++;
        program = ask_planner(call, rest, plan, tf32);
        /* The key is written again, because the planner has let other calls in. */
        if (program && table_store(&cache->exact, key_of(call, rest, tf32), (void *)program) < 0) Py_CLEAR(program);
    }
    Py_DECREF(cache);
    return program;
}

/* Returns NotImplemented if Python must first convert an operand, or say what is wrong with it.
 * Not inlined, so that the readings leave the stack before the launch. */
NOINLINE static PyObject *program_for(DeviceCall *into, const Arguments *arguments, Plan *plan) {
    Arguments scalars = *arguments;
    memset(scalars.operands, 0, sizeof scalars.operands);
    Call call = {0};
    int status = read_call(&call, &scalars);
    if (status != CALL_READY) return status == CALL_FAILED ? NULL : Py_NewRef(Py_NotImplemented);

    Reading readings[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) readings[slot].fields = NULL;
    status = read_operands(&call, into, readings, arguments);
    PyObject *program = status == CALL_READY     ? cached_or_planned(&call, into, plan)
                        : status == CALL_FOREIGN ? Py_NewRef(Py_NotImplemented)
                                                 : NULL;
    for (int slot = 0; slot < SLOTS; slot++) Py_XDECREF(readings[slot].fields);
    Py_XDECREF(call.dtype);
    return program;
}

static PyObject *find_and_launch(PyObject *library, const Arguments *arguments, Plan *plan) {
    DeviceCall call = {.library = library};
    PyObject *program = program_for(&call, arguments, plan);
    if (!program || program == Py_NotImplemented) return program;
    PyObject *result = launch_program(program, &call);
    Py_DECREF(program);
    return result;
}

/* Returns NotImplemented unless the operands are plain arrays of one library on one GPU. */
PyObject *dispatch_on_device(const Arguments *arguments, Plan *plan) {
    bool is_for_cpu = !libraries || (plan && plan->inputs);
    PyObject *library = is_for_cpu ? NULL : library_of(arguments);
    if (!library) Py_RETURN_NOTIMPLEMENTED;
    PyObject *result = find_and_launch(library, arguments, plan);
    if (result && result == arguments->operands[OUT]) {
        PyObject *nothing = PyObject_CallMethodOneArg(library, device_names.wrote_, result);
        if (!nothing) Py_CLEAR(result);
        Py_XDECREF(nothing);
    }
    return result;
}

/* ---- For Python, which has vetted the operands and names their library. ---- */

static PyObject *for_python(PyObject *args, bool launches) {
    PyObject *tuple, *object, *library;
    Arguments arguments;
    if (!PyArg_ParseTuple(args, "OOO", &tuple, &object, &library) || arguments_from_tuple(&arguments, tuple) < 0)
        return NULL;
    if (!planner) return PyErr_Format(PyExc_RuntimeError, "the CUDA back end has not been imported");
    Plan *plan = PyObject_TypeCheck(object, &PlanType) ? (Plan *)object : NULL;
    PyObject *result = launches ? find_and_launch(library, &arguments, plan)
                                : program_for(&(DeviceCall){.library = library}, &arguments, plan);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    return PyErr_Format(PyExc_TypeError, "the operands are not plain arrays on one GPU");
}

PyObject *run_on_device(PyObject *Py_UNUSED(module), PyObject *args) { return for_python(args, true); }

PyObject *find_on_device(PyObject *Py_UNUSED(module), PyObject *args) { return for_python(args, false); }

PyObject *serve_devices(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *by_type, *function;
    if (!PyArg_ParseTuple(args, "O!O", &PyDict_Type, &by_type, &function)) return NULL;
#define INTERN_NAME(name) \
    if (!device_names.name##_ && !(device_names.name##_ = PyUnicode_InternFromString(#name))) return NULL;
    DEVICE_NAMES(INTERN_NAME)
    Py_XSETREF(planner, Py_NewRef(function));
    Py_XSETREF(libraries, Py_NewRef(by_type));
    Py_RETURN_NONE;
}
