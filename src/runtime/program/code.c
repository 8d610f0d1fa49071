/* Puts a kernel's machine code where it can run. It stays until the process ends. */
#include "program.h"

/* Takes bytes, and returns their address, which is the start of a page. */
PyObject *map_code(PyObject *Py_UNUSED(module), PyObject *bytes) {
    char *code;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &code, &size) < 0) return NULL;
    char *start = os_map((size_t)size);
    if (!start) return PyErr_Format(PyExc_MemoryError, "there is no address space left for a kernel");
    memcpy(start, code, (size_t)size);
    if (os_make_executable(start, (size_t)size)) return PyLong_FromVoidPtr(start);
    os_unmap(start, (size_t)size);
    return PyErr_Format(PyExc_PermissionError,
                        "gemmsmith cannot load its kernels: this process may not make memory executable "
                        "(see SELinux's execmem, systemd's MemoryDenyWriteExecute or PR_SET_MDWE)");
}

bool has_address_space(size_t size) {
    char *room = os_map(size);
    if (room) os_unmap(room, size);
    return room != NULL;
}

/* LLVM aborts when an allocation fails, and an import then raises all sorts of errors. So they ask first. */
PyObject *require_address_space(PyObject *Py_UNUSED(module), PyObject *megabytes) {
    size_t size = PyLong_AsSize_t(megabytes) << 20;
    if (PyErr_Occurred()) return NULL;
    if (has_address_space(size)) Py_RETURN_NONE;
    return PyErr_Format(PyExc_MemoryError, "gemmsmith needs %S MiB of address space here", megabytes);
}
