/* Calls on arrays that lie on a GPU. The runtime knows no CUDA: Python writes down which library
 * functions to call with which arguments, and the runtime fills in addresses, scalars and the stream.
 * The Python objects that it reads are in _cuda/: a Library, a Program, its LaunchSchedule and CommandLists. */
#ifndef GEMMSMITH_DEVICE_H
#define GEMMSMITH_DEVICE_H

#include "../lookup/lookup.h"

/* The attributes of those objects. */
#define DEVICE_NAMES(X)                                                                     \
    X(strides_count_elements) X(read) X(stream) X(scratch) X(wrote) X(switch) X(new_result) \
    X(schedule) X(hazards) X(direct) X(apart) X(calls) X(scratch_bytes) X(lock) X(acquire)  \
    X(release)
#define DECLARE_NAME(name) PyObject *name##_;
typedef struct {
    DEVICE_NAMES(DECLARE_NAME)
} DeviceNames;
extern DeviceNames device_names;

typedef struct Reading Reading;

/* The operands of a function, by slot, or of a contraction. Either way the last is `out`. */
typedef struct {
    PyObject *library;
    PyObject *first, *out; /* borrowed arrays; `out` is NULL if the result is to be a new one */
    long device;
    Py_ssize_t count;
    Operand *operands;
    Reading *readings; /* what the operands point into */
    uint64_t *bases;   /* by the Base of _cuda/arguments.py */
    int overlapping;   /* with `out`: a bit for each slot, or 1 for any input of a contraction */
} DeviceCall;

/* ---- call.c ---- */

PyObject *call_on_device(const Arguments *arguments, Plan *plan);
PyObject *contract_on_device(const Operation *call);
PyObject *run_vetted_on_device(PyObject *parts, Plan *plan, PyObject *library, bool launches);
PyObject *serve_devices(PyObject *module, PyObject *args);

/* ---- operands.c ---- */

PyObject *library_of(PyObject *by_type, PyObject *const *inputs, Py_ssize_t count, PyObject *out);
int read_device_call(DeviceCall *call, PyObject *library, PyObject *const *inputs, Py_ssize_t count, PyObject *out);
void release_device_call(DeviceCall *call);

/* ---- launch.c ---- */

void set_scalar(uint64_t *bases, Scalar scalar);
PyObject *launch_program(PyObject *program, const DeviceCall *call);

#endif
