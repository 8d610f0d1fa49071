/* A call's sizes and strides, as matrices or as loops. */
#ifndef GEMMSMITH_SHAPES_H
#define GEMMSMITH_SHAPES_H

#include "../call/call.h"

/* ---- geometry.c: the sizes and strides of a call on matrices, or on one stack of them. ---- */

bool read_geometry(Geometry *geometry, const Call *call);
int laid_out_like_out(const Geometry *geometry);

/* ---- size_class.c ---- */

int64_t volume_of(const Geometry *geometry);
SizeClass size_class_of(Geometry *geometry, const Call *call);

/* ---- loop_nest.c: a product as a nest of loops, and then as a stack of matrices. ---- */

enum { MAX_LOOPS = 24 };

typedef struct {
    npy_intp size, steps[SLOTS];
} Loop;

typedef struct {
    int count; /* may pass MAX_LOOPS, and the nest is then of no use */
    Loop at[MAX_LOOPS];
} Loops;

typedef struct {
    Loops kept, summed; /* the kept ones are the result's axes, in order */
} LoopNest;

typedef struct {
    Loops batch; /* slowest first */
    Loop m, n, k;
} MatrixStack;

/* The shapes and strides that a Call points into, when no array has them. */
typedef struct {
    npy_intp shapes[SLOTS][MAX_LOOPS + 2], strides[SLOTS][MAX_LOOPS + 2];
} Views;

void add_loop(Loops *loops, npy_intp size, npy_intp a_step, npy_intp b_step);
bool add_summed_axes(LoopNest *nest, const Operand *a, int a_axis, const Operand *b, int b_axis);
bool add_broadcast_axes(Loops *loops, const Operand *a, int a_axes, const Operand *b, int b_axes);
bool read_matmul(LoopNest *nest, const Operand *a, int a_core, const Operand *b, int b_core);
double iterations_of(const Loops *loops);
void lay_out_row_major(Loops *kept, npy_intp itemsize);
void merge_loops(Loops *loops, int operand);
bool stack_up(MatrixStack *stack, const LoopNest *nest);
void view_as_matmul(Call *call, Views *views, const MatrixStack *stack);

/* ---- bucket.c: calls that differ only in their sizes, and share one template. ---- */

typedef enum { NO_BUCKET, COARSE, FINE } Grain;

typedef struct {
    Grain grain;
    SizeClass size_class;
    Geometry geometry; /* unless the class is LARGE */
    /* The rest are of a fine bucket. */
    LoopNest nest;
    MatrixStack stack, upper_stack;
    Call upper; /* its upper bound, as a call */
    Operand operands[SLOTS];
    Views views;
} Bucket;

npy_intp upper_size(npy_intp size);
Bucket *new_bucket(const Call *call); /* for PyMem_Free */
double volume_of_stack(const MatrixStack *stack);

/* ---- descriptions.c ---- */

int alignment_of(const Operand *operand);
int first_alias_of(const Call *call, int index);
PyObject *describe_call(const Call *call, const Bucket *bucket);
PyObject *describe_with_bucket(const Call *call);

#endif
