/* Callers' scratch memory, kept between calls because fresh pages cost more than packing into them.
 * The GIL guards the spares. */
#include "program.h"

#define MAX_SPARES 4

static Scratch spares[MAX_SPARES];
static int spare_count;

int take_scratch(Scratch *scratch, size_t size) {
    if (spare_count > 0) {
        *scratch = spares[--spare_count];
        if (scratch->size >= size) return 0;
        os_unmap(scratch->start, scratch->size);
    }
    size = whole_huge_pages(size); /* physically contiguous blocks spread evenly over the cache's sets */
    *scratch = (Scratch){os_map(size), size};
    if (scratch->start) return 0;
    PyErr_Format(PyExc_MemoryError, "unable to allocate %zu MiB of scratch memory", size >> 20);
    return -1;
}

void return_scratch(Scratch scratch) {
    if (spare_count < MAX_SPARES)
        spares[spare_count++] = scratch;
    else
        os_unmap(scratch.start, scratch.size);
}
