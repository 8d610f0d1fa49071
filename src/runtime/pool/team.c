/* Runs our tasks on another library's threads. Nothing of that library's changes,
 * and no Python runs meanwhile, so a signal handler cannot call it, or fork, in mid-region. */
#include "pool.h"

/* Ctrl-C waits this long. Our own workers finish a longer job, which can afford the team's spinning. */
#define LONGEST_STINT_NANOSECONDS 500000000
#define ROLL_CALL_NANOSECONDS 50000000

typedef void (*Member)(void *argument);
typedef void (*GompParallel)(Member member, void *argument, unsigned threads, unsigned flags);
typedef int (*OpenBlasPthread)(int threads, Member member, void *arguments, int stride);

/* Only the main thread borrows, so there is one stint at a time. */
static struct {
    const Team *team;
    void (*work)(int seat);
    int seats;
    int64_t deadline;
    Run *run;
    int64_t *thread_ids;
    atomic_int arrived;
    atomic_bool has_been_used;
} stint;

static atomic_bool is_borrowing;
static atomic_int forks_waiting;

static void enter_from_openmp(void *nothing) {
    (void)nothing;
    stint.work(((int (*)(void))stint.team->detail)());
}

static char openblas_arguments[MAX_THREADS];
static void enter_from_openblas(void *argument) { stint.work((int)((char *)argument - openblas_arguments)); }

int team_size(const Team *team) {
    /* libgomp ends the threads that a region leaves out, so it always gets its whole team. */
    if (team->kind == OPENMP_TEAM) return team->size;
    int allowed = *(const int *)team->detail;
    return allowed < team->size ? allowed : team->size;
}

/* Calls `work` on each of the team's threads. The caller has seat 0. */
static void gather(const Team *team, int seats, int64_t nanoseconds, void (*work)(int seat)) {
    stint.team = team, stint.seats = seats, stint.work = work;
    stint.deadline = os_nanoseconds() + nanoseconds;
    atomic_store(&is_borrowing, true);
    if (atomic_load(&forks_waiting) == 0) {
        if (team->kind == OPENMP_TEAM)
            ((GompParallel)team->entry)(enter_from_openmp, NULL, (unsigned)team->size, 0);
        else
            ((OpenBlasPthread)team->entry)(seats, enter_from_openblas, openblas_arguments, 1);
    }
    atomic_store(&is_borrowing, false);
}

static bool may_stay(void) { return atomic_load(&forks_waiting) == 0 && os_nanoseconds() < stint.deadline; }

/* A helper leaves with its "inexact" flag clear. If that is set when it comes again, it has done
 * arithmetic for its own library in between. */
static void run_tasks(int seat) {
    Run *run = stint.run;
    char *scratch = run->job->scratch;
    if (seat == 0) {
        while (run_next_task(run, scratch) && may_stay()) {
        }
        hand_in_flags(run); /* a library may put back the flags that it found */
    } else if (seat < stint.seats && furnish_seat(seat, run->job, &scratch)) {
        if (fetestexcept(FE_INEXACT)) atomic_store(&stint.has_been_used, true);
        feclearexcept(FE_INEXACT);
        fenv_t own;
        fegetenv(&own);
        fesetenv(&run->rounding);
        while (run_next_task(run, scratch) && may_stay()) {
        }
        hand_in_flags(run);
        fesetenv(&own);
    }
}

void run_on_team(Run *run, Team *team, int seats) {
    feclearexcept(FE_INEXACT); /* some builds of OpenBLAS copy the caller's flags to their threads */
    stint.run = run;
    atomic_store(&stint.has_been_used, false);
    gather(team, seats, LONGEST_STINT_NANOSECONDS, run_tasks);
    team->last_borrowed = os_nanoseconds();
    if (atomic_load(&stint.has_been_used)) team->last_used = team->last_borrowed;
}

/* Each waits for the rest, or OpenBLAS would hand a quick thread two seats. */
static void answer_roll_call(int seat) {
    stint.thread_ids[seat] = os_thread_id();
    atomic_fetch_add(&stint.arrived, 1);
    for (unsigned spins = 0; atomic_load(&stint.arrived) < stint.seats && may_stay();) relax(&spins);
}

void call_roll(const Team *team, int64_t *thread_ids) {
    stint.thread_ids = thread_ids;
    atomic_store(&stint.arrived, 0);
    gather(team, team_size(team), ROLL_CALL_NANOSECONDS, answer_roll_call);
}

static void recall_team(void) {
    atomic_fetch_add(&forks_waiting, 1);
    for (unsigned spins = 0; atomic_load(&is_borrowing);) relax(&spins);
}

static void resume_in_parent(void) { atomic_fetch_sub(&forks_waiting, 1); }

static void resume_in_child(void) {
    atomic_store(&forks_waiting, 0);
    atomic_store(&is_borrowing, false);
}

/* OpenBLAS ends its threads before a fork, and hangs if one is at work. */
bool recall_teams_before_forks(void) { return os_on_fork(recall_team, resume_in_parent, resume_in_child); }
