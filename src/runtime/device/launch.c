/* Makes the library calls of a GPU's program, as _cuda/arguments.py has written them down. */
#include "device.h"

/* Every argument is an integer or an address. Wherever CUDA runs, each of those travels in a 64-bit
 * register or stack slot that the caller clears, so a function may be passed more than it takes. */
#define FOUR_ARGUMENTS uint64_t, uint64_t, uint64_t, uint64_t
#define FOUR_FROM(w) (w)[0], (w)[1], (w)[2], (w)[3]
typedef int LibraryFunction(FOUR_ARGUMENTS, FOUR_ARGUMENTS, FOUR_ARGUMENTS, FOUR_ARGUMENTS);
_Static_assert(MAX_ARGUMENTS == 16, "a LibraryFunction takes them all");

typedef struct {
    uint64_t base, offset;
} Relative;

typedef struct {
    uint64_t function, count;
    Relative values[];
} LibraryCall;

typedef struct {
    Py_ssize_t index;
    int status; /* zero if no call failed */
} Failure;

/* Stops at the first call that fails. Needs no GIL. */
static Failure make_calls(const char *start, const char *end, uint64_t *bases) {
    _Alignas(16) uint64_t values[MAX_ARGUMENT_VALUES];
    bases[ARGUMENT_VALUES] = (uintptr_t)values;
    Failure failure = {0, 0};
    for (const char *next = start; next < end; failure.index++) {
        const LibraryCall *call = (const LibraryCall *)next;
        for (uint64_t i = 0; i < call->count; i++) values[i] = bases[call->values[i].base] + call->values[i].offset;
        LibraryFunction *function = (LibraryFunction *)(uintptr_t)call->function;
        failure.status =
            function(FOUR_FROM(values), FOUR_FROM(values + 4), FOUR_FROM(values + 8), FOUR_FROM(values + 12));
        if (failure.status) break;
        next = (const char *)(call->values + call->count);
    }
    return failure;
}

void set_scalar(uint64_t *bases, Scalar scalar) {
    ScalarArguments forms = {.real = scalar.real, .imag = scalar.imag, .whole = scalar.whole};
    float singles[2] = {(float)scalar.real, (float)scalar.imag};
    memcpy(&forms.singles, singles, sizeof forms.singles);
    memcpy(bases, &forms, sizeof forms);
}

/* Steals the reference to `number`, which may be NULL after an error. */
static int take_integer(uint64_t *target, PyObject *number) {
    if (!number) return -1;
    *target = PyLong_AsUnsignedLongLongMask(number);
    Py_DECREF(number);
    return *target == (uint64_t)-1 && PyErr_Occurred() ? -1 : 0;
}

/* Steals the reference to a pair of an owner and its address, and returns the owner. */
static PyObject *take_memory(uint64_t *address, PyObject *pair) {
    PyObject *owner = pair ? PyTuple_GetItem(pair, 0) : NULL;
    bool is_read = owner && take_integer(address, Py_XNewRef(PyTuple_GetItem(pair, 1))) == 0;
    owner = is_read ? Py_NewRef(owner) : NULL;
    Py_XDECREF(pair);
    return owner;
}

static int call_unless_none(PyObject *object, PyObject *method) {
    PyObject *result = object == Py_None ? Py_NewRef(Py_None) : PyObject_CallMethodNoArgs(object, method);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* All memory is taken before the first launch, so running out of it writes nothing. */
static int run_commands(PyObject *commands, const DeviceCall *call, uint64_t *bases, Failure *failure) {
    PyObject *scratch = NULL, *calls = NULL, *lock = NULL;
    int outcome = -1;
    uint64_t size;
    if (take_integer(&size, PyObject_GetAttr(commands, device_names.scratch_bytes_)) < 0) return -1;
    if (size) {
        PyObject *take = PyObject_GetAttr(call->library, device_names.scratch_);
        PyObject *pair = take ? PyObject_CallFunction(take, "OKK", call->first, (unsigned long long)size,
                                                      (unsigned long long)bases[ARGUMENT_STREAM])
                              : NULL;
        Py_XDECREF(take);
        if (!(scratch = take_memory(&bases[ARGUMENT_SCRATCH], pair))) return -1;
    }
    char *start;
    Py_ssize_t length;
    if ((calls = PyObject_GetAttr(commands, device_names.calls_)) &&
        PyBytes_AsStringAndSize(calls, &start, &length) == 0 &&
        (lock = PyObject_GetAttr(commands, device_names.lock_)) && call_unless_none(lock, device_names.acquire_) == 0) {
        /* A launch waits when the queue is full, perhaps for a callback that needs the GIL. */
        Py_BEGIN_ALLOW_THREADS
        *failure = make_calls(start, start + length, bases);
        Py_END_ALLOW_THREADS
        outcome = call_unless_none(lock, device_names.release_);
    }
    Py_XDECREF(lock);
    Py_XDECREF(calls);
    Py_XDECREF(scratch);
    return outcome;
}

/* Returns 1 if a library has refused and the program has planned anew; 0 when done; or -1. */
static int run_schedule(PyObject *program, const DeviceCall *call, uint64_t *bases) {
    PyObject *schedule = PyObject_GetAttr(program, device_names.schedule_), *commands = NULL;
    uint64_t hazards = 0;
    Failure failure;
    int outcome = -1;
    if (schedule &&
        (!call->overlapping || take_integer(&hazards, PyObject_GetAttr(schedule, device_names.hazards_)) == 0))
        commands = PyObject_GetAttr(schedule, hazards & call->overlapping ? device_names.apart_ : device_names.direct_);
    if (commands && (outcome = run_commands(commands, call, bases, &failure)) == 0 && failure.status) {
        PyObject *nothing =
            PyObject_CallMethod(program, "recover", "OOni", schedule, commands, failure.index, failure.status);
        outcome = nothing ? 1 : -1;
        Py_XDECREF(nothing);
    }
    Py_XDECREF(commands);
    Py_XDECREF(schedule);
    return outcome;
}

static PyObject *launch_in_context(PyObject *program, const DeviceCall *call) {
    uint64_t *bases = call->bases, *result = &bases[ARGUMENT_FIRST_OPERAND + call->count - 1];
    PyObject *device = PyLong_FromLong(call->device);
    PyObject *stream = device ? PyObject_CallMethodOneArg(call->library, device_names.stream_, device) : NULL;
    Py_XDECREF(device);
    if (take_integer(&bases[ARGUMENT_STREAM], stream) < 0) return NULL;
    PyObject *out = Py_XNewRef(call->out);
    if (!out) out = take_memory(result, PyObject_CallMethodOneArg(program, device_names.new_result_, call->first));
    for (int outcome = 1; out && outcome > 0;)
        if ((outcome = run_schedule(program, call, bases)) < 0) Py_CLEAR(out);
    return out;
}

/* Binds the program's context as Device.current does, for the same reasons. Returns the result. */
PyObject *launch_program(PyObject *program, const DeviceCall *call) {
    PyObject *packed = PyObject_GetAttr(program, device_names.switch_);
    const char *bytes = packed ? PyBytes_AsString(packed) : NULL;
    ContextSwitch to;
    if (bytes) memcpy(&to, bytes, sizeof to);
    Py_XDECREF(packed);
    if (!bytes) return NULL;

    int (*get_current)(void **) = (int (*)(void **))(uintptr_t)to.get_current;
    int (*set_current)(void *) = (int (*)(void *))(uintptr_t)to.set_current;
    void *wanted = (void *)(uintptr_t)to.context, *previous;
    int status = get_current(&previous);
    if (!status && previous == wanted) return launch_in_context(program, call);
    if (status || (status = set_current(wanted)))
        return PyErr_Format(PyExc_RuntimeError, "CUDA cannot make cuda:%ld current (status %d)", call->device, status);
    PyObject *result = launch_in_context(program, call), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback); /* a hook on the driver may run Python */
    set_current(previous);                  /* if that context has gone, its own next user will hear of it */
    PyErr_Restore(type, error, traceback);
    return result;
}
