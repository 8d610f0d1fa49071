/* Chooses who helps with a job. After its own work, another library's team of threads spins on the
 * cores that our workers need, so while one is spinning it gets our tasks instead.
 * _cpu/machine/teams.py finds the teams. All of this needs the GIL. */
#include "program.h"

#define MILLISECOND ((int64_t)1000000)
/* Borrowing keeps a team awake, so it stops this long after the team's last work for its own library. */
#define LEASE (300 * MILLISECOND)
/* A look at a thread takes two system calls, so a team that sleeps gets one only this often. */
#define BETWEEN_LOOKS MILLISECOND
/* How long a thread that has been busy may wait for a core, and still count as busy. */
#define LULL (20 * MILLISECOND)
/* The first survey imports threadpoolctl, which a few brief jobs would not repay. */
#define FIRST_SURVEY (50 * MILLISECOND)
/* Surveys take at most this share of the time, but are never further apart than a second. */
enum { SURVEY_SHARE = 200, MAX_TEAMS = 8 };

static PyObject *surveyor; /* () -> the teams, or None if they are as they were */
static int64_t next_survey;
static Team teams[MAX_TEAMS];
static int team_count;
static uint64_t borrowed_jobs;

static bool is_on_a_core(int64_t thread_id) {
    int64_t before = os_cpu_nanoseconds(thread_id);
    return os_cpu_nanoseconds(thread_id) > before;
}

static int64_t others_cpu_nanoseconds(void) {
    int64_t sum = 0;
    PyThreadState *own = PyThreadState_Get(), *each = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; each; each = PyThreadState_Next(each))
        if (each != own && each->native_thread_id) sum += os_cpu_nanoseconds((int64_t)each->native_thread_id);
    return sum;
}

/* A team that runs may be at work for another Python thread, and then we would queue behind it. */
static bool are_others_idle(int64_t now) {
    static int64_t looked, spent, last_busy;
    int64_t sum = others_cpu_nanoseconds();
    if (sum - spent > (now - looked) / 16 || others_cpu_nanoseconds() > sum) last_busy = now;
    looked = now, spent = sum;
    return now - last_busy > LULL;
}

static bool read_team(Team *team, PyObject *tuple) {
    int is_openmp;
    unsigned long long entry, detail;
    long long watched, spin;
    if (!PyArg_ParseTuple(tuple, "pKKiLL", &is_openmp, &entry, &detail, &team->size, &watched, &spin)) return false;
    team->kind = is_openmp ? OPENMP_TEAM : OPENBLAS_TEAM;
    team->entry = (uintptr_t)entry, team->detail = (uintptr_t)detail;
    team->size = Py_MAX(1, Py_MIN(team->size, MAX_THREADS));
    team->watched = watched, team->spin = spin;
    team->last_used = team->last_borrowed = team->next_look = os_nanoseconds();
    return true;
}

static int survey(int64_t now) {
    next_survey = INT64_MAX; /* a signal handler may multiply in the middle of it */
    PyObject *found = PyObject_CallNoArgs(surveyor);
    if (found && PyList_Check(found)) {
        int count = (int)Py_MIN(PyList_GET_SIZE(found), MAX_TEAMS);
        for (team_count = 0; team_count < count && read_team(&teams[team_count], PyList_GET_ITEM(found, team_count));)
            team_count++;
    }
    Py_XDECREF(found);
    int64_t end = os_nanoseconds();
    next_survey = end + Py_MIN(Py_MAX((end - now) * SURVEY_SHARE, LULL), 1000 * MILLISECOND);
    return PyErr_Occurred() ? -1 : 0;
}

static bool is_worth_borrowing(Team *team, int64_t now) {
    if (now < team->next_look) return false;
    if (!is_on_a_core(team->watched)) {
        team->next_look = now + BETWEEN_LOOKS;
        return false;
    }
    if (now - team->last_borrowed > team->spin) team->last_used = now; /* it is not awake for our sake */
    return now - team->last_used < LEASE && team_size(team) > 1;
}

/* An OpenMP team belongs to one thread, and OpenBLAS hangs at exit if a daemon thread is using it. */
static bool may_borrow(int64_t now) { return os_is_main_thread() && !is_stack_small() && are_others_idle(now); }

int choose_team(Team **chosen) {
    if (!surveyor) return 0;
    int64_t now = os_nanoseconds();
    if (!next_survey) next_survey = now + FIRST_SURVEY;
    if (now >= next_survey && may_borrow(now)) {
        if (survey(now) < 0) return -1;
        now = os_nanoseconds();
    }
    for (Team *team = teams; team < teams + team_count; team++) {
        if (!is_worth_borrowing(team, now)) continue;
        if (may_borrow(now)) *chosen = team, borrowed_jobs++;
        break;
    }
    return 0;
}

static void forget_teams(void) { team_count = 0, next_survey = 0; }

PyObject *set_team_surveyor(PyObject *Py_UNUSED(module), PyObject *given) {
    if (!surveyor && !os_on_fork(NULL, NULL, forget_teams)) return PyErr_NoMemory();
    Py_XSETREF(surveyor, Py_NewRef(given));
    Py_RETURN_NONE;
}

PyObject *threads_of_team(PyObject *Py_UNUSED(module), PyObject *tuple) {
    Team team;
    if (!read_team(&team, tuple)) return NULL;
    int64_t *ids = PyMem_Calloc(MAX_THREADS, sizeof *ids);
    if (!ids) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    call_roll(&team, ids);
    Py_END_ALLOW_THREADS
    PyObject *helpers = PyList_New(0);
    for (int seat = 1; helpers && seat < MAX_THREADS && ids[seat]; seat++) {
        PyObject *id = PyLong_FromLongLong(ids[seat]);
        if (!id || PyList_Append(helpers, id) < 0) Py_CLEAR(helpers);
        Py_XDECREF(id);
    }
    PyMem_Free(ids);
    return helpers;
}

PyObject *guard_forks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return recall_teams_before_forks() ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyObject *count_borrowed_jobs(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromUnsignedLongLong(borrowed_jobs);
}
