/* Copies an operand whose axes do not merge into those of a matrix. That costs no planning, so a
 * brief contraction is cheap the first time, and is the same product every time. */
#include "hooks.h"

enum { SHARED_AXES, OWN_AXES, SUMMED_AXES, GROUPS };

static int other_than(int operand) { return A + B - operand; }

static bool is_own(const Loop *loop, int operand) { return loop->steps[operand] && !loop->steps[other_than(operand)]; }

static bool is_one_run(const Loop *outer, const Loop *inner, int operand) {
    return outer->steps[operand] == inner->size * inner->steps[operand];
}

static bool merges_in(const Loops *loops, int operand) {
    for (int i = 1; i < loops->count; i++)
        if (!is_one_run(&loops->at[i - 1], &loops->at[i], operand)) return false;
    return true;
}

static double own_lines(const Loops *kept, int operand) {
    double lines = 1;
    for (int i = 0; i < kept->count; i++) lines *= is_own(&kept->at[i], operand) ? (double)kept->at[i].size : 1;
    return lines;
}

/* Whether its matrices have so few lines that the other operand is read too often. A copy would
 * join them, and costs less for each line that the other has. */
static bool is_scattered(const Loops *kept, int operand) {
    int last = kept->count - 1;
    while (last >= 0 && !is_own(&kept->at[last], operand)) last--;
    if (last < 1 || !is_own(&kept->at[last - 1], operand)) return false;
    double others = own_lines(kept, other_than(operand));
    return is_one_run(&kept->at[last - 1], &kept->at[last], OUT) && others > 1 &&
           (double)kept->at[last].size < Py_MAX(others, (double)policy.min_lines);
}

/* Gives the operand the strides of a dense copy. The group that holds its fastest axis stays
 * fastest. False if the copy would have to repeat elements. */
static bool lay_out_copy(Copy *copy, LoopNest *nest, int operand, npy_intp itemsize) {
    Loop *groups[GROUPS][MAX_LOOPS];
    int counts[GROUPS] = {0}, fastest = SUMMED_AXES;
    npy_intp shortest = NPY_MAX_INTP;
    for (int i = 0; i < nest->kept.count + nest->summed.count; i++) {
        bool is_kept = i < nest->kept.count;
        Loop *loop = is_kept ? &nest->kept.at[i] : &nest->summed.at[i - nest->kept.count];
        npy_intp step = llabs(loop->steps[operand]);
        if (!step && !is_kept) return false;
        if (!step) continue;
        int group = !is_kept ? SUMMED_AXES : is_own(loop, operand) ? OWN_AXES : SHARED_AXES;
        groups[group][counts[group]++] = loop;
        if (step < shortest) shortest = step, fastest = group;
    }
    int ndim = copy->ndim = counts[SHARED_AXES] + counts[OWN_AXES] + counts[SUMMED_AXES];
    if (ndim > MAX_LOOPS) return false;
    copy->elements = 1;
    for (int turn = GROUPS; turn >= 0; turn--) {
        if (turn == fastest) continue;
        int group = turn == GROUPS ? fastest : turn;
        for (int i = counts[group]; i-- > 0;) {
            Loop *loop = groups[group][i];
            copy->shape[--ndim] = loop->size, copy->strides[ndim] = loop->steps[operand];
            loop->steps[operand] = copy->elements * itemsize;
            copy->elements *= loop->size;
        }
    }
    return true;
}

/* A view whose windows overlap is far larger as a copy than as it lies. */
static double bytes_of_copy(const LoopNest *nest, int operand, const Operand *source) {
    double bytes = iterations_of(&nest->summed) * (double)PyDataType_ELSIZE(source->dtype);
    for (int i = 0; i < nest->kept.count; i++)
        bytes *= nest->kept.at[i].steps[operand] ? (double)nest->kept.at[i].size : 1;
    return bytes;
}

/* Rewrites the nest to read the copies. False if they would take about as long as the sums, or if one
 * that cannot be done without is too large. */
bool plan_copies(Copy *copies, LoopNest *nest, const Operand *operands, double max_bytes) {
    double volume = iterations_of(&nest->kept) * iterations_of(&nest->summed);
    merge_loops(&nest->kept, OUT);
    bool needs_copy[2];
    for (int x = A; x <= B; x++)
        needs_copy[x] = is_scattered(&nest->kept, x) && bytes_of_copy(nest, x, &operands[x]) <= max_bytes;
    /* The sum follows the order of the larger operand, unless that one is copied in any case. */
    int larger = own_lines(&nest->kept, A) >= own_lines(&nest->kept, B) ? A : B;
    merge_loops(&nest->summed, larger);
    if (needs_copy[larger] || !merges_in(&nest->summed, larger)) merge_loops(&nest->summed, other_than(larger));

    for (int x = A; x <= B; x++) {
        copies[x].elements = 0;
        if (!needs_copy[x] && merges_in(&nest->summed, x)) continue;
        if (bytes_of_copy(nest, x, &operands[x]) > max_bytes) return false;
        if (!lay_out_copy(&copies[x], nest, x, PyDataType_ELSIZE(operands[x].dtype))) return false;
        if (2 * (double)copies[x].elements > volume) return false;
    }
    return true;
}

static int copy_by_numpy(PyObject *target, const Operand *source) {
    PyObject *view = array_over(source);
    int status = view ? PyArray_CopyInto((PyArrayObject *)target, (PyArrayObject *)view) : -1;
    Py_XDECREF(view);
    return status;
}

/* Returns the copy, and points the operand at it. Like a sum, it is NumPy's until it has earned a plan. */
PyObject *run_copy(const Copy *copy, Operand *operand) {
    PyObject *target = PyArray_SimpleNewFromDescr(copy->ndim, copy->shape, (PyArray_Descr *)Py_NewRef(operand->dtype));
    if (!target) return NULL;
    Operand source = {operand->dtype, operand->data, copy->shape, copy->strides, copy->ndim, 0};
    Operand operands[SLOTS] = {source, [OUT] = operand_of(target)};
    Call call = numpys_call(GEAM, operands);
    operand->data = operands[OUT].data;
    Program *program = copy->elements < policy.min_sum ? NULL : find_program(&call, NULL);
    int status = program && !program->fallback ? run_program(program, &call, operand->data)
                 : PyErr_Occurred()            ? -1
                                               : copy_by_numpy(target, &source);
    Py_XDECREF(program);
    if (status < 0) Py_CLEAR(target);
    return target;
}
