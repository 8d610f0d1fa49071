/* Hands out a job's tasks in order. */
#include "pool.h"

void start_run(Run *run, const Job *job) {
    int looping_steps = job->step_count - job->closing_steps;
    int64_t per_round = 0, closing = 0;
    for (int i = 0; i < job->step_count; i++) *(i < looping_steps ? &per_round : &closing) += job->steps[i].count;
    run->job = job;
    run->per_round = per_round;
    run->looped = per_round * job->rounds;
    run->total = run->looped + closing;
    atomic_init(&run->next, 0);
    atomic_init(&run->done, 0);
    atomic_init(&run->cancelled, false);
    atomic_init(&run->helpers_flags, 0);
}

bool run_next_task(Run *run, char *scratch) {
    const Job *job = run->job;
    int64_t ticket = atomic_fetch_add_explicit(&run->next, 1, memory_order_relaxed);
    if (ticket >= run->total) return false;

    const Step *step = job->steps;
    int64_t round = 0, index = ticket;
    if (ticket >= run->looped) {
        step += job->step_count - job->closing_steps;
        index -= run->looped;
    } else if (ticket >= run->per_round) {
        round = ticket / run->per_round;
        index %= run->per_round;
    }
    for (; index >= step->count; step++) index -= step->count;

    for (unsigned spins = 0;; relax(&spins)) {
        if (atomic_load_explicit(&run->cancelled, memory_order_relaxed)) return false;
        if (atomic_load_explicit(&run->done, memory_order_acquire) >= ticket - index) break;
    }
    step->task(job->frame, step->params, scratch, round, index);
    atomic_fetch_add_explicit(&run->done, 1, memory_order_release);
    return true;
}

bool has_tasks_left(Run *run) { return atomic_load(&run->next) < run->total && !atomic_load(&run->cancelled); }
