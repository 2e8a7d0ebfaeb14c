"""Stages of tasks on several threads, as team.pxd describes."""

cimport cython
from libc.stdint cimport int64_t
from posix.unistd cimport usleep

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    enum:
        IN_ORDER "__ATOMIC_SEQ_CST"
    int64_t fetch_add "__atomic_fetch_add" (int64_t* counter, int64_t amount, int order)
    int64_t fetch "__atomic_load_n" (int64_t* counter, int order)

cdef enum:
    # A wait usually lasts less than a task, which is less than a sleeping thread takes to wake.
    YIELDS_BEFORE_SLEEP = 2000
    SLEEP_MICROSECONDS = 50


@cython.final
@cython.internal
cdef class SharedStages:
    """Each thread calls this once, and it returns when no task is left to claim."""

    cdef Team team
    cdef Stages stages
    cdef int64_t n_members, n_claimed, n_finished, n_failed

    def __call__(self):
        try:
            with nogil:
                self.take_tasks()
        except BaseException:
            fetch_add(&self.n_failed, 1, IN_ORDER)
            raise

    cdef int take_tasks(self) except -1 nogil:
        cdef Team own = self.team
        cdef Stages stages = self.stages
        cdef int64_t ticket, stage
        own.member = fetch_add(&self.n_members, 1, IN_ORDER)
        while True:
            ticket = fetch_add(&self.n_claimed, 1, IN_ORDER)
            stage = ticket // stages.n_tasks
            if stage >= stages.n_stages or not self.wait_for(stage * stages.n_tasks):
                return 0
            if stages.step(stages.context, stage, ticket % stages.n_tasks, &own):
                fetch_add(&self.n_finished, 1, IN_ORDER)
            else:
                fetch_add(&self.n_failed, 1, IN_ORDER)

    cdef bint wait_for(self, int64_t n_tasks) noexcept nogil:
        """False if the work has ended. Running threads hold those tasks, so this cannot hang."""
        cdef int64_t n_waits = 0
        while not fetch(&self.n_failed, IN_ORDER):
            if fetch(&self.n_finished, IN_ORDER) >= n_tasks:
                return True
            n_waits += 1
            if n_waits < YIELDS_BEFORE_SLEEP:
                sched_yield()
            else:
                usleep(SLEEP_MICROSECONDS)
        return False


cdef int run_stages(Team* team, Stages stages) except -1 nogil:
    """False if a task failed."""
    cdef Py_ssize_t stage, task
    if team.n_threads > 1 and stages.most_threads > 1:
        with gil:
            return run_together(team, stages)
    for stage in range(stages.n_stages):
        for task in range(stages.n_tasks):
            if not stages.step(stages.context, stage, task, team):
                return False
    return True


cdef int run_together(const Team* team, Stages stages) except -1:
    cdef SharedStages shared = SharedStages()
    shared.team, shared.stages = team[0], stages
    (<object> team.together)(shared, min(team.n_threads, stages.most_threads))
    return not shared.n_failed
