/* Copies a bucket's template for one of its members, with that member's sizes and strides filled in. */
#include "program.h"

/* A call's geometry with the operands in their roles, and transposed if the program's steps are. */
static Geometry as_program_sees(const Program *program, const Geometry *geometry) {
    bool flip = program->is_transposed;
    Geometry seen = *geometry;
    if (flip) seen.m = geometry->n, seen.n = geometry->m;
    for (int role = 0; role < SLOTS; role++) {
        Steps steps = geometry->steps[program->sources[role]];
        seen.steps[role] = flip ? (Steps){steps.batch, steps.col, steps.row} : steps;
    }
    return seen;
}

/* ---- A coarse bucket's template is one step, which reads a Geometry. ---- */

static Program *fill_coarse(const Program *model, const Geometry *geometry, const Call *call) {
    Program *program = copy_program(model, Py_SIZE(model));
    if (!program) return NULL;
    memcpy(program->words, model->words, Py_SIZE(model) * sizeof *model->words);

    int64_t m = geometry->m, n = geometry->n, itemsize = PyDataType_ELSIZE(program->dtype);
    Steps fresh = program->is_permuted ? (Steps){0, itemsize, m * itemsize} : (Steps){0, n * itemsize, itemsize};
    int64_t *words = program->words;
    if (program->ndim == 3) {
        fresh.batch = m * n * itemsize;
        words[0] = geometry->count, words[1] = m, words[2] = n; /* a stack is never permuted */
    } else if (program->ndim == 2) {
        words[0] = m, words[1] = n, words[2] = fresh.row, words[3] = fresh.col;
    } else if (program->ndim == 1) {
        words[0] = m * n;
    }

    Geometry with_out = *geometry;
    if (!call->operands[OUT].dtype) with_out.steps[OUT] = fresh;
    *(Geometry *)(words + program->steps[0].params) = as_program_sees(program, &with_out);

    /* A shape that comes back is worth planning; a tiny one only once it can repay a compile. */
    int64_t volume = volume_of(geometry);
    program->is_tiny = volume <= TINY_VOLUME;
    program->is_borrowed = !program->is_tiny;
    program->calls_until_hot = program->is_tiny ? COMPILE_VOLUME / (volume + CALL_VOLUME) : 1 + PLAN_VOLUME / volume;
    return program;
}

/* ---- Each step of a fine one is a Schedule, and then the units in which its tasks may be divided. ---- */

static Geometry geometry_of(const MatrixStack *stack, const Program *template) {
    Loop item = stack->batch.count ? stack->batch.at[stack->batch.count - 1] : (Loop){1, {0}};
    const Loop *m = &stack->m, *n = &stack->n, *k = &stack->k;
    Geometry geometry = {item.size, m->size, n->size, k->size, {{0, 0, 0}}};
    geometry.steps[A] = (Steps){item.steps[A], m->steps[A], k->steps[A]};
    geometry.steps[B] = (Steps){item.steps[B], k->steps[B], n->steps[B]};
    for (int x = C; x < SLOTS; x++) geometry.steps[x] = (Steps){item.steps[x], m->steps[x], n->steps[x]};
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
        axes[i].size = loop->size;
        for (int role = 0; role < SLOTS; role++) axes[i].steps[role] = loop->steps[template->sources[role]];
    }
    return tasks->items * tasks->rows * tasks->cols * tasks->depth *
           ceil_div(schedule->outer_items, schedule->outer_run);
}

static Program *fill_fine(const Program *template, const Bucket *bucket) {
    const Loops *batch = &bucket->stack.batch, *kept = &bucket->nest.kept;
    Py_ssize_t step_words = (Py_ssize_t)((sizeof(Schedule) + batch->count * sizeof(OuterAxis)) / sizeof(int64_t));
    Program *program = copy_program(template, 2 * kept->count + template->step_count * step_words);
    if (!program) return NULL;
    program->ndim = kept->count, program->is_permuted = false;
    for (int axis = 0; axis < kept->count; axis++)
        program->words[axis] = kept->at[axis].size, program->words[kept->count + axis] = kept->at[axis].steps[OUT];

    Geometry geometry = geometry_of(&bucket->stack, template);
    int64_t slices = 1;
    for (int i = 0; i < program->step_count; i++) {
        const Schedule *model = (const Schedule *)(template->words + template->steps[i].params);
        program->steps[i].params = 2 * kept->count + i * step_words;
        Schedule *schedule = (Schedule *)(program->words + program->steps[i].params);
        *schedule = *model;
        schedule->geometry = geometry;
        if (i < program->step_count - program->closing_steps) {
            divide(geometry.k, model->call.depth, true, &schedule->tasks.depth, &schedule->task.depth);
            slices = schedule->tasks.depth;
        } else { /* a closing step adds up the slices, or mirrors the result */
            schedule->geometry.k = model->partials.storage == STORAGE_SHARED ? slices : 1;
        }
        program->steps[i].count = fit_schedule(schedule, *(const Extent *)(model + 1), batch, template);
    }
    double larger =
        (volume_of_stack(&bucket->upper_stack) + CALL_VOLUME) / (volume_of_stack(&bucket->stack) + CALL_VOLUME);
    program->calls_until_hot = (int64_t)((double)template->calls_until_hot * larger);
    return program;
}

Program *fill_template(const Program *template, const Bucket *bucket, const Call *call) {
    if (template->fallback) return (Program *)Py_NewRef(template);
    return bucket->grain == FINE ? fill_fine(template, bucket) : fill_coarse(template, &bucket->geometry, call);
}
