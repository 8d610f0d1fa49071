/* Finds a call's program in the cache, and gets one on a miss. */
#include "lookup.h"

/* `is_hot` is None when the program is to serve a whole class. */
static Program *ask_planner(const Call *call, Settings *settings, PyObject *is_hot) {
    PyObject *planner = settings->planner == Py_None ? callbacks.planner : settings->planner;
    return as_program(PyObject_CallFunction(planner, "NO", describe_call(call), is_hot));
}

static Program *plan_call(const Call *call, Settings *settings, bool is_new, bool is_hot) {
    Geometry geometry;
    SizeClass size_class = size_class_of(&geometry, call);
    if (call->aliases & FROM_NUMPY) {
        Program *program = plan_cheaply(call, size_class, &geometry, settings->cache, is_new);
        if (program || PyErr_Occurred()) return program;
    }
    if (size_class == LARGE || !is_new) return ask_planner(call, settings, is_hot ? Py_True : Py_False);

    static Key key; /* too large for a small stack to hold twice; the GIL guards it */
    class_key(&key, call, &geometry, size_class);
    Table *classes = &settings->cache->classes;
    Program *model = table_find(classes, &key);
    if (model) return fit_program(model, &geometry, call);

    model = ask_planner(call, settings, Py_None);
    if (!model || !model->serves_class) return model;
    class_key(&key, call, &geometry, size_class); /* the planner has let other calls in */
    Program *program = table_store(classes, &key, model) < 0 ? NULL : fit_program(model, &geometry, call);
    Py_DECREF(model);
    return program;
}

/* Returns a new reference, so a running program outlives its eviction. */
Program *find_program(Call *call, const Key *key, Settings *settings) {
    Cache *cache = settings->cache;
    Program *program = table_find(&cache->exact, key);
    bool is_new = !program, is_hot = program && !program->is_borrowed;
    if (program) {
        cache->hits++;
        if (!has_become_hot(program)) return (Program *)Py_NewRef(program);
    } else {
        cache->misses++;
    }
    program = plan_call(call, settings, is_new, is_hot);
    if (program && table_store(&cache->exact, key, program) < 0) Py_CLEAR(program);
    return program;
}
