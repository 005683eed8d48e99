/* The controller as a co-simulation unit of FMI 2.0. It samples its inputs every CTL_DT, and holds
 * its outputs in between.
 *
 * A value reference is a place in `values`. First come the unit's INPUTS: the state or
 * the measurement, then each setting, then for an estimator alone the machine's input. Its outputs
 * are any controller's input, then any estimate's state, parameters and variances.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "../include/controller.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof array / sizeof *array)

enum { DONE, WARNING, DISCARDED, FAILED };
enum { CO_SIMULATION = 1 };
enum { STATE_REFERENCE = -2, INPUT_REFERENCE = -1 };

/* `which` is one of those two, or a parameter's offset. The last has a size of 0. */
typedef struct {
    int which, size;
} setting;

/* @variables@ */

#ifdef CTL_NY
#define SENSED CTL_NY
#else
#define SENSED CTL_NX
#endif

typedef struct {
    void (*log)(void *environment, const char *instance, int status, const char *category,
                const char *format, ...);
    void *(*allocate)(size_t count, size_t size);
    void (*release)(void *memory);
    void (*finished)(void *environment, int status);
    void *environment;
} callbacks;

typedef struct {
    ctl_workspace workspace;
    double told[INPUTS]; /* what it has of the settings */
} controller;

/* All that a master may save and restore. A sample stands only once time moves on: until then new
 * inputs take it again, from the same start. */
typedef struct {
    controller before, after;
    double values[COUNT(starts)], start_time, time;
    int64_t samples;
    int statuses[STATUSES]; /* the controller's, then the estimate's */
#ifdef CTL_ESTIMATOR_ALONE
    double applied[CTL_NU]; /* the input's integral since the last sample, over CTL_DT */
#endif
    bool has_news, is_taken;
} moment;

typedef struct {
    moment now;
    ctl_real scratch[COUNT(starts)];
#ifdef CTL_NY
    ctl_real covariance[CTL_NE * CTL_NE];
#endif
    callbacks master;
    void *memory;
    char name[];
} unit;

static int fail(const unit *u, const char *format, double number) {
    if (u && u->master.log) {
        u->master.log(u->master.environment, u->name, FAILED, "logStatusError", format, number);
    }
    return FAILED;
}

/* Sampling ------------------------------------------------------------------------------------ */

static double next_sample(const moment *m) {
    return m->start_time + (double)m->samples * CTL_DT;
}

static double rounding(const moment *m) {
    return 1e-6 * CTL_DT + 1e-12 * fabs(m->time);
}

static bool is_due(const moment *m) {
    return m->time >= next_sample(m) - rounding(m);
}

static int set(ctl_workspace *workspace, int which, const ctl_real *values) {
#ifndef CTL_ESTIMATOR_ALONE
    if (which == STATE_REFERENCE) {
        return ctl_set_state_reference(workspace, CTL_ALL_STAGES, values);
    }
    if (which == INPUT_REFERENCE) {
        return ctl_set_input_reference(workspace, CTL_ALL_STAGES, values);
    }
#endif
    return ctl_set_parameter(workspace, CTL_ALL_STAGES, which, values);
}

#ifdef CTL_ESTIMATOR_ALONE
/* The estimator predicts with the input's mean over the sample. So it is right even if the master
 * passes an input on late, and no output depends on the present one. */
static int tell_applied_input(moment *m) {
    ctl_real mean[CTL_NU];
    for (size_t i = 0; i < CTL_NU; ++i) {
        mean[i] = (ctl_real)m->applied[i];
    }
    return ctl_set_applied_input(&m->after.workspace, mean);
}

static void hold_input(moment *m, double step, bool afresh) {
    for (size_t i = 0; i < CTL_NU; ++i) {
        const double so_far = afresh ? 0 : m->applied[i];
        m->applied[i] = so_far + step / CTL_DT * m->values[INPUTS - CTL_NU + i];
    }
}
#else
#define tell_applied_input(m) CTL_OK
#define hold_input(m, step, afresh) ((void)0)
#endif

/* From the inputs in `scratch` to the outputs there. */
static void compute(unit *u) {
    ctl_workspace *workspace = &u->now.after.workspace;
#ifdef CTL_NY
    ctl_real *variances = &u->scratch[COUNT(starts) - CTL_NE];
    ctl_real *parameters = variances - CTL_ESTIMATED;
    u->now.statuses[STATUSES - 1] = ctl_observe(workspace, u->scratch);
    ctl_get_estimate(workspace, parameters - CTL_NX, parameters, u->covariance);
    for (size_t i = 0; i < CTL_NE; ++i) {
        variances[i] = u->covariance[i * CTL_NE + i];
    }
#ifndef CTL_ESTIMATOR_ALONE
    u->now.statuses[0] = ctl_step(workspace, NULL, &u->scratch[INPUTS]);
#endif
#else
    u->now.statuses[0] = ctl_step(workspace, u->scratch, &u->scratch[INPUTS]);
#endif
}

/* Only a setting that has changed is passed on, so that the others go on following it. */
static int take_sample(unit *u) {
    moment *m = &u->now;
    m->after = m->before;
    for (size_t i = 0; i < INPUTS; ++i) {
        u->scratch[i] = (ctl_real)m->values[i];
    }
    size_t at = SENSED;
    for (const setting *s = settings; s->size > 0; at += (size_t)s++->size) {
        if (memcmp(&m->values[at], &m->before.told[at], (size_t)s->size * sizeof(double)) != 0 &&
            set(&m->after.workspace, s->which, &u->scratch[at]) != CTL_OK) {
            return fail(u, "the input that starts at value reference %g must be finite", at);
        }
    }
    memcpy(m->after.told, m->values, sizeof m->after.told);
    if (tell_applied_input(m) != CTL_OK) {
        return fail(u, "u must be finite, but was not in the sample before %g s", m->time);
    }
    compute(u);
    for (size_t i = INPUTS; i < COUNT(starts); ++i) {
        m->values[i] = u->scratch[i];
    }
    m->has_news = false;
    m->is_taken = true;
    return DONE;
}

/* A master that reads between setting and stepping gets this sample's input with no delay. */
static int bring_up_to_date(unit *u) {
    return is_due(&u->now) && u->now.has_news ? take_sample(u) : DONE;
}

EXPORT int fmi2DoStep(unit *u, double time, double step, int is_final) {
    (void)is_final;
    moment *m = &u->now;
    if (!(fabs(time - m->time) <= rounding(m))) {
        return fail(u, "a step must start where the last one ended, at %g s", m->time);
    }
    const bool due = is_due(m);
    if (!(step > 0 && time + step <= next_sample(m) + due * CTL_DT + rounding(m))) {
        return fail(u, "the communication step must divide the sample time, %g s", CTL_DT);
    }
    if (due) {
        if ((m->has_news || !m->is_taken) && take_sample(u) != DONE) {
            return FAILED;
        }
        m->before = m->after;
        ++m->samples;
    }
    hold_input(m, step, due);
    m->time = time + step;
    m->has_news = m->is_taken = false;
    return DONE;
}

/* Variables ----------------------------------------------------------------------------------- */

static int check(const unit *u, const unsigned *references, size_t count, size_t limit) {
    for (size_t i = 0; i < count; ++i) {
        if (references[i] >= limit) {
            return fail(u, "the value reference %g is not one for this call", references[i]);
        }
    }
    return DONE;
}

EXPORT int fmi2SetReal(unit *u, const unsigned *references, size_t count, const double *values) {
    const int status = check(u, references, count, INPUTS);
    for (size_t i = 0; status == DONE && i < count; ++i) {
        u->now.values[references[i]] = values[i];
        u->now.has_news = true;
    }
    return status;
}

EXPORT int fmi2GetReal(unit *u, const unsigned *references, size_t count, double *values) {
    const bool done = !check(u, references, count, COUNT(starts)) && !bring_up_to_date(u);
    for (size_t i = 0; done && i < count; ++i) {
        values[i] = u->now.values[references[i]];
    }
    return done ? DONE : FAILED;
}

EXPORT int fmi2GetInteger(unit *u, const unsigned *references, size_t count, int *values) {
    const bool done = !check(u, references, count, STATUSES) && !bring_up_to_date(u);
    for (size_t i = 0; done && i < count; ++i) {
        values[i] = u->now.statuses[references[i]];
    }
    return done ? DONE : FAILED;
}

/* Life cycle ---------------------------------------------------------------------------------- */

/* The master's memory need not be aligned for a workspace. */
static void *allocate(const callbacks *master, size_t size, void **memory) {
    *memory = master->allocate(1, size + CTL_WORKSPACE_ALIGNMENT);
    return *memory ? (char *)*memory + -(uintptr_t)*memory % CTL_WORKSPACE_ALIGNMENT : NULL;
}

EXPORT int fmi2Reset(unit *u) {
    moment *m = memset(&u->now, 0, sizeof u->now);
    memcpy(m->values, starts, sizeof starts);
    memcpy(m->before.told, starts, sizeof m->before.told);
    return ctl_init(&m->before.workspace) == CTL_OK ? DONE : FAILED;
}

EXPORT unit *fmi2Instantiate(const char *name, int kind, const char *given_guid,
                             const char *resources, const callbacks *master, int visible,
                             int logging) {
    (void)resources, (void)visible, (void)logging;
    if (!name || !given_guid || !master || !master->allocate || !master->release ||
        kind != CO_SIMULATION || strcmp(given_guid, guid) != 0) {
        return NULL;
    }
    void *memory;
    unit *u = allocate(master, sizeof *u + strlen(name) + 1, &memory);
    if (u) {
        u->master = *master;
        u->memory = memory;
        strcpy(u->name, name);
        fmi2Reset(u);
    }
    return u;
}

EXPORT void fmi2FreeInstance(unit *u) {
    if (u) {
        u->master.release(u->memory);
    }
}

EXPORT int fmi2SetupExperiment(unit *u, int has_tolerance, double tolerance, double start_time,
                               int has_stop, double stop_time) {
    (void)has_tolerance, (void)tolerance, (void)has_stop, (void)stop_time;
    u->now.start_time = u->now.time = start_time;
    return DONE;
}

/* Even if no input is set, the first outputs answer the inputs' start values. */
EXPORT int fmi2EnterInitializationMode(unit *u) {
    u->now.has_news = true;
    return DONE;
}

EXPORT int fmi2GetFMUstate(unit *u, void **saved) {
    if (!*saved && !(*saved = u->master.allocate(1, sizeof u->now))) {
        return fail(u, "there is no memory for a state of %g bytes", sizeof u->now);
    }
    memcpy(*saved, &u->now, sizeof u->now);
    return DONE;
}

EXPORT int fmi2SetFMUstate(unit *u, const void *saved) {
    memcpy(&u->now, saved, sizeof u->now);
    return DONE;
}

EXPORT int fmi2FreeFMUstate(unit *u, void **saved) {
    u->master.release(*saved);
    *saved = NULL;
    return DONE;
}

EXPORT const char *fmi2GetVersion(void) {
    return "2.0";
}

EXPORT const char *fmi2GetTypesPlatform(void) {
    return "default";
}

/* The standard wants every function present. These read no argument past those that they name. */

#define ALWAYS(status, name)                                                                       \
    EXPORT int fmi2##name(void) {                                                                  \
        return status;                                                                             \
    }
#define NONE_OF_TYPE(name)                                                                         \
    EXPORT int fmi2##name(unit *u, const unsigned *references, size_t count) {                     \
        return check(u, references, count, 0);                                                     \
    }

ALWAYS(DONE, SetDebugLogging)
ALWAYS(DONE, ExitInitializationMode)
ALWAYS(DONE, Terminate)
NONE_OF_TYPE(SetInteger)
NONE_OF_TYPE(GetBoolean)
NONE_OF_TYPE(SetBoolean)
NONE_OF_TYPE(GetString)
NONE_OF_TYPE(SetString)
ALWAYS(DISCARDED, GetStatus)
ALWAYS(DISCARDED, GetRealStatus)
ALWAYS(DISCARDED, GetIntegerStatus)
ALWAYS(DISCARDED, GetBooleanStatus)
ALWAYS(DISCARDED, GetStringStatus)
ALWAYS(FAILED, CancelStep)
ALWAYS(FAILED, SerializedFMUstateSize)
ALWAYS(FAILED, SerializeFMUstate)
ALWAYS(FAILED, DeSerializeFMUstate)
ALWAYS(FAILED, GetDirectionalDerivative)
ALWAYS(FAILED, SetRealInputDerivatives)
ALWAYS(FAILED, GetRealOutputDerivatives)
