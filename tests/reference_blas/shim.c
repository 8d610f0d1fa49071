/* Preloaded into a Fortran tester: sends its gemm calls to gemm.py, in an interpreter that is
 * embedded here. The four routines differ only in what their pointers point to. */
#include <Python.h>

static PyObject *python_gemm(void) {
    static PyObject *function;
    if (!function) {
        Py_Initialize();
        PyObject *module = PyImport_ImportModule("gemm");
        function = module ? PyObject_GetAttrString(module, "gemm") : NULL;
    }
    return function;
}

#define GEMM(name, code)                                                                        \
    void name(char *op_a, char *op_b, int *m, int *n, int *k, void *alpha, void *a, int *lda,   \
              void *b, int *ldb, void *beta, void *c, int *ldc) {                               \
        PyObject *function = python_gemm();                                                     \
        if (!function || !PyObject_CallFunction(function, "sCCiiinnininni", code, *op_a, *op_b, \
                                                *m, *n, *k, alpha, a, *lda, b, *ldb, beta, c,   \
                                                *ldc)) {                                        \
            PyErr_Print();                                                                      \
            exit(1);                                                                            \
        }                                                                                       \
    }

GEMM(sgemm_, "f")
GEMM(dgemm_, "d")
GEMM(cgemm_, "F")
GEMM(zgemm_, "D")
