/* Any product of two arrays is a nest of loops. When its summed loops merge into one, it is also a
 * stack of matrix products on the same memory. */
#include "shapes.h"

static const Loop UNIT = {1, {0}};

void add_loop(Loops *loops, npy_intp size, npy_intp a_step, npy_intp b_step) {
    if (loops->count < MAX_LOOPS) loops->at[loops->count] = (Loop){size, {[A] = a_step, [B] = b_step}};
    loops->count++;
}

/* False if the two axes differ in length. */
bool add_summed_axes(LoopNest *nest, const Operand *a, int a_axis, const Operand *b, int b_axis) {
    add_loop(&nest->summed, a->shape[a_axis], a->strides[a_axis], b->strides[b_axis]);
    return a->shape[a_axis] == b->shape[b_axis];
}

/* So many leading axes of each. False if they do not broadcast. */
bool add_broadcast_axes(Loops *loops, const Operand *a, int a_axes, const Operand *b, int b_axes) {
    for (int back = Py_MAX(a_axes, b_axes); back > 0; back--) {
        int i = a_axes - back, j = b_axes - back;
        npy_intp in_a = i < 0 ? 1 : a->shape[i], in_b = j < 0 ? 1 : b->shape[j];
        if (in_a != in_b && in_a != 1 && in_b != 1) return false;
        add_loop(loops, in_a == 1 ? in_b : in_a, in_a == 1 ? 0 : a->strides[i], in_b == 1 ? 0 : b->strides[j]);
    }
    return true;
}

/* Stacks of matrices (a core of 2 axes) or of vectors (1). False if their shapes do not fit. */
bool read_matmul(LoopNest *nest, const Operand *a, int a_core, const Operand *b, int b_core) {
    int a_axes = a->ndim - a_core, b_axes = b->ndim - b_core;
    nest->kept.count = nest->summed.count = 0;
    if (Py_MIN(a_core, b_core) < 1 || Py_MIN(a_axes, b_axes) < 0) return false;
    if (!add_broadcast_axes(&nest->kept, a, a_axes, b, b_axes)) return false;
    if (a_core == 2) add_loop(&nest->kept, a->shape[a_axes], a->strides[a_axes], 0);
    if (b_core == 2) add_loop(&nest->kept, b->shape[b_axes + 1], 0, b->strides[b_axes + 1]);
    return add_summed_axes(nest, a, a->ndim - 1, b, b_axes);
}

/* 0 for loops that are of no use: empty, too many, or so long that strides could overflow. */
double iterations_of(const Loops *loops) {
    double iterations = loops->count <= MAX_LOOPS;
    for (int i = 0; iterations && i < loops->count; i++) iterations *= (double)loops->at[i].size;
    return iterations < 0x1p56 ? iterations : 0;
}

void lay_out_row_major(Loops *kept, npy_intp itemsize) {
    for (int i = kept->count; i-- > 0; itemsize *= kept->at[i].size) kept->at[i].steps[OUT] = itemsize;
}

static bool continues(const Loop *outer, const Loop *inner) {
    for (int x = 0; x < SLOTS; x++)
        if (outer->steps[x] != inner->size * inner->steps[x]) return false;
    return true;
}

/* As few loops as the strides allow, slowest first in one operand. */
static void merge(Loops *merged, const Loops *loops, int operand) {
    int count = 0;
    for (int given = 0; given < loops->count; given++) {
        Loop loop = loops->at[given];
        if (loop.size == 1) continue;
        int i = count++;
        for (; i > 0 && llabs(merged->at[i - 1].steps[operand]) < llabs(loop.steps[operand]); i--)
            merged->at[i] = merged->at[i - 1];
        merged->at[i] = loop;
    }
    merged->count = 0;
    for (int i = 0; i < count; i++) {
        Loop loop = merged->at[i];
        if (merged->count && continues(&merged->at[merged->count - 1], &loop))
            loop.size *= merged->at[--merged->count].size;
        merged->at[merged->count++] = loop;
    }
}

void merge_loops(Loops *loops, int operand) { merge(loops, loops, operand); }

/* Removes the fastest loop along which that operand stays put. */
static Loop take_loop(Loops *loops, int still_operand) {
    for (int i = loops->count; i-- > 0;) {
        Loop loop = loops->at[i];
        if (loop.steps[still_operand]) continue;
        memmove(loops->at + i, loops->at + i + 1, (size_t)(--loops->count - i) * sizeof loop);
        return loop;
    }
    return UNIT;
}

/* False if the summed loops do not merge. */
bool stack_up(MatrixStack *stack, const LoopNest *nest) {
    merge(&stack->batch, &nest->summed, A);
    if (stack->batch.count > 1) return false;
    stack->k = stack->batch.count ? stack->batch.at[0] : UNIT;
    merge(&stack->batch, &nest->kept, OUT);
    stack->n = take_loop(&stack->batch, A);
    stack->m = take_loop(&stack->batch, B);
    return true;
}

/* Gives the call's operands the stack's shapes and strides. */
void view_as_matmul(Call *call, Views *views, const MatrixStack *stack) {
    int axes = stack->batch.count;
    for (int x = 0; x < SLOTS; x++) {
        Operand *operand = &call->operands[x];
        const Loop *core[] = {x == B ? &stack->k : &stack->m, x == A ? &stack->k : &stack->n};
        for (int axis = 0; operand->dtype && axis < axes + 2; axis++) {
            const Loop *loop = axis < axes ? &stack->batch.at[axis] : core[axis - axes];
            views->shapes[x][axis] = loop->size, views->strides[x][axis] = loop->steps[x];
        }
        operand->shape = views->shapes[x], operand->strides = views->strides[x], operand->ndim = axes + 2;
    }
}
