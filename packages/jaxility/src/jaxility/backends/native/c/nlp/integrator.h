/* What the integrators share: how each lane's interval is cut into substeps. */
#ifndef NLP_INTEGRATOR_H
#define NLP_INTEGRATOR_H

#include "lanes.h"
#include "steps.h"

/* Lanes past the end of the horizon repeat its last interval. */
INLINE int interval(int first, int lane) {
    return HORIZON % LANES == 0 || first + lane < HORIZON ? first + lane : HORIZON - 1;
}

/* The states and inputs of the intervals from `first`, from points that are `stride` bytes apart.
 */
INLINE void gather_intervals(const real *points, size_t stride, int first, vec *z) {
    const real *rows[LANES];
    UNROLL
    for (int lane = 0; lane < LANES; ++lane) {
        rows[lane] = (const real *)((const char *)points + (size_t)interval(first, lane) * stride);
    }
    gather_variables(rows, z);
}

/* How many of the lanes from `first` have an interval. */
INLINE int intervals_from(int first) {
    return HORIZON % LANES == 0 ? LANES : LESSER(LANES, HORIZON - first);
}

/* Where ctl_integrate leaves [A B]. `slope_places` says where each entry lies in it. */
INLINE const vec *slopes_in(const model_work *w) {
#if IMPLICIT
    return (const vec *)w->newton.slopes;
#elif LOOPED_CHAIN
    return (const vec *)w->sensitivities[1];
#else
    return w->entries;
#endif
}

/* A DISCRETE model counts its time in samples. */
#define SAMPLE_STEP ((real)(DISCRETE ? 1 : SAMPLE_TIME / SUBSTEPS))

typedef struct {
    vec step, substeps;
    int first, most;
} span;

/* Of the intervals from `first`, or of ONE_SAMPLE in every lane. */
INLINE span span_of(int first) {
    span s = {splat(SAMPLE_STEP), splat(SUBSTEPS), first, SUBSTEPS};
#if NON_UNIFORM
    for (int lane = 0; first != ONE_SAMPLE && lane < LANES; ++lane) {
        const int k = interval(first, lane), count = stage_substeps[k];
        LANE(s.step, lane) = DISCRETE ? 1 : durations[k] / (real)count;
        LANE(s.substeps, lane) = (real)count;
        s.most = lane == 0 || count > s.most ? count : s.most;
    }
#endif
    return s;
}

/* Zero in a lane that has finished, so that no stage's result depends on its neighbours. */
INLINE vec step_at(const span *s, int substep) {
    return NON_UNIFORM ? WHERE(s->substeps > (real)substep, s->step) : s->step;
}

/* The states past the model's own are the last input. */
INLINE void remember_input(const vec *u, vec *next) {
    for (int i = MODEL_STATES; i < NX; ++i) {
        next[i] = u[i - MODEL_STATES];
    }
}

/* Where the model's j-th variable lies among the stage's, which may also hold the last input. */
INLINE int in_stage(int j) {
    return j < MODEL_STATES ? j : j - MODEL_STATES + NX;
}

/* Kept from becoming a call of memset, which a small C library does byte by byte. */
INLINE void clear(vec *x, int count) {
    UNROLL_LU
    for (int j = 0; j < count; ++j) {
        x[j] = splat(0);
        FORGET_MEMORY();
    }
}

INLINE void add_multiple(vec *restrict y, vec a, const vec *restrict x, int count) {
    UNROLL_SMALL
    for (int j = 0; j < count; ++j) {
        y[j] += a * x[j];
    }
}

/* The sensitivities of `count` of the model's variables, from `first`, to them all. */
INLINE void set_identity(vec (*rows)[MODEL_VARIABLES], int first, int count) {
    clear((vec *)rows, count * MODEL_VARIABLES);
    for (int i = 0; i < count; ++i) {
        rows[i][first + i] = splat(1);
    }
}

#if STEP_CURVATURES
/* What each integrator gives hessian.c. The second leaves the substep's [A B] in `slopes`, and for
 * each call of the model sets `at` and calls ctl_add_model_curvature. */
void ctl_substep(model_work *w, const span *over, int substep, const vec *start, const vec *u,
                 const vec *p, vec *end);
void ctl_substep_curvature(model_work *w, const span *over, int substep, const vec *start,
                           const vec *u, const vec *p, const vec *costate);
void ctl_add_model_curvature(model_work *w, const vec *x, const vec *u, const vec *p,
                             const vec *adjoints);
#endif

#endif
