/* Instantaneous whole-body control. The variables are the accelerations, and then the feet's
 * wrenches. The model gives the rows for a state, and hqp.h solves them. */
#ifndef SOLVER_H
#define SOLVER_H

#include "front.h"
#include "hqp.h"

enum { NV = LEADING_VARIABLES, NQ = CTL_NX - NV, BASE = NV - JOINTS, WRENCHES = VARIABLES - NV };
/* Where each kind of row starts. The levels' come last. */
enum {
    EFFORT_ROWS = VARIABLES,
    CONE_ROWS = EFFORT_ROWS + CTL_NU,
    UNDRIVEN_ROWS = LIMITED_ROWS,
    CONTACT_ROWS = UNDRIVEN_ROWS + NV - CTL_NU,
    TASK_ROWS = CONTACT_ROWS + WRENCHES,
    FORCE_ROWS = ROWS - WRENCHES
};

typedef struct {
    front front;
    real x_ref[CTL_NX], u_ref[CTL_NU], parameters[CTL_NP];
    real lower[LIMITS], upper[LIMITS];

    hqp_problem problem;
    real drifts[ROWS]; /* a task's acceleration if no joint has any */
    real dampings[LEVELS], scratch[SCRATCH + 1];
    subspace free, nominal;
    hqp_work work;

    real x[CTL_NX], z[VARIABLES], u[CTL_NU], cost; /* of the last step, in the robot's units */
    bool planned;
} solver;

INLINE solver *solver_of(const ctl_workspace *workspace) {
    return (solver *)workspace;
}

/* Generated. */
void ctl_model_rows(const real *x, const real *x_ref, const real *p, real *entries, real *offsets,
                    real *weights, real *drifts, real *centre, real *dampings, real *scratch);

INLINE void evaluate_rows(solver *s, const real *x) {
    hqp_problem *p = &s->problem;
    ctl_model_rows(x, s->x_ref, s->parameters, p->entries, p->offsets, p->weights, s->drifts,
                   p->centre, s->dampings, s->scratch);
}

/* A contact row has a weight only while its foot stands. */
INLINE bool is_absent(const solver *s, int variable) {
    return variable >= NV && s->problem.weights[CONTACT_ROWS + variable - NV] == 0;
}

/* limits.c */
void ctl_limit_rows(solver *s, const real *x);

#endif
