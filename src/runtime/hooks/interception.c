/* The switch. It changes pointers inside NumPy's own objects, so names imported earlier are reached
 * too. Another thread may be inside a call, so nothing that a hook reads is ever freed. */
#define GEMMSMITH_IMPORTS_UFUNCS
#include "hooks.h"

static Py_ssize_t open_blocks;
static bool is_suspended;
bool are_hooks_in;

static Hook *const tables[] = {ufunc_hooks, dot_hooks,  contraction_hooks, sum_hooks,
                               stack_hooks, tall_hooks, narrow_hooks};

#define FOR_EACH_HOOK(hook)                                            \
    for (size_t table = 0; table < Py_ARRAY_LENGTH(tables); table++) \
        for (Hook *hook = tables[table]; hook->name; hook++)

static vectorcallfunc *entry_of(PyObject *target) {
    PyTypeObject *type = Py_TYPE(target);
    if (!PyType_HasFeature(type, Py_TPFLAGS_HAVE_VECTORCALL) || type->tp_vectorcall_offset <= 0) return NULL;
    /* The interpreter calls these without looking at their vectorcall. */
    if (PyFunction_Check(target) || PyCFunction_Check(target)) return NULL;
    vectorcallfunc *entry = (vectorcallfunc *)((char *)target + type->tp_vectorcall_offset);
    return *entry ? entry : NULL;
}

static PyMethodDef *definition_of(PyObject *target) {
    if (PyCFunction_Check(target)) return ((PyCFunctionObject *)target)->m_ml;
    return Py_IS_TYPE(target, &PyMethodDescr_Type) ? ((PyMethodDescrObject *)target)->d_method : NULL;
}

/* Returns whether every loop was found. Those that were not stay NULL in `replaced`. */
static bool replace_loops(PyObject *ufunc, const PyUFuncGenericFunction *loops, PyUFuncGenericFunction *replaced) {
    bool has_all = true;
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++)
        if (loops[type])
            has_all &= PyUFunc_ReplaceLoopBySignature((PyUFuncObject *)ufunc, loops[type], (int[]){type, type, type},
                                                      replaced ? replaced + type : NULL) == 0;
    return has_all;
}

static bool has_expected_loops(Hook *hook, PyObject *target) {
    if (!PyObject_TypeCheck(target, &PyUFunc_Type)) return false;
    const PyUFuncObject *ufunc = (PyUFuncObject *)target;
    if (ufunc->nargs != 3 || !ufunc->core_signature || strcmp(ufunc->core_signature, hook->signature)) return false;
    memset(hook->numpy_loops, 0, sizeof hook->numpy_loops);
    bool has_all = replace_loops(target, hook->loops, hook->numpy_loops);
    replace_loops(target, hook->numpy_loops, NULL);
    return has_all;
}

static bool fits(Hook *hook, PyObject *target) {
    if (hook->global) {
        PyObject *function = PyDict_CheckExact(target) ? PyDict_GetItemString(target, hook->name) : NULL;
        return function && PyFunction_Check(function) && (hook->our_global = PyCFunction_New(hook->global, NULL));
    }
    if (hook->entry) return entry_of(target) && (!hook->loops || has_expected_loops(hook, target));
    const PyMethodDef *definition = definition_of(target);
    return definition && definition->ml_flags == hook->convention;
}

static void rebind(const Hook *hook, PyObject *from, PyObject *to) {
    if (PyDict_GetItemString(hook->target, hook->name) == from &&
        PyDict_SetItemString(hook->target, hook->name, to) < 0)
        PyErr_WriteUnraisable(NULL);
}

static void take_over(Hook *hook) {
    if (hook->loops) replace_loops(hook->target, hook->loops, hook->numpy_loops);
    if (hook->global) {
        PyObject *function = PyDict_GetItemString(hook->target, hook->name);
        if (!function || function == hook->our_global) return;
        Py_XSETREF(hook->numpy_global, Py_NewRef(function));
        rebind(hook, function, hook->our_global);
    } else if (hook->entry) {
        hook->numpy_entry = *entry_of(hook->target);
        *entry_of(hook->target) = hook->entry;
    } else {
        hook->numpy_method = definition_of(hook->target)->ml_meth;
        definition_of(hook->target)->ml_meth = hook->method;
    }
}

static void give_back(const Hook *hook) {
    if (hook->loops) replace_loops(hook->target, hook->numpy_loops, NULL);
    if (hook->global)
        rebind(hook, hook->our_global, hook->numpy_global);
    else if (hook->entry)
        *entry_of(hook->target) = hook->numpy_entry;
    else
        definition_of(hook->target)->ml_meth = hook->numpy_method;
}

/* False if the target is not built as the hook expects. */
static bool attach(Hook *hook, PyObject *target, PyObject *error_name) {
    if (!fits(hook, target)) return false;
    hook->target = Py_NewRef(target);
    hook->error_name = PyUnicode_Check(error_name) ? Py_NewRef(error_name) : NULL;
    if (are_hooks_in) take_over(hook);
    return true;
}

/* For a table that Python fills. Its entry function finds the hook by the target. */
bool add_hook(Hook *table, int room, Hook hook, PyObject *target) {
    Hook *place = table;
    while (place->name && place->target != target) place++;
    if (place->name || place == table + room) return place->name != NULL;
    *place = hook;
    if (attach(place, target, Py_None)) return Py_NewRef(hook.spec) != NULL;
    place->name = NULL;
    return false;
}

PyObject *is_accelerating(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(open_blocks > 0);
}

/* Returns whether the target is built as the hook of that name expects. The first that is, is kept. */
PyObject *find_hook(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *target, *error_name;
    if (PyUFunc_ImportUFuncAPI() < 0 || !PyArg_ParseTuple(args, "sOO", &name, &target, &error_name)) return NULL;
    FOR_EACH_HOOK(hook) {
        if (strcmp(hook->name, name)) continue;
        if (hook->target) return PyBool_FromLong(hook->target == target);
        if (attach(hook, target, error_name)) Py_RETURN_TRUE;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
}

static void follow_switch(void) {
    if (are_hooks_in == (open_blocks && !is_suspended)) return;
    are_hooks_in = !are_hooks_in;
    FOR_EACH_HOOK(hook) {
        if (hook->target && are_hooks_in) take_over(hook);
        if (hook->target && !are_hooks_in) give_back(hook);
    }
}

/* So that a report can time NumPy alone, however many blocks are open. */
PyObject *suspend_hooks(PyObject *Py_UNUSED(module), PyObject *flag) {
    is_suspended = flag == Py_True;
    follow_switch();
    Py_RETURN_NONE;
}

PyObject *take_over_numpy(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    if (!callbacks.numpy_planner) return PyErr_Format(PyExc_RuntimeError, "gemmsmith's runtime has no policy");
    open_blocks++;
    follow_switch();
    Py_RETURN_NONE;
}

PyObject *give_back_numpy(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    if (open_blocks > 0) open_blocks--;
    follow_switch();
    Py_RETURN_NONE;
}
