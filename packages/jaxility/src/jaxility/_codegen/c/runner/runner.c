/* Runs the controller at a fixed rate on Linux. */
#define _GNU_SOURCE

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "hooks.h"
#ifdef CTL_RECORDER
#include "keeper.h"
#define RECORDER_USAGE "  --recordings   the folder to save them in; by default, this one\n"
#else
#define note_time(controller) ((void)0)
#define consider_saving(status) ((void)0)
#define stop_keeper() ((void)0)
#define RECORDER_USAGE ""
#endif

#define USAGE                                                                                      \
    "usage: %s [--cycles N] [--priority 1..99] [--lock-memory]\n"                                  \
    "  --cycles       stop after so many; by default, at a signal\n"                               \
    "  --priority     run under SCHED_FIFO\n"                                                      \
    "  --lock-memory  keep every page in RAM\n" RECORDER_USAGE
#define SECOND INT64_C(1000000000)

typedef struct {
    long long cycles, priority;
    bool lock_memory;
    const char *recordings;
} options;

typedef struct {
    long long cycles, overruns, skipped, unsolved, by_policy;
    int64_t worst_wake, worst_act;
} tally;

static volatile sig_atomic_t interrupted; /* by this signal */
static pid_t running;                     /* from hook_start to hook_stop, this process */

/* Once, whichever thread comes first, and not in a process that a hook has forked. */
static void stop(void) {
    if (__sync_bool_compare_and_swap(&running, getpid(), 0)) {
        hook_stop();
        stop_keeper();
    }
}

static void on_signal(int number) {
    interrupted = number;
}

/* The loop cannot go on, so stop from here, and then die of the signal. */
static void on_crash(int number) {
    interrupted = number;
    stop();
    raise(number);
}

static bool asks_to_stop(int number) {
    return number == SIGINT || number == SIGTERM || number == SIGHUP;
}

/* Whatever ends or suspends the process would leave the last input applied. */
static void catch_every_end(void) {
    static char spare[1 << 18]; /* for when it is the stack that has run out */
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    atexit(stop);
    for (int n = 1; n <= SIGRTMAX; ++n) {
        const bool harmless = n == SIGCHLD || n == SIGCONT || n == SIGURG || n == SIGWINCH;
        const bool crash = n == SIGSEGV || n == SIGBUS || n == SIGFPE || n == SIGILL ||
                           n == SIGABRT || n == SIGTRAP || n == SIGSYS;
        struct sigaction action;
        /* One that is already ignored or handled belongs to the caller, or to a library. */
        if (!harmless && !sigaction(n, NULL, &action) &&
            (action.sa_handler == SIG_DFL || asks_to_stop(n))) {
            action.sa_handler = crash ? on_crash : on_signal;
            action.sa_flags = crash ? (int)(SA_ONSTACK | SA_RESETHAND) : 0;
            sigaction(n, &action, NULL);
        }
    }
}

static bool parse_number(const char *text, long long most, long long *number) {
    char *end = NULL;
    errno = 0;
    *number = text ? strtoll(text, &end, 10) : 0;
    return end && !*end && !errno && *number >= 1 && *number <= most;
}

static bool parse(char **arguments, options *o) {
    for (bool valid = true; valid; ++arguments) {
        if (!*arguments) {
            return true;
        }
        if (!strcmp(*arguments, "--cycles")) {
            valid = parse_number(*++arguments, INT64_MAX, &o->cycles);
        } else if (!strcmp(*arguments, "--priority")) {
            valid = parse_number(*++arguments, 99, &o->priority);
#ifdef CTL_RECORDER
        } else if (!strcmp(*arguments, "--recordings")) {
            valid = (o->recordings = *++arguments) != NULL;
#endif
        } else {
            valid = o->lock_memory = !strcmp(*arguments, "--lock-memory");
        }
    }
    return false;
}

/* What was asked for and cannot be had is an error: a loop that only seems real-time is worse. */
static bool enter_real_time(const options *o) {
    const struct sched_param schedule = {.sched_priority = (int)o->priority};
    if (o->lock_memory && mlockall(MCL_CURRENT | MCL_FUTURE) != 0) {
        perror("cannot lock memory (it needs CAP_IPC_LOCK or a higher `ulimit -l`)");
        return false;
    }
    if (o->priority && sched_setscheduler(0, SCHED_FIFO, &schedule) != 0) {
        perror("cannot use SCHED_FIFO (it needs CAP_SYS_NICE or a higher `ulimit -r`)");
        return false;
    }
    return true;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void sleep_until(int64_t deadline) {
    const struct timespec time = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR && !interrupted) {
    }
}

static void note_worst(int64_t *worst, int64_t since) {
    const int64_t delay = now() - since;
    *worst = delay > *worst ? delay : *worst;
}

/* From the sensors to what hook_act takes. Returns its status, or a refusal if a hook ends the run.
 */
static int decide(ctl_workspace *controller, ctl_real *result) {
#ifdef CTL_NY
    ctl_real y[CTL_NY];
    for (int i = 0; i < CTL_NY; ++i) {
        y[i] = (ctl_real)NAN;
    }
    if (hook_sense(controller, y) || ctl_observe(controller, y) >= CTL_BAD_ARGUMENT) {
        return CTL_BAD_ARGUMENT;
    }
#ifdef CTL_ESTIMATOR_ALONE
    return ctl_get_estimate(controller, result, NULL, NULL);
#else
    return ctl_feedback(controller, NULL, result);
#endif
#else
    static ctl_real x[CTL_NX];
    return hook_sense(controller, x) ? CTL_BAD_ARGUMENT : ctl_feedback(controller, x, result);
#endif
}

/* False if a hook ended the run. */
static bool run(ctl_workspace *controller, long long cycles, tally *t) {
    const int64_t period = CTL_DT < 1e-9 ? 1 : (int64_t)(CTL_DT * 1e9 + 0.5);
    ctl_real result[CTL_NX > CTL_NU ? CTL_NX : CTL_NU];
    for (int64_t start = now(); !interrupted; sleep_until(start)) {
        note_worst(&t->worst_wake, start);
        note_time(controller);
        const int status = decide(controller, result);
        if (status >= CTL_BAD_ARGUMENT || hook_act(controller, result, status)) {
            return false;
        }
        note_worst(&t->worst_act, start);
        t->unsolved += status != CTL_OK;
#ifdef CTL_COMPOSED
        int path, reason;
        t->by_policy += !ctl_get_path(controller, &path, &reason) && path == CTL_PATH_POLICY;
#endif
#if !CTL_ESTIMATED && !CTL_ESTIMATOR_ALONE /* new parameters would undo it */
        ctl_prepare(controller);
#endif
        consider_saving(status);

        /* After an overrun, stay on the grid rather than run late cycles back to back. */
        const int64_t missed = (now() - start) / period;
        t->overruns += missed > 0;
        t->skipped += missed;
        start += (missed + 1) * period;
        if (++t->cycles == cycles) {
            break;
        }
    }
    return true;
}

int main(int count, char **arguments) {
    options o = {.recordings = "."};
    if (count < 1 || !parse(arguments + 1, &o)) {
        const bool asked = count == 2 && !strcmp(arguments[1], "--help");
        fprintf(asked ? stdout : stderr, USAGE, "ctl_runner");
        return asked ? 0 : 2;
    }
#ifdef CTL_RECORDER
    ctl_workspace *controller = start_keeper(o.recordings);
    if (!controller) {
        return 1;
    }
#else
    static ctl_workspace controller[1];
#endif
    catch_every_end();
    if (!enter_real_time(&o)) {
        return 1;
    }
    if (ctl_init(controller) != CTL_OK || hook_start(controller)) {
        fputs("the controller or hook_start failed to start\n", stderr);
        return 1;
    }

    tally t = {0};
    running = getpid();
    const bool whole = run(controller, o.cycles, &t);
    stop();
    ctl_destroy(controller);
    printf("{\"cycles\": %lld, \"overruns\": %lld, \"skipped\": %lld, \"unsolved\": %lld, "
           "\"by_policy\": %lld, \"worst_wake_us\": %.1f, \"worst_act_us\": %.1f}\n",
           t.cycles, t.overruns, t.skipped, t.unsolved, t.by_policy, (double)t.worst_wake / 1e3,
           (double)t.worst_act / 1e3);
    if (interrupted && !asks_to_stop(interrupted)) {
        return 128 + interrupted;
    }
    return whole ? 0 : 1;
}
