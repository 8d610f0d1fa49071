/* Runs a grid on one CPU thread: block after block, with a fibre for each of a block's threads.
 * A fibre runs as far as it can before the next starts, so a missing barrier shows. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MAX_THREADS = 256, STACK_BYTES = 1 << 16 };
enum { DIVERGED = 1, MISALIGNED };
typedef void Entry(void **parameters);

struct { unsigned x; } threadIdx, blockIdx;
static jmp_buf scheduler, fibres[MAX_THREADS];
static Entry *entry;
static void **parameters;
static int finished, are_started, is_misaligned;

void __syncthreads(void) {
    if (!_setjmp(fibres[threadIdx.x])) _longjmp(scheduler, 1);
}

/* Called by code built with -fsanitize=alignment. The fibre is not resumed. */
void __ubsan_handle_type_mismatch_v1(void) {
    is_misaligned = 1;
    _longjmp(scheduler, 1);
}

static void fibre(void) {
    for (;; finished++) {
        __syncthreads();
        entry(parameters);
    }
}

static void start(unsigned thread) {
    static char stacks[MAX_THREADS][STACK_BYTES];
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, fibre, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
}

/* Returns DIVERGED if some threads of a block ended while others waited at a barrier. */
int run_grid(Entry *kernel, void (*poison)(void), void **given, unsigned blocks, unsigned threads, unsigned stride, unsigned backwards) {
    entry = kernel, parameters = given;
    for (unsigned thread = 0; !are_started && thread < MAX_THREADS; thread++) start(thread);
    are_started = 1, is_misaligned = 0;
    for (unsigned block = 0; block < blocks; block += stride) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        poison();
        for (finished = 0; !finished;)
            for (unsigned i = 0; i < threads; i++) {
                resume(backwards ^ (block & 1) ? threads - 1 - i : i);
                if (is_misaligned) return are_started = 0, MISALIGNED;
            }
        if (finished != (int)threads) return are_started = 0, DIVERGED;
    }
    return 0;
}
