/* The callable base of gs.Plan: a function with defaults, and with its own cache and planner. */
#include "entry.h"

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *tuple, *settings;
    Arguments given;
    int is_for_gpu = 0;
    if (!PyArg_ParseTuple(args, "OO!|p", &tuple, &SettingsType, &settings, &is_for_gpu)) return NULL;
    if (arguments_from_tuple(&given, tuple) < 0) return NULL;
    Plan *self = (Plan *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->settings = (Settings *)Py_NewRef(settings);
    self->defaults = (Arguments){given.function,
                                 {NULL},
                                 Py_XNewRef(given.alpha),
                                 Py_XNewRef(given.beta),
                                 Py_XNewRef(given.activation),
                                 Py_XNewRef(given.dtype),
                                 Py_XNewRef(given.axes),
                                 Py_XNewRef(given.order),
                                 Py_XNewRef(given.casting)};
    self->is_for_gpu = is_for_gpu;
    return (PyObject *)self;
}

static void plan_dealloc(PyObject *self) {
    Plan *plan = (Plan *)self;
    Py_XDECREF(plan->settings);
    Py_XDECREF(plan->defaults.alpha);
    Py_XDECREF(plan->defaults.beta);
    Py_XDECREF(plan->defaults.activation);
    Py_XDECREF(plan->defaults.dtype);
    Py_XDECREF(plan->defaults.axes);
    Py_XDECREF(plan->defaults.order);
    Py_XDECREF(plan->defaults.casting);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *plan_call(PyObject *self, PyObject *args, PyObject *kwargs) {
    enum { MOST = 16 };
    PyObject *values[MOST], *names = NULL, *name, *value;
    Py_ssize_t count = PyTuple_GET_SIZE(args), keywords = kwargs ? PyDict_GET_SIZE(kwargs) : 0;
    if (count + keywords > MOST) return PyErr_Format(PyExc_TypeError, "too many arguments for a plan");
    for (Py_ssize_t i = 0; i < count; i++) values[i] = PyTuple_GET_ITEM(args, i);
    if (keywords && !(names = PyTuple_New(keywords))) return NULL;
    for (Py_ssize_t i = 0, position = 0; names && PyDict_Next(kwargs, &position, &name, &value); i++) {
        PyTuple_SET_ITEM(names, i, Py_NewRef(name));
        values[count + i] = value;
    }
    Arguments arguments = ((Plan *)self)->defaults;
    int status = parse_arguments(&arguments, values, count, names);
    Py_XDECREF(names);
    return status < 0 ? NULL : enter(&arguments, (Plan *)self);
}

PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = plan_new,
    .tp_dealloc = plan_dealloc,
    .tp_call = plan_call,
};
