/* Saves the runner's recordings, from a process of its own that shares the workspace. So the loop
 * never waits for a disk, and the last recording is saved however the runner ends. */
#ifndef KEEPER_H
#define KEEPER_H

#include <fcntl.h>
#include <sys/wait.h>

#define MOST_RECORDINGS 100 /* of failures in one run, so that they do not fill the disk */

typedef struct {
    ctl_workspace controller;
    unsigned char recording[CTL_RECORDING_SIZE];
    size_t size;
    volatile long long cycles;
    volatile bool saving; /* from when the runner fills `recording` until the keeper has saved it */
} shared_memory;

static shared_memory *shared;
static volatile sig_atomic_t recording_wanted;
static int to_keeper;
static pid_t keeper;

static bool copy_recording(void) {
    return !ctl_get_recording(&shared->controller, 0, shared->recording, CTL_RECORDING_SIZE,
                              &shared->size);
}

static void save_recording(const char *folder, pid_t runner) {
    static int count;
    char date[32], path[4096];
    strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime(&(time_t){time(NULL)}));
    snprintf(path, sizeof path, "%s/@name@-%s-%d-%03d.rec", folder, date, (int)runner, ++count);
    FILE *file = fopen(path, "wx");
    if (file && fwrite(shared->recording, shared->size, 1, file) && !fflush(file) &&
        !fsync(fileno(file))) {
        fprintf(stderr, "saved the recording as %s\n", path);
    } else {
        fprintf(stderr, "cannot save the recording as %s: %s\n", path, strerror(errno));
    }
    if (file) {
        fclose(file);
    }
}

static void keep(int from_runner, const char *folder, pid_t runner) {
    for (char more; read(from_runner, &more, 1) == 1 && more; shared->saving = false) {
        save_recording(folder, runner);
    }
    if (shared->cycles && copy_recording()) {
        save_recording(folder, runner);
    }
    _exit(0);
}

static void on_request(int number) {
    recording_wanted = number;
}

/* Before the runner takes any priority, which the keeper would inherit. NULL if it cannot. */
static ctl_workspace *start_keeper(const char *folder) {
    int ends[2];
    sigset_t all, before;
    const pid_t runner = getpid();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before); /* Ctrl-C goes to both */
    if (shared == MAP_FAILED || open(folder, O_DIRECTORY | O_CLOEXEC) < 0 || access(folder, W_OK) ||
        pipe2(ends, O_CLOEXEC) || (keeper = fork()) < 0) {
        fprintf(stderr, "cannot keep recordings in %s: %s\n", folder, strerror(errno));
        return NULL;
    }
    if (!keeper) {
        close(ends[1]);
        keep(ends[0], folder, runner);
    }
    to_keeper = ends[1]; /* the other end stays open, so that a dead keeper raises no SIGPIPE */
    memset(shared, 0, sizeof *shared);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_request, .sa_flags = SA_RESTART}, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return &shared->controller;
}

static void note_time(ctl_workspace *controller) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    ctl_set_time(controller, time.tv_sec * 1000000000LL + time.tv_nsec);
    ++shared->cycles;
}

/* A failure is saved at once, or if one has just been, before the ring would lose it. */
static void consider_saving(int status) {
    static long long not_before;
    static int saved;
    static bool failed;
#ifdef CTL_ESTIMATOR_ALONE
    failed |= status == CTL_ESTIMATE_DIVERGED;
#else
    failed |= status > CTL_MAX_ITERATIONS;
#endif
    const bool due = failed && shared->cycles >= not_before && saved < MOST_RECORDINGS;
    if ((due || recording_wanted) && !shared->saving && copy_recording()) {
        not_before = shared->cycles + (CTL_RECORDER + 1) / 2;
        saved += due;
        failed = false;
        recording_wanted = 0;
        shared->saving = true;
        if (write(to_keeper, "\1", 1) != 1) {
            shared->saving = false;
        }
    }
}

/* Safe in a signal handler. */
static void stop_keeper(void) {
    for (bool told = write(to_keeper, "", 1) == 1; told && waitpid(keeper, NULL, 0) < 0;) {
        told = errno == EINTR;
    }
}

#endif
