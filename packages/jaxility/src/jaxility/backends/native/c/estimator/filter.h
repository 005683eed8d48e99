/* An extended Kalman filter, and with a WINDOW a moving-horizon estimator that starts from it. */
#ifndef FILTER_H
#define FILTER_H

#include "filter_roots.h"
#if WINDOW
#include "../qp/qp.h"
#endif

typedef struct {
    square U;
    real z[VALUES];
} belief;

#if WINDOW
typedef struct {
    belief prior;   /* from the samples before it, with a triangular U */
    real z[VALUES]; /* from all that are in the window */
    real y[CTL_NY]; /* NaN where it was not measured, or was gated */
    real measured_with[KNOWN], moved_with[KNOWN];
} sample;

typedef struct {
    qp_solver qp;
    sample ring[WINDOW + 1];
    int oldest, count;
    int bounded; /* the count that the QP's bounds are listed for */
} window;
#endif

/* How one entry of the measurement has lately agreed with the estimate. See filter_gate.c. */
typedef struct {
    real innovation; /* in standard deviations */
    int strikes, unrest;
    int owed;     /* the times that it must yet agree, for those that it forced the estimate */
    bool trusted; /* whether it has ever agreed; until then, the start is but a guess */
    bool outlier, last_was_outlier; /* in this sample, and when it was last measured */
} sensor;

typedef struct {
#if WINDOW
    window window;
#endif
    motion motions[BATCH_OF_POINTS];
    reading readings[BATCH_OF_POINTS];
    square process; /* the root of the process noise, which is triangular */
    square scratch;
    belief now, start;
    real noise[CTL_NY][CTL_NY], whitening[CTL_NY][CTL_NY], precision[CTL_NY];
    real known[KNOWN], moving_with[KNOWN]; /* from the next sample on, and until then */
    sensor sensors[CTL_NY];
    int status, iterations;
    int silence; /* samples since an entry was taken */
    int doubt;   /* samples that must yet agree, before the estimate is sound again */
    int wary;    /* samples until the last widening is forgotten */
    bool correlated;
    bool started; /* whether there has been a sample, so that the next one is predicted */
    bool taken;   /* whether a step has had this sample */
} filter;

typedef struct {
    belief start;
    square process;
    real noise[CTL_NY][CTL_NY], lower[CTL_NE], upper[CTL_NE];
    real u[CTL_NU], parameters[KEPT_ENTRIES + 1];
} filter_settings;

extern const filter_settings ctl_filter_defaults;

#define filter_of(workspace) ((filter *)((char *)(workspace) + CTL_FILTER_OFFSET))

/* filter.c. `y` may be NULL, for nothing. */
void ctl_filter_sample(ctl_workspace *workspace, const real *y);
void ctl_restart_filter(filter *f);
void ctl_find_residuals(const real *y, reading *r);
void ctl_whiten(filter *f, const real *y, reading *r);
bool ctl_cholesky(const real *P, int size, const real *present, bool definite, real *U, int stride);

/* filter_gate.c */
typedef struct {
    bool measured; /* whether any entry is left to take */
    bool forced;   /* whether one is taken as it is, from beyond the gate */
    bool gated, widened, lost;
    bool unsettled; /* whether any has yet to agree again. As `gated`, it outlasts a sample */
} verdict;
verdict ctl_gate(filter *f, real *y, const reading *r);

/* filter_window.c */
#if WINDOW
void ctl_clear_window(filter *f);
void ctl_extend_window(filter *f, const real *y);
bool ctl_fit_window(ctl_workspace *workspace);
#else
#define ctl_clear_window(f) ((void)0)
#define ctl_extend_window(f, y) ((void)0)
#define ctl_fit_window(workspace) true
#endif

/* The weight with which least squares has the loss's slope, at a residual in standard deviations.
 */
INLINE real loss_weight(real residual) {
    const real size = absolute(residual) / LOSS_SCALE;
    return CAUCHY_LOSS ? 1 / (1 + size * size) : HUBER_LOSS && size > 1 ? 1 / size : 1;
}

INLINE void keep_within_bounds(real *z) {
    for (int c = 0; BOUNDED && c < CTL_NE; ++c) {
        real *value = &z[coordinates[c].value];
        *value = clip(*value, ctl_filter_defaults.lower[c], ctl_filter_defaults.upper[c]);
    }
}

#endif
