/* What Python cannot do for itself: see a thread's stack, choose another's, tell its own exceptions
 * from those raised into the thread, and place the workers. */
#include "program.h"

#include <fenv.h>

/* Planning and its imports fit in the first. LLVM is written for a main thread's, the second. */
enum { ROOMY_STACK = 256 << 10, OWN_STACK = 8 << 20 };

static THREAD_LOCAL bool is_own_thread;
static PyObject *worker_placer; /* () -> the CPUs for new workers; none, if they are to inherit */

bool is_stack_small(void) {
    static THREAD_LOCAL size_t size;
    if (!size) size = os_stack_size();
    return size < ROOMY_STACK;
}

PyObject *has_small_stack(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(is_stack_small());
}

typedef struct {
    PyObject *function, *result, *error_type, *error, *traceback;
} Errand;

/* A kernel's constants must not follow the caller's rounding or flushing. */
static PyObject *call_with_default_rounding(PyObject *function) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    PyObject *result = PyObject_CallNoArgs(function);
    fesetenv(&callers);
    return result;
}

static void run_errand(void *argument) {
    Errand *errand = argument;
    is_own_thread = true;
    PyGILState_STATE gil = PyGILState_Ensure();
    errand->result = call_with_default_rounding(errand->function);
    PyErr_Fetch(&errand->error_type, &errand->error, &errand->traceback);
    PyGILState_Release(gil);
}

/* glibc reserves this much address space to find a new thread a heap. Without one, each allocation
 * takes a page, and glibc or LLVM aborts the process when those run out. */
enum { OWN_HEAP = 128 << 20 };

/* That a thread starts proves nothing: it may be given the stack of one that has ended. */
static bool has_room_for_own_thread(void) { return has_address_space(OWN_STACK + OWN_HEAP); }

/* The garbage collector runs on whichever thread allocates. On ours, a finalizer of the program's would
 * wait for ever for a re-entrant lock that the caller holds, or free what belongs to the caller's thread.
 * So the collector rests while any errand runs. The GIL guards these two. */
static int errands;
static bool was_collecting;

static void begin_errand(void) {
    errands++;
    was_collecting |= PyGC_Disable();
}

static void end_errands(int count) {
    errands = errands > count ? errands - count : 0;
    if (errands || !was_collecting) return;
    was_collecting = false;
    PyGC_Enable();
}

/* For a forked child, in which other threads' errands will never end. */
PyObject *forget_errands(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    end_errands(errands);
    Py_RETURN_NONE;
}

/* threading.Thread would not do: its stack size is one setting for the whole process, and it may
 * refuse to start in an exit handler. Signal handlers run once the call is over. Returns false,
 * having called nothing, if no thread can start. */
static bool ran_on_own_thread(PyObject *function, PyObject **result) {
    if (is_own_thread) return *result = PyObject_CallNoArgs(function), true;
    Errand errand = {.function = function};
    Thread *thread = has_room_for_own_thread() ? os_start_thread(run_errand, &errand, OWN_STACK) : NULL;
    if (!thread) return false;

    begin_errand(); /* the thread is still waiting for the GIL */
    Py_BEGIN_ALLOW_THREADS
    os_join_thread(thread);
    Py_END_ALLOW_THREADS
    end_errands(1);
    PyErr_Restore(errand.error_type, errand.error, errand.traceback);
    return *result = errand.result, true;
}

PyObject *call_on_own_thread(PyObject *Py_UNUSED(module), PyObject *function) {
    PyObject *result;
    if (ran_on_own_thread(function, &result)) return result;
    if (!is_stack_small()) return call_with_default_rounding(function);
    return PyErr_Format(PyExc_MemoryError, "this thread's stack is too small, and no other can start");
}

/* Returns the result, or the Exception. No handler runs on that thread and nobody else knows of it,
 * so the exception is the function's own. */
PyObject *attempt_on_own_thread(PyObject *Py_UNUSED(module), PyObject *function) {
    PyObject *result, *type, *traceback;
    if (!ran_on_own_thread(function, &result)) result = PyErr_Format(PyExc_MemoryError, "no thread can start");
    if (result || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
    PyErr_Fetch(&type, &result, &traceback);
    PyErr_NormalizeException(&type, &result, &traceback);
    if (traceback) PyException_SetTraceback(result, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return result;
}

/* attempt(kind, function, *args) returns None if the function raises that kind. An exception is
 * raised into a thread only between bytecodes, so with a built-in function none is caught here. */
PyObject *attempt(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "expected a kind of exception and a function");
    PyObject *result = PyObject_Vectorcall(args[1], args + 2, (size_t)count - 2, NULL);
    if (result || !PyErr_ExceptionMatches(args[0])) return result;
    PyErr_Clear();
    Py_RETURN_NONE;
}

PyObject *set_worker_placer(PyObject *Py_UNUSED(module), PyObject *placer) {
    Py_XSETREF(worker_placer, Py_NewRef(placer));
    Py_RETURN_NONE;
}

/* Tells the pool where to put the workers that a job of so many threads will start. */
int place_new_workers(int threads) {
    if (!worker_placer || !lacks_workers(threads)) return 0;
    PyObject *cpus = is_stack_small() ? call_on_own_thread(NULL, worker_placer) : PyObject_CallNoArgs(worker_placer);
    if (!cpus) return -1;
    os_forget_worker_cpus();
    for (Py_ssize_t i = 0; i < PyList_Size(cpus); i++)
        os_allow_worker_cpu((int)PyLong_AsLong(PyList_GET_ITEM(cpus, i)));
    Py_DECREF(cpus);
    return PyErr_Occurred() ? -1 : 0;
}
