/* Which bucket a call is in. A coarse one holds tiny calls of all sizes, with the same dtypes and kinds
 * of stride. A fine one holds products whose sizes and strides round up to the same upper bound.
 * See _cpu/planning/buckets.py. */
#include "shapes.h"

/* 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, and then powers of two. A few rows more or less can change
 * the best algorithm; many cannot. */
npy_intp upper_size(npy_intp size) {
    npy_intp upper = 1;
    while (upper < size) upper *= 2;
    return upper >= 4 && upper <= 32 && size <= upper / 4 * 3 ? upper / 4 * 3 : upper;
}

/* Keeps what the planner asks of a stride: whether it is dense, its rough length, and whether rows
 * that far apart fall into the same cache sets. */
static npy_intp upper_step(npy_intp step, npy_intp itemsize) {
    npy_intp length = llabs(step);
    if (length <= itemsize) return step;
    npy_intp upper = upper_size((length + itemsize - 1) / itemsize) * itemsize;
    if (upper != length && upper >= 4 * LINE_BYTES)
        upper += length % CONFLICTING_STRIDE ? LINE_BYTES : length % (2 * CONFLICTING_STRIDE);
    return step < 0 ? -upper : upper;
}

static Loop upper_loop(Loop loop, const npy_intp *itemsizes) {
    loop.size = upper_size(loop.size);
    for (int x = 0; x < SLOTS; x++) loop.steps[x] = upper_step(loop.steps[x], itemsizes[x]);
    return loop;
}

/* One axis for the whole stack. Its items lie far apart, so the planner cannot fold them into rows. */
static Loop upper_batch(const Loops *batch, const npy_intp *itemsizes) {
    Loop loop = batch->at[batch->count - 1];
    loop.size = upper_size((npy_intp)iterations_of(batch));
    for (int x = 0; x < SLOTS; x++)
        if (loop.steps[x] && loop.steps[x] != itemsizes[x]) loop.steps[x] = NPY_MAX_INTP >> 24;
    return loop;
}

static bool is_symmetric(const MatrixStack *stack) {
    bool holds = stack->m.size == stack->n.size && stack->m.steps[A] == stack->n.steps[B] &&
                 stack->k.steps[A] == stack->k.steps[B];
    for (int i = 0; i < stack->batch.count; i++) holds &= stack->batch.at[i].steps[A] == stack->batch.at[i].steps[B];
    return holds;
}

double volume_of_stack(const MatrixStack *stack) {
    return iterations_of(&stack->batch) * (double)stack->m.size * (double)stack->n.size * (double)stack->k.size;
}

/* False unless the operand broadcasts to the kept loops. `out` must match them. */
static bool add_steps(Loops *kept, const Operand *operand, int slot) {
    if (slot == OUT ? operand->ndim != kept->count : operand->ndim > kept->count) return false;
    for (int back = 1; back <= operand->ndim; back++) {
        Loop *loop = &kept->at[kept->count - back];
        npy_intp size = operand->shape[operand->ndim - back];
        if (size != loop->size && (size != 1 || slot == OUT)) return false;
        loop->steps[slot] = step_along(operand, back);
    }
    return true;
}

/* False for a call that is wrong or empty. */
static bool read_nest(LoopNest *nest, const Operand *operands, npy_intp itemsize) {
    const Operand *a = &operands[A], *b = &operands[B];
    if (!read_matmul(nest, a, Py_MIN(a->ndim, 2), b, Py_MIN(b->ndim, 2))) return false;
    if (!iterations_of(&nest->kept) || !iterations_of(&nest->summed)) return false;
    lay_out_row_major(&nest->kept, itemsize);
    for (int slot = C; slot < SLOTS; slot++)
        if (operands[slot].dtype && !add_steps(&nest->kept, &operands[slot], slot)) return false;
    return true;
}

static bool may_overlap_itself(const MatrixStack *stack, npy_intp itemsize) {
    Loops loops = stack->batch;
    const Loop *core[] = {&stack->m, &stack->n};
    for (int i = 0; i < 2; i++)
        if (core[i]->size > 1) loops.at[loops.count++] = *core[i];
    /* Each loop must step over all that the faster ones cover. */
    for (int i = 0; i < loops.count; i++) {
        npy_intp step = llabs(loops.at[i].steps[OUT]), reach = itemsize;
        for (int j = 0; j < loops.count; j++) {
            npy_intp other = llabs(loops.at[j].steps[OUT]);
            if (j != i && other <= step) reach += other * (loops.at[j].size - 1);
        }
        if (step < reach) return true;
    }
    return false;
}

/* What a new result's strides follow. Borrowed; NULL unless NumPy's promotion of numbers settles it. */
static PyArray_Descr *result_type(const Call *call) {
    PyArray_Descr *dtypes[OUT] = {call->dtype};
    int count = call->dtype != NULL;
    for (int x = 0; !call->dtype && x < OUT; x++)
        if (call->operands[x].dtype) dtypes[count++] = call->operands[x].dtype;
    for (int i = 0; i < count; i++)
        if (!PyDataType_ISNUMBER(dtypes[i]) && !PyDataType_ISUSERDEF(dtypes[i])) return NULL;
    PyArray_Descr *promoted = PyArray_ResultType(0, NULL, count, dtypes);
    if (!promoted) return PyErr_Clear(), NULL; /* bfloat16 and float16, say */
    PyArray_Descr *native = PyArray_DescrFromType(promoted->type_num);
    Py_DECREF(promoted);
    Py_DECREF(native); /* NumPy keeps it */
    return native;
}

static bool read_upper_bound(Bucket *bucket, const Call *call) {
    /* Even a call with `out` needs it, or it would add in another order than the same call without. */
    PyArray_Descr *result = result_type(call), *out = call->operands[OUT].dtype;
    if (!result) return false;
    Call *upper = &bucket->upper;
    *upper = *call;
    upper->operands = memcpy(bucket->operands, call->operands, sizeof bucket->operands);
    upper->operands[OUT] = (Operand){.dtype = out ? out : result};
    npy_intp sizes[SLOTS];
    for (int x = 0; x < SLOTS; x++) {
        sizes[x] = upper->operands[x].dtype ? PyDataType_ELSIZE(upper->operands[x].dtype) : 1;
        if (sizes[x] < 1 || sizes[x] > 32) return false; /* no number */
    }
    MatrixStack *stack = &bucket->stack, *bound = &bucket->upper_stack;
    if (!read_nest(&bucket->nest, call->operands, sizes[OUT]) || !stack_up(stack, &bucket->nest)) return false;
    if (may_overlap_itself(stack, sizes[OUT])) return false;

    bound->m = upper_loop(stack->m, sizes), bound->n = upper_loop(stack->n, sizes);
    bound->k = upper_loop(stack->k, sizes);
    bound->batch.count = stack->batch.count > 0;
    if (bound->batch.count) bound->batch.at[0] = upper_batch(&stack->batch, sizes);
    view_as_matmul(upper, &bucket->views, bound);
    /* Strides that differ may round up alike. */
    upper->a_is_b &= is_symmetric(stack);
    for (const Loop *loop = bucket->nest.kept.at; loop < bucket->nest.kept.at + bucket->nest.kept.count; loop++)
        if (loop->steps[C] != loop->steps[OUT]) upper->overwritten &= ~(1 << C);
    return true;
}

/* A short product is better off with the one kernel call of a coarse bucket. */
static bool suits_fine_bucket(const Call *call, SizeClass size_class, const Geometry *geometry) {
    if (call->function > GEMM || size_class == SMALL_DOTS || call->operands[B].flags & PACKED) return false;
    if (size_class == LARGE || call->is_bulky) return true; /* NumPy's BLAS may get a whole bucket of those */
    /* That kernel cannot run its vectors across a stack. */
    bool is_stack_last = geometry->steps[A].batch == PyDataType_ELSIZE(call->operands[A].dtype) ||
                         geometry->steps[B].batch == PyDataType_ELSIZE(call->operands[B].dtype);
    return volume_of(geometry) > (is_stack_last ? TINY_ACROSS_STACK_VOLUME : TINY_VOLUME);
}

/* On the heap, since a thread's stack may be small. */
Bucket *new_bucket(const Call *call) {
    Bucket *bucket = PyMem_Malloc(sizeof *bucket);
    if (!bucket) return (Bucket *)PyErr_NoMemory();
    bucket->size_class = call->gpu_library ? LARGE : size_class_of(&bucket->geometry, call);
    bool is_fine = !call->gpu_library && suits_fine_bucket(call, bucket->size_class, &bucket->geometry) &&
                   read_upper_bound(bucket, call);
    bucket->grain = is_fine ? FINE : bucket->size_class == LARGE ? NO_BUCKET : COARSE;
    return bucket;
}
