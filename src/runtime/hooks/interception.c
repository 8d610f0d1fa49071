/* The switch. It changes pointers inside NumPy's own objects, so names imported earlier are reached
 * too. Another thread may be inside a call, so nothing that a way in reads is ever freed. */
#define GEMMSMITH_IMPORTS_UFUNCS
#include "hooks.h"

Py_ssize_t open_blocks;

static Way *const tables[] = {ufunc_ways, dot_ways, contraction_ways, sum_ways};

#define FOR_EACH_WAY(way)                                            \
    for (size_t table = 0; table < Py_ARRAY_LENGTH(tables); table++) \
        for (Way *way = tables[table]; way->name; way++)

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

static bool has_expected_loops(Way *way, PyObject *target) {
    if (!PyObject_TypeCheck(target, &PyUFunc_Type)) return false;
    const PyUFuncObject *ufunc = (PyUFuncObject *)target;
    if (ufunc->nargs != 3 || !ufunc->core_signature || strcmp(ufunc->core_signature, way->signature)) return false;
    memset(way->numpy_loops, 0, sizeof way->numpy_loops);
    bool has_all = replace_loops(target, way->loops, way->numpy_loops);
    replace_loops(target, way->numpy_loops, NULL);
    return has_all;
}

static bool fits(Way *way, PyObject *target) {
    if (way->global) {
        PyObject *function = PyDict_CheckExact(target) ? PyDict_GetItemString(target, way->name) : NULL;
        return function && PyFunction_Check(function) && (way->our_global = PyCFunction_New(way->global, NULL));
    }
    if (way->entry) return entry_of(target) && (!way->loops || has_expected_loops(way, target));
    const PyMethodDef *definition = definition_of(target);
    return definition && definition->ml_flags == way->convention;
}

static void rebind(const Way *way, PyObject *from, PyObject *to) {
    if (PyDict_GetItemString(way->target, way->name) == from && PyDict_SetItemString(way->target, way->name, to) < 0)
        PyErr_WriteUnraisable(NULL);
}

static void take_over(Way *way) {
    if (way->loops) replace_loops(way->target, way->loops, way->numpy_loops);
    if (way->global) {
        PyObject *function = PyDict_GetItemString(way->target, way->name);
        if (!function || function == way->our_global) return;
        Py_XSETREF(way->numpy_global, Py_NewRef(function));
        rebind(way, function, way->our_global);
    } else if (way->entry) {
        way->numpy_entry = *entry_of(way->target);
        *entry_of(way->target) = way->entry;
    } else {
        way->numpy_method = definition_of(way->target)->ml_meth;
        definition_of(way->target)->ml_meth = way->method;
    }
}

static void give_back(const Way *way) {
    if (way->loops) replace_loops(way->target, way->numpy_loops, NULL);
    if (way->global)
        rebind(way, way->our_global, way->numpy_global);
    else if (way->entry)
        *entry_of(way->target) = way->numpy_entry;
    else
        definition_of(way->target)->ml_meth = way->numpy_method;
}

/* Returns whether the target is built as the way of that name expects. The first that is, is kept. */
PyObject *open_way(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *target, *error_name;
    if (PyUFunc_ImportUFuncAPI() < 0 || !PyArg_ParseTuple(args, "sOO", &name, &target, &error_name)) return NULL;
    FOR_EACH_WAY(way) {
        if (strcmp(way->name, name)) continue;
        if (way->target) return PyBool_FromLong(way->target == target);
        if (!fits(way, target)) continue;
        way->target = Py_NewRef(target);
        way->error_name = PyUnicode_Check(error_name) ? Py_NewRef(error_name) : NULL;
        if (open_blocks) take_over(way);
        Py_RETURN_TRUE;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
}

PyObject *take_over_numpy(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    if (!policy.planner) return PyErr_Format(PyExc_RuntimeError, "gemmsmith's runtime has no policy");
    if (open_blocks++ == 0) FOR_EACH_WAY(way) if (way->target) take_over(way);
    Py_RETURN_NONE;
}

PyObject *give_back_numpy(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    if (open_blocks > 0 && --open_blocks == 0) FOR_EACH_WAY(way) if (way->target) give_back(way);
    Py_RETURN_NONE;
}
