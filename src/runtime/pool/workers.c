/* Our own threads. One store invites all that are awake. Sleepers are woken along a tree, so the
 * caller pays for a few of them however many there are. */
#include "pool.h"

#include <string.h>

/* Waking a sleeper takes 50 us or more, so workers stay up across the gaps in a loop of calls. */
#define SPIN_NANOSECONDS 200000
/* A wake costs the waker about a tenth of the time until the sleeper runs. Four reach 84 workers
 * in three generations. */
#define FAN_OUT 4
/* Scratch of a cache's size gets huge pages, which spread evenly over the cache's sets. */
#define MIN_HUGE_SCRATCH ((size_t)128 << 10)

typedef struct {
    OWN_LINE atomic_bool is_asleep;
    Semaphore *alarm;
    /* Mapped and first touched by the seat's thread, so it lies in that core's cache and memory. */
    char *scratch;
    size_t scratch_size;
} Seat;

/* One word, so that a worker reads it whole. It asks for the seats in [first, end). */
typedef union {
    struct {
        uint32_t number;
        uint16_t first, end;
    };
    uint64_t word;
} Invitation;

static Seat seats[MAX_THREADS];
static atomic_int started;
static struct {
    OWN_LINE _Atomic uint64_t invitation;
    Run *run;
    OWN_LINE atomic_int inside; /* workers that may be reading the run */
} door;

static Invitation read_invitation(void) { return (Invitation){.word = atomic_load(&door.invitation)}; }

static bool is_invited(int seat, Invitation invitation, Invitation answered) {
    return invitation.word != answered.word && invitation.first <= seat && seat < invitation.end;
}

/* The caller's rank is 0, and the invited workers' are 1, 2 and so on. */
static void wake_children(int rank, Invitation invitation) {
    int eldest = invitation.first + rank * FAN_OUT;
    for (int child = eldest; child < eldest + FAN_OUT && child < invitation.end; child++)
        if (atomic_load(&seats[child].is_asleep) && atomic_exchange(&seats[child].is_asleep, false))
            os_post(seats[child].alarm);
}

static Invitation wait_for_invitation(int seat, Invitation answered) {
    for (;;) {
        int64_t give_up = os_nanoseconds() + SPIN_NANOSECONDS;
        for (unsigned spins = 0; spins < SPINS_BEFORE_YIELD || os_nanoseconds() < give_up; relax(&spins)) {
            Invitation invitation = read_invitation();
            if (is_invited(seat, invitation, answered)) return invitation;
        }
        /* Whoever clears the flag either posts the alarm or, being this worker, needs none. */
        atomic_store(&seats[seat].is_asleep, true);
        if (!is_invited(seat, read_invitation(), answered) || !atomic_exchange(&seats[seat].is_asleep, false))
            os_wait(seats[seat].alarm);
    }
}

bool furnish_seat(int seat, const Job *job, char **scratch) {
    Seat *own = &seats[seat];
    size_t size = (size_t)job->scratch_per_thread;
    if (size > own->scratch_size) {
        if (own->scratch) os_unmap(own->scratch, own->scratch_size);
        size = size < MIN_HUGE_SCRATCH ? MIN_HUGE_SCRATCH : whole_huge_pages(size);
        own->scratch = os_map(size);
        own->scratch_size = own->scratch ? size : 0;
    }
    *scratch = own->scratch;
    return size <= own->scratch_size;
}

static void work(void *own) {
    int seat = (int)((Seat *)own - seats);
    for (Invitation invitation = {.word = 0};;) {
        invitation = wait_for_invitation(seat, invitation);
        wake_children(seat - invitation.first + 1, invitation);
        /* The caller withdraws and then counts; we are counted and then look. One sees the other. */
        atomic_fetch_add(&door.inside, 1);
        char *scratch;
        if (read_invitation().word == invitation.word && furnish_seat(seat, door.run->job, &scratch)) {
            Run *run = door.run;
            fesetenv(&run->rounding);
            while (run_next_task(run, scratch)) {
            }
            hand_in_flags(run);
        }
        atomic_fetch_sub(&door.inside, 1);
    }
}

int worker_count(void) { return atomic_load_explicit(&started, memory_order_relaxed); }

/* Failing to start a worker is no error: the others do its share. */
static void start_workers(int wanted) {
    while (worker_count() < wanted) {
        Seat *seat = &seats[worker_count() + 1];
        if (!seat->alarm) seat->alarm = os_new_semaphore();
        if (!seat->alarm || !os_start_worker(work, seat)) return;
        atomic_fetch_add(&started, 1);
    }
}

void invite_workers(Run *run, int first_seat) {
    int threads = run->job->threads;
    Invitation invitation = {{read_invitation().number + 1, (uint16_t)first_seat, (uint16_t)threads}};
    if (door.run != run) door.run = run; /* workers of an earlier invitation to it may be reading */
    atomic_store(&door.invitation, invitation.word);
    wake_children(0, invitation);
    start_workers(threads - 1);
}

void dismiss_workers(void) {
    atomic_store(&door.invitation, ((Invitation){{read_invitation().number, 0, 0}}).word);
    for (unsigned spins = 0; atomic_load(&door.inside) > 0;) relax(&spins);
}

/* In a forked child. A seat may have been in any state, so what it held is left behind. */
void forget_workers(void) {
    for (Seat *seat = seats + 1; seat < seats + MAX_THREADS; seat++)
        if (seat->alarm || seat->scratch || seat->scratch_size) memset(seat, 0, sizeof *seat);
    atomic_store(&started, 0);
    atomic_store(&door.invitation, 0);
    atomic_store(&door.inside, 0);
}
