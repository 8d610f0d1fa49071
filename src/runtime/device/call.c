/* Finds the program for a call on a GPU, in the same cache as the CPU's, and launches it. */
#include "device.h"

DeviceNames device_names;

/* All NULL until the CUDA back end is imported. */
static struct {
    PyObject *libraries;                     /* by the type of an array */
    PyObject *planner, *contraction_planner; /* (description, placement) -> Program */
} device_callbacks;

typedef struct {
    DeviceCall operands;
    const Call *function; /* one of these two */
    const Contraction *contraction;
    int64_t spec_number;
    Plan *plan; /* whose cache and planner take the place of those in force; may be NULL */
    bool tf32;
} Request;

static int alignment_of(const Operand *operand) {
    uintptr_t bits = (uintptr_t)operand->data | FULL_ALIGNMENT;
    return (int)(bits & (~bits + 1));
}

/* The first input of a contraction that starts at the same address. A Call has its own aliases. */
static Py_ssize_t twin_of(const Request *request, Py_ssize_t index) {
    const Operand *operands = request->operands.operands;
    for (Py_ssize_t i = 0; request->contraction && i < index && index < request->contraction->count; i++)
        if (operands[i].data == operands[index].data) return i;
    return index;
}

/* NULL if it does not fit. No call on the CPU has the same key, because each has at least one thread. */
static const Key *key_of(const Request *request) {
    static Key key; /* too large for a small stack; the GIL guards it */
    const DeviceCall *call = &request->operands;
    if (request->function)
        exact_key(&key, request->function);
    else if (!contraction_key(&key, request->spec_number, call->operands, call->count, 0, 0))
        return NULL;
    if (key.length + 2 + (size_t)call->count > KEY_WORDS) return NULL;
    key.words[key.length++] = (uintptr_t)call->library;
    key.words[key.length++] = (uint64_t)call->device << 1 | request->tf32;
    for (Py_ssize_t i = 0; i < call->count; i++)
        key.words[key.length++] = (uint64_t)twin_of(request, i) << 8 | alignment_of(&call->operands[i]);
    return &key;
}

/* The tuple that Placement.from_runtime reads. */
static PyObject *describe_placement(const Request *request) {
    const DeviceCall *call = &request->operands;
    PyObject *pairs = PyList_New(call->count);
    for (Py_ssize_t i = 0; pairs && i < call->count; i++) {
        PyObject *pair = Py_BuildValue("in", alignment_of(&call->operands[i]), twin_of(request, i));
        if (pair)
            PyList_SET_ITEM(pairs, i, pair);
        else
            Py_CLEAR(pairs);
    }
    return Py_BuildValue("OliN", call->library, call->device, (int)request->tf32, pairs);
}

static PyObject *ask_planner(const Request *request) {
    const Operand *operands = request->operands.operands;
    PyObject *description =
        request->function ? describe_call(request->function) : describe_operands(request->contraction, operands, 0, 0);
    if (!description) return NULL;
    PyObject *placement = describe_placement(request);
    if (request->plan)
        return PyObject_CallMethod((PyObject *)request->plan, "_plan_variant", "NN", description, placement);
    PyObject *planner = request->function ? device_callbacks.planner : device_callbacks.contraction_planner;
    return PyObject_CallFunction(planner, "NN", description, placement);
}

/* Returns a new reference, so a running program outlives its eviction. */
static PyObject *program_for(Request *request) {
    Settings *settings = request->plan ? (Settings *)Py_NewRef(request->plan->settings) : current_settings();
    if (!settings) return NULL;
    /* A plan keeps the setting that it was made under. */
    PyObject *setting =
        request->plan ? Py_NewRef(Py_False) : PyObject_GetAttr((PyObject *)settings, device_names.tf32_);
    int tf32 = setting ? PyObject_IsTrue(setting) : -1;
    Cache *cache = tf32 < 0 ? NULL : (Cache *)Py_NewRef(settings->cache);
    Py_XDECREF(setting);
    Py_DECREF(settings);
    if (!cache) return NULL;

    request->tf32 = tf32;
    const Key *key = key_of(request);
    PyObject *program = key ? Py_XNewRef(table_find(&cache->exact, key)) : NULL;
    ++*(program ? &cache->hits : &cache->misses);
    /* The key is written again, because the planner has let other calls in. */
    bool is_new = !program && (program = ask_planner(request));
    if (is_new && key && table_store(&cache->exact, key_of(request), (void *)program) < 0) Py_CLEAR(program);
    Py_DECREF(cache);
    return program;
}

/* Takes the status of reading the operands. Returns the result, or else without `launches` the
 * program; or NotImplemented if Python must first convert an operand, or say what is wrong with it. */
static PyObject *finish(Request *request, int status, bool launches) {
    PyObject *result = status == CALL_FOREIGN ? Py_NewRef(Py_NotImplemented) : NULL;
    PyObject *program = status == CALL_READY ? program_for(request) : NULL;
    if (program) result = launches ? launch_program(program, &request->operands) : Py_NewRef(program);
    Py_XDECREF(program);
    release_device_call(&request->operands);
    return result;
}

static PyObject *run_function(const Arguments *arguments, PyObject *library, Plan *plan, bool launches) {
    Arguments scalars = *arguments;
    memset(scalars.operands, 0, sizeof scalars.operands);
    Call call = {0};
    Request request = {.function = &call, .plan = plan};
    int status = read_call(&call, &scalars);
    if (status != CALL_READY) return finish(&request, status, launches);

    DeviceCall *read = &request.operands;
    status = read_device_call(read, library, arguments->operands, OUT, arguments->operands[OUT]);
    if (status == CALL_READY) {
        memcpy(call.operands, read->operands, sizeof call.operands);
        call.aliases = aliases_of(call.operands);
        read->overlapping = read->out ? overlapping_inputs(&call) : 0;
        set_scalar(read->bases + ARGUMENT_ALPHA, call.alpha);
        set_scalar(read->bases + ARGUMENT_BETA, call.beta);
    }
    PyObject *result = finish(&request, status, launches);
    Py_XDECREF(call.dtype);
    return result;
}

static PyObject *run_contraction(const Contraction *call, PyObject *library, Plan *plan, bool launches) {
    Request request = {.contraction = call, .spec_number = number_of_spec(call->spec), .plan = plan};
    if (request.spec_number < 0) return NULL;
    int status = read_device_call(&request.operands, library, call->operands, call->count, call->out);
    if (status == CALL_READY) request.operands.overlapping = overlaps_out(call, request.operands.operands);
    return finish(&request, status, launches);
}

/* ---- A user's calls. Both return NotImplemented for all but plain arrays of one library on one GPU. ---- */

static PyObject *after_writing(PyObject *result, PyObject *library, PyObject *out) {
    if (!result || result != out) return result;
    PyObject *nothing = PyObject_CallMethodOneArg(library, device_names.wrote_, out);
    if (!nothing) Py_CLEAR(result);
    Py_XDECREF(nothing);
    return result;
}

PyObject *call_on_device(const Arguments *arguments, Plan *plan) {
    PyObject *out = arguments->operands[OUT];
    bool is_for_cpu = !device_callbacks.libraries || (plan && plan->inputs);
    PyObject *library = is_for_cpu ? NULL : library_of(device_callbacks.libraries, arguments->operands, OUT, out);
    if (!library) Py_RETURN_NOTIMPLEMENTED;
    return after_writing(run_function(arguments, library, plan, true), library, out);
}

PyObject *contract_on_device(const Contraction *call) {
    bool is_for_cpu = !device_callbacks.libraries || call->settings;
    PyObject *library =
        is_for_cpu ? NULL : library_of(device_callbacks.libraries, call->operands, call->count, call->out);
    if (!library) Py_RETURN_NOTIMPLEMENTED;
    return after_writing(run_contraction(call, library, NULL, true), library, call->out);
}

/* ---- For Python, which has vetted the operands and names their library. ---- */

/* Takes an Arguments record, or a contraction's spec, operands and `out`. */
PyObject *run_vetted_on_device(PyObject *parts, Plan *plan, PyObject *library, bool launches) {
    enum { CONTRACTION_PARTS = 3 };
    PyObject *result;
    if (!device_callbacks.libraries) return PyErr_Format(PyExc_RuntimeError, "the CUDA back end has not been imported");
    if (PyTuple_GET_SIZE(parts) == CONTRACTION_PARTS) {
        PyObject *spec, *operands, *out;
        if (!PyArg_ParseTuple(parts, "OO!O", &spec, &PyTuple_Type, &operands, &out)) return NULL;
        Contraction call = {spec, PySequence_Fast_ITEMS(operands), PyTuple_GET_SIZE(operands),
                            out == Py_None ? NULL : out, NULL};
        result = run_contraction(&call, library, plan, launches);
    } else {
        Arguments arguments;
        if (arguments_from_tuple(&arguments, parts) < 0) return NULL;
        result = run_function(&arguments, library, plan, launches);
    }
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    return PyErr_Format(PyExc_TypeError, "the operands are not plain arrays on one GPU");
}

PyObject *serve_devices(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *libraries, *planner, *contraction_planner;
    if (!PyArg_ParseTuple(args, "O!OO", &PyDict_Type, &libraries, &planner, &contraction_planner)) return NULL;
#define INTERN_NAME(name) \
    if (!device_names.name##_ && !(device_names.name##_ = PyUnicode_InternFromString(#name))) return NULL;
    DEVICE_NAMES(INTERN_NAME)
    Py_XSETREF(device_callbacks.planner, Py_NewRef(planner));
    Py_XSETREF(device_callbacks.contraction_planner, Py_NewRef(contraction_planner));
    Py_XSETREF(device_callbacks.libraries, Py_NewRef(libraries));
    Py_RETURN_NONE;
}
