/* Finds the program for a call on a GPU, in the same cache as the CPU's, and launches it. */
#include "device.h"

DeviceNames device_names;

static PyObject *libraries; /* by the type of an array; NULL until the CUDA back end is imported */

/* Takes the status of reading the operands. Returns the result, or else without `launches` the
 * program; or NotImplemented if Python must first convert an operand, or say what is wrong with it. */
static PyObject *finish(Call *call, DeviceCall *read, int status, Plan *plan, bool launches) {
    PyObject *result = status == CALL_FOREIGN ? Py_NewRef(Py_NotImplemented) : NULL;
    if (status == CALL_READY) {
        call->operands = read->operands, call->gpu_library = read->library, call->gpu = read->device;
        if (!call->spec) find_aliases(call);
        read->overlapping = overlapping_inputs(call);
        if (call->spec) read->overlapping = read->overlapping != 0;
        set_scalar(read->bases + ARGUMENT_ALPHA, call->alpha);
        set_scalar(read->bases + ARGUMENT_BETA, call->beta);
        Program *program = find_program(call, plan ? plan->settings : NULL);
        if (program) result = launches ? launch_program(program->on_gpu, read) : Py_NewRef(program->on_gpu);
        Py_XDECREF(program);
    }
    release_device_call(read);
    Py_XDECREF(call->dtype);
    return result;
}

static PyObject *run_function(const Arguments *arguments, PyObject *library, Plan *plan, bool launches) {
    Arguments scalars = *arguments;
    memset(scalars.operands, 0, sizeof scalars.operands);
    Call call;
    Operand absent[SLOTS];
    DeviceCall read = {0};
    int status = read_call(&call, absent, &scalars);
    if (status == CALL_READY)
        status = read_device_call(&read, library, arguments->operands, OUT, arguments->operands[OUT]);
    return finish(&call, &read, status, plan, launches);
}

static PyObject *run_contraction(const Operation *operation, PyObject *library, Plan *plan, bool launches) {
    Call call = new_call(OTHER_OPERATION, NULL, (int)operation->count, 1);
    if ((call.spec_number = number_of_spec(call.spec = operation->spec)) < 0) return NULL;
    DeviceCall read;
    int status = read_device_call(&read, library, operation->inputs, operation->count, operation->out);
    return finish(&call, &read, status, plan, launches);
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
    bool is_for_cpu = !libraries || (plan && !plan->is_for_gpu);
    PyObject *library = is_for_cpu ? NULL : library_of(libraries, arguments->operands, OUT, out);
    if (!library) Py_RETURN_NOTIMPLEMENTED;
    return after_writing(run_function(arguments, library, plan, true), library, out);
}

PyObject *contract_on_device(const Operation *call) {
    bool is_for_cpu = !libraries || call->settings;
    PyObject *library = is_for_cpu ? NULL : library_of(libraries, call->inputs, call->count, call->out);
    if (!library) Py_RETURN_NOTIMPLEMENTED;
    return after_writing(run_contraction(call, library, NULL, true), library, call->out);
}

/* ---- For Python, which has vetted the operands and names their library. ---- */

/* Takes an Arguments record, or a contraction's spec, operands and `out`. */
PyObject *run_vetted_on_device(PyObject *parts, Plan *plan, PyObject *library, bool launches) {
    enum { CONTRACTION_PARTS = 3 };
    PyObject *result;
    if (!libraries) return PyErr_Format(PyExc_RuntimeError, "the CUDA back end has not been imported");
    if (PyTuple_GET_SIZE(parts) == CONTRACTION_PARTS) {
        PyObject *spec, *operands, *out;
        if (!PyArg_ParseTuple(parts, "OO!O", &spec, &PyTuple_Type, &operands, &out)) return NULL;
        Operation call = {spec, PySequence_Fast_ITEMS(operands), PyTuple_GET_SIZE(operands),
                          .out = out == Py_None ? NULL : out};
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
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &given)) return NULL;
#define INTERN_NAME(name) \
    if (!device_names.name##_ && !(device_names.name##_ = PyUnicode_InternFromString(#name))) return NULL;
    DEVICE_NAMES(INTERN_NAME)
    Py_XSETREF(libraries, Py_NewRef(given));
    Py_RETURN_NONE;
}
