/* Calls on arrays that lie on a GPU. The runtime knows no CUDA: Python writes down which library
 * functions to call with which words, and the runtime fills in addresses, scalars and the stream.
 * The Python objects that it reads are in _cuda/: a Library, a Program, its Schedule and Drafts. */
#ifndef GEMMSMITH_DEVICE_H
#define GEMMSMITH_DEVICE_H

#include "runtime.h"

/* The attributes of those objects. */
#define DEVICE_NAMES(X)                                                                     \
    X(strides_count_elements) X(read) X(stream) X(scratch) X(wrote) X(switch) X(new_result) \
    X(schedule) X(hazards) X(direct) X(apart) X(calls) X(scratch_bytes) X(lock) X(acquire)  \
    X(release) X(tf32)
#define DECLARE_NAME(name) PyObject *name##_;
typedef struct {
    DEVICE_NAMES(DECLARE_NAME)
} DeviceNames;
extern DeviceNames device_names;

/* What remains of a call once its program has been found. The objects are borrowed. */
typedef struct {
    PyObject *library;
    PyObject *first, *out; /* arrays; `out` is NULL if the result is to be a new one */
    long device;
    int overlapping;
    char *addresses[SLOTS];
    Scalar alpha, beta;
} DeviceCall;

/* device_launch.c */
PyObject *launch_program(PyObject *program, const DeviceCall *call);

#endif
