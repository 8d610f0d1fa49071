/* The cache, planner and options in force for this thread or task. */
#include "lookup.h"

Callbacks callbacks;
PyObject *settings_variable;
int thread_limit = MAX_THREADS;

/* threadpoolctl recognises the library by this symbol. */
EXPORTED int gemmsmith_thread_limit(void) { return thread_limit; }

static PyObject *settings_assign(PyObject *object, PyObject *args) {
    Settings *self = (Settings *)object;
    PyObject *cache, *planner;
    Options *x = &self->options;
    if (!PyArg_ParseTuple(args, "O!Oiipp", &CacheType, &cache, &planner, &x->threads, &x->kernel, &x->is_normwise,
                          &x->tf32))
        return NULL;
    Py_XSETREF(self->cache, (Cache *)Py_NewRef(cache));
    Py_XSETREF(self->planner, Py_NewRef(planner));
    Py_RETURN_NONE;
}

static PyObject *settings_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *self = type->tp_alloc(type, 0), *assigned = self ? settings_assign(self, args) : NULL;
    if (!assigned) Py_CLEAR(self);
    Py_XDECREF(assigned);
    return self;
}

static void settings_dealloc(PyObject *self) {
    Py_XDECREF(((Settings *)self)->cache);
    Py_XDECREF(((Settings *)self)->planner);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject SettingsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Settings",
    .tp_basicsize = sizeof(Settings),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = settings_new,
    .tp_dealloc = settings_dealloc,
    .tp_methods = (PyMethodDef[]){{"assign", settings_assign, METH_VARARGS, NULL}, {0}},
};

/* Quicker than PyObject_TypeCheck, which calls into the interpreter for a subclass. */
static bool is_settings(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    while (type && type != &SettingsType) type = type->tp_base;
    return type != NULL;
}

/* Returns a new reference. */
Settings *current_settings(void) {
    PyObject *settings;
    if (PyContextVar_Get(settings_variable, callbacks.default_settings, &settings) < 0) return NULL;
    if (settings && is_settings(settings)) return (Settings *)settings;
    Py_XDECREF(settings);
    PyErr_SetString(PyExc_RuntimeError, "gemmsmith's runtime has no settings");
    return NULL;
}
