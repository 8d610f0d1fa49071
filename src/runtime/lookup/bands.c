/* Makes a new shape cheap. Python plans a template for the largest product in a band of sizes, and
 * every other member gets a copy with its own sizes filled in. See _cpu/planning/bands.py. */
#include "lookup.h"

Policy policy;

/* ---- A call's band, which stands for itself as a call of the largest sizes ---- */

typedef struct {
    LoopNest nest;
    MatrixStack stack, top;
    Call call; /* of the top */
    Views views;
    Key key;
} Band;

/* 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, and then powers of two. A few lines more or less can change
 * the best algorithm; many cannot. */
static npy_intp top_of(npy_intp size) {
    npy_intp top = 1;
    while (top < size) top *= 2;
    return top >= 4 && top <= 32 && size <= top / 4 * 3 ? top / 4 * 3 : top;
}

/* Keeps what the planner asks of a stride: whether it is dense, its rough length, and whether rows
 * that far apart share cache sets. */
static npy_intp top_step(npy_intp step, npy_intp itemsize) {
    npy_intp length = llabs(step), crowded = policy.conflicting_stride;
    if (length <= itemsize) return step;
    npy_intp top = top_of((length + itemsize - 1) / itemsize) * itemsize;
    if (top != length && top >= 4 * policy.line_bytes)
        top += length % crowded ? policy.line_bytes : length % (2 * crowded);
    return step < 0 ? -top : top;
}

static Loop top_loop(Loop loop, const npy_intp *itemsizes) {
    loop.size = top_of(loop.size);
    for (int x = 0; x < NEST_OPERANDS; x++) loop.steps[x] = top_step(loop.steps[x], itemsizes[x]);
    return loop;
}

/* One axis for the whole stack. Its items lie far apart, so the planner cannot fold them into rows. */
static Loop top_batch(const Loops *batch, const npy_intp *itemsizes) {
    Loop loop = batch->at[batch->count - 1];
    loop.size = top_of((npy_intp)iterations_of(batch));
    for (int x = 0; x < NEST_OPERANDS; x++)
        if (loop.steps[x] && loop.steps[x] != itemsizes[x]) loop.steps[x] = NPY_MAX_INTP >> 24;
    return loop;
}

static bool is_symmetric(const MatrixStack *stack) {
    bool holds = stack->m.size == stack->n.size && stack->m.steps[IN_A] == stack->n.steps[IN_B] &&
                 stack->k.steps[IN_A] == stack->k.steps[IN_B];
    for (int i = 0; i < stack->batch.count; i++)
        holds &= stack->batch.at[i].steps[IN_A] == stack->batch.at[i].steps[IN_B];
    return holds;
}

static double volume_of_stack(const MatrixStack *stack) {
    return iterations_of(&stack->batch) * (double)stack->m.size * (double)stack->n.size * (double)stack->k.size;
}

/* False for a call that is wrong or empty, or whose `out` is not simply one element for each result. */
static bool read_nest(LoopNest *nest, const Call *call, npy_intp itemsize) {
    const Operand *a = &call->operands[A], *b = &call->operands[B], *out = &call->operands[OUT];
    if (!read_matmul(nest, a, Py_MIN(a->ndim, 2), b, Py_MIN(b->ndim, 2))) return false;
    if (!iterations_of(&nest->kept) || !iterations_of(&nest->summed)) return false;
    lay_out_row_major(&nest->kept, itemsize);
    if (!out->dtype) return true;
    if (out->ndim != nest->kept.count) return false;
    for (int axis = 0; axis < out->ndim; axis++) {
        if (out->shape[axis] != nest->kept.at[axis].size) return false;
        nest->kept.at[axis].steps[IN_OUT] = out->strides[axis];
    }
    return true;
}

static bool may_overlap_itself(const MatrixStack *stack, npy_intp itemsize) {
    Loops loops = stack->batch;
    const Loop *core[] = {&stack->m, &stack->n};
    for (int i = 0; i < 2; i++)
        if (core[i]->size > 1) loops.at[loops.count++] = *core[i];
    /* Each loop must step over all that the faster ones cover. */
    for (int i = 0; i < loops.count; i++) {
        npy_intp step = llabs(loops.at[i].steps[IN_OUT]), reach = itemsize;
        for (int j = 0; j < loops.count; j++) {
            npy_intp other = llabs(loops.at[j].steps[IN_OUT]);
            if (j != i && other <= step) reach += other * (loops.at[j].size - 1);
        }
        if (step < reach) return true;
    }
    return false;
}

static bool read_band(Band *band, const Call *call, SizeClass size_class) {
    const Operand *a = &call->operands[A], *b = &call->operands[B];
    PyArray_Descr *dtype = call->operands[OUT].dtype ? call->operands[OUT].dtype : common_type(a, b);
    npy_intp sizes[] = {PyDataType_ELSIZE(a->dtype), PyDataType_ELSIZE(b->dtype), PyDataType_ELSIZE(dtype)};
    MatrixStack *stack = &band->stack, *top = &band->top;
    if (!read_nest(&band->nest, call, sizes[IN_OUT]) || !stack_up(stack, &band->nest)) return false;
    if (may_overlap_itself(stack, sizes[IN_OUT])) return false;

    top->m = top_loop(stack->m, sizes), top->n = top_loop(stack->n, sizes), top->k = top_loop(stack->k, sizes);
    top->batch.count = stack->batch.count > 0;
    if (top->batch.count) top->batch.at[0] = top_batch(&stack->batch, sizes);
    band->call = *call;
    band->call.operands[OUT].dtype = dtype;
    if (!is_symmetric(stack)) band->call.aliases &= ~A_IS_B;
    view_as_matmul(&band->call, &band->views, top);
    exact_key(&band->key, &band->call);
    band->key.words[band->key.length++] = ~(uint64_t)size_class; /* unlike the end of any class's key */
    return true;
}

/* A short product is better off with the one program of its small class. */
static bool suits_band(const Call *call, SizeClass size_class, const Geometry *geometry) {
    if (call->function != MATMUL || size_class == SMALL_DOTS) return false;
    if (size_class == LARGE || call->aliases & BULKY) return true;
    /* That program cannot run its vectors across a stack. */
    bool is_stack_last = geometry->steps[A].batch == PyDataType_ELSIZE(call->operands[A].dtype) ||
                         geometry->steps[B].batch == PyDataType_ELSIZE(call->operands[B].dtype);
    return volume_of(geometry) > (is_stack_last ? policy.min_loop_volume : policy.banded_volume);
}

/* ---- Filling in a template ---- */

static Geometry geometry_of(const MatrixStack *stack, const Program *template) {
    Loop item = stack->batch.count ? stack->batch.at[stack->batch.count - 1] : (Loop){1, {0, 0, 0}};
    const Loop *m = &stack->m, *n = &stack->n, *k = &stack->k;
    Geometry geometry = {item.size, m->size, n->size, k->size, {{0, 0, 0}}};
    geometry.steps[A] = (Steps){item.steps[IN_A], m->steps[IN_A], k->steps[IN_A]};
    geometry.steps[B] = (Steps){item.steps[IN_B], k->steps[IN_B], n->steps[IN_B]};
    geometry.steps[OUT] = (Steps){item.steps[IN_OUT], m->steps[IN_OUT], n->steps[IN_OUT]};
    return as_program_sees(template, &geometry);
}

static int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

/* Even pieces, none longer than the template's. Threads keep as many as the template has. */
static void divide(int64_t size, int64_t unit, bool is_shared, int64_t *count, int64_t *piece) {
    int64_t even = ceil_div(size, is_shared ? *count : ceil_div(size, *piece));
    *piece = Py_MIN(*piece, ceil_div(even, unit) * unit);
    *count = ceil_div(size, *piece);
}

/* Returns the number of tasks. The schedule's depth is already set. */
static int64_t fit_schedule(Schedule *schedule, Extent units, const Loops *batch, const Program *template) {
    const Geometry *geometry = &schedule->geometry;
    Extent *tasks = &schedule->tasks, *task = &schedule->task;
    int64_t items = (int64_t)iterations_of(batch);
    divide(items, units.items, template->threads > 1, &tasks->items, &task->items);
    divide(geometry->m, units.rows, template->threads > 1, &tasks->rows, &task->rows);
    divide(geometry->n, units.cols, template->threads > 1, &tasks->cols, &task->cols);
    schedule->outer_items = items / geometry->count;
    schedule->outer_run = Py_MAX(1, task->items / geometry->count);
    tasks->items = ceil_div(geometry->count, task->items);
    if (schedule->partials.storage == STORAGE_OUT) schedule->partials.steps = geometry->steps[OUT];

    schedule->axis_count = Py_MAX(batch->count - 1, 0);
    OuterAxis *axes = (OuterAxis *)(schedule + 1);
    for (int i = 0; i < schedule->axis_count; i++) {
        const Loop *loop = &batch->at[batch->count - 2 - i];
        int64_t steps[SLOTS] = {[A] = loop->steps[IN_A], [B] = loop->steps[IN_B], [OUT] = loop->steps[IN_OUT]};
        axes[i].size = loop->size;
        for (int role = 0; role < SLOTS; role++) axes[i].steps[role] = steps[template->sources[role]];
    }
    return tasks->items * tasks->rows * tasks->cols * tasks->depth *
           ceil_div(schedule->outer_items, schedule->outer_run);
}

/* Each step of a template is a Schedule, and then the units in which its tasks may be divided. */
static Program *fit_template(const Program *template, const Band *band) {
    const Loops *batch = &band->stack.batch, *kept = &band->nest.kept;
    Py_ssize_t step_words = (Py_ssize_t)((sizeof(Schedule) + batch->count * sizeof(OuterAxis)) / sizeof(int64_t));
    Program *program = copy_program(template, 2 * kept->count + template->step_count * step_words);
    if (!program) return NULL;
    program->ndim = kept->count, program->is_permuted = false;
    for (int axis = 0; axis < kept->count; axis++)
        program->words[axis] = kept->at[axis].size, program->words[kept->count + axis] = kept->at[axis].steps[IN_OUT];

    Geometry geometry = geometry_of(&band->stack, template);
    int64_t slices = 1;
    for (int i = 0; i < program->step_count; i++) {
        const Schedule *model = (const Schedule *)(template->words + template->steps[i].params);
        program->steps[i].params = 2 * kept->count + i * step_words;
        Schedule *schedule = (Schedule *)(program->words + program->steps[i].params);
        *schedule = *model;
        schedule->geometry = geometry;
        if (i == 0) {
            divide(geometry.k, model->call.depth, true, &schedule->tasks.depth, &schedule->task.depth);
            slices = schedule->tasks.depth;
        } else { /* a closing step adds up the slices, or mirrors the result */
            schedule->geometry.k = model->partials.storage == STORAGE_SHARED ? slices : 1;
        }
        program->steps[i].count = fit_schedule(schedule, *(const Extent *)(model + 1), batch, template);
    }
    double larger = (volume_of_stack(&band->top) + CALL_VOLUME) / (volume_of_stack(&band->stack) + CALL_VOLUME);
    program->calls_until_hot = (int64_t)((double)template->calls_until_hot * larger);
    return program;
}

/* ---- Finding a program ---- */

static PyObject *describe_top(const Band *band, SizeClass size_class) {
    return Py_BuildValue("Ni", describe_call(&band->call), size_class);
}

/* For the recorder: the call's band as the planner gets it, or None. */
PyObject *describe_band(const Call *call) {
    Geometry geometry;
    SizeClass size_class = size_class_of(&geometry, call);
    if (!suits_band(call, size_class, &geometry)) Py_RETURN_NONE;
    Band *band = PyMem_Malloc(sizeof *band);
    if (!band) return PyErr_NoMemory();
    PyObject *described = read_band(band, call, size_class) ? describe_top(band, size_class) : Py_NewRef(Py_None);
    PyMem_Free(band);
    return described;
}

/* `is_hot` is None for the band's template. */
static Program *ask_policy(const Call *call, PyObject *is_hot, const Band *band, SizeClass size_class) {
    return as_program(
        PyObject_CallFunction(policy.planner, "NON", describe_call(call), is_hot, describe_top(band, size_class)));
}

static Program *find_template(const Call *call, const Band *band, SizeClass size_class, Table *table) {
    Program *template = table_find(table, &band->key);
    if (template) return (Program *)Py_NewRef(template);
    template = ask_policy(call, Py_None, band, size_class);
    if (template && table_store(table, &band->key, template) < 0) Py_CLEAR(template);
    return template;
}

/* A program without steps or a fallback is Python's way to say that it has none to give. */
static Program *plan_in_band(const Call *call, const Band *band, SizeClass size_class, Table *table, bool is_new) {
    Program *template = find_template(call, band, size_class, table), *program = NULL;
    if (!template || template->fallback) return template;
    if (template->step_count && !is_new) program = ask_policy(call, Py_True, band, size_class);
    /* A shape that has begun on the template must not end with NumPy, whose bits differ. */
    if (program && !program->step_count) Py_CLEAR(program);
    if (template->step_count && !program && !PyErr_Occurred()) {
        program = fit_template(template, band);
        if (program && !is_new) program->calls_until_hot = 0;
    }
    Py_DECREF(template);
    return program;
}

/* A sum or a copy has the same bits whoever makes it, so NumPy runs it until it has earned a plan. */
static Program *waiting_program(const Call *call) {
    int64_t elements = 1;
    for (int slot = A; slot <= B && call->operands[slot].dtype; slot++)
        elements = Py_MAX(elements, PyArray_MultiplyList(call->operands[slot].shape, call->operands[slot].ndim));
    Program *program = elements < policy.planned_sum ? copy_program(policy.declined, 0) : NULL;
    if (program) program->is_borrowed = true, program->calls_until_hot = policy.planned_sum / elements;
    return program;
}

/* For one of NumPy's calls. NULL without an exception: it is planned as any other call is. */
Program *plan_cheaply(const Call *call, SizeClass size_class, const Geometry *geometry, Cache *cache, bool is_new) {
    if (call->function != MATMUL) return size_class == LARGE && is_new ? waiting_program(call) : NULL;
    if (!suits_band(call, size_class, geometry)) return NULL;
    Band *band = PyMem_Malloc(sizeof *band); /* too large for a small stack */
    if (!band) return (Program *)PyErr_NoMemory();
    Program *program = NULL;
    if (read_band(band, call, size_class)) program = plan_in_band(call, band, size_class, &cache->classes, is_new);
    PyMem_Free(band);
    return program;
}
