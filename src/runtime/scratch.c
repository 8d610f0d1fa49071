/* Scratch memory, kept between calls because fresh pages cost more than packing into them.
 * The GIL guards the spares. */
#include "runtime.h"

#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)
#define MAX_SPARES 4

static Scratch spares[MAX_SPARES];
static int spare_count;

static void unmap(Scratch scratch) { munmap(scratch.base, scratch.size + HUGE_PAGE); }

int take_scratch(Scratch *scratch, size_t size) {
    if (spare_count > 0) {
        *scratch = spares[--spare_count];
        if (scratch->size >= size) return 0;
        unmap(*scratch);
    }
    size = (size + HUGE_PAGE - 1) & -HUGE_PAGE;
    char *base = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (base == MAP_FAILED) {
        PyErr_Format(PyExc_MemoryError, "unable to allocate %zu MiB of scratch memory", size >> 20);
        return -1;
    }
    *scratch = (Scratch){base, base + (-(uintptr_t)base & (HUGE_PAGE - 1)), size};
#ifdef MADV_HUGEPAGE
    /* Physically contiguous blocks spread evenly over the cache's sets. */
    madvise(scratch->start, size, MADV_HUGEPAGE);
#endif
    return 0;
}

void return_scratch(Scratch scratch) {
    if (spare_count < MAX_SPARES)
        spares[spare_count++] = scratch;
    else
        unmap(scratch);
}
