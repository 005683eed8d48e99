/* The QP of problem.h with its inequalities settled: each active limit is an equality, or a soft
 * one that is passed, and the others are gone. H need be convex only where the equalities hold. */
#ifndef ACTIVE_H
#define ACTIVE_H

#include "../qp/qp.h"

/* Of the step at `slot`, v = step + shift. One that is held has v = 0, and one that is passed costs
 * force v + l2 v^2 / 2. */
typedef struct {
    int stage, slot;
    bool passed;
    real shift, force, l2;
    real unit; /* how far it moves for a cost of about 1 */
    real v, multiplier;
    real gradient, stiffness, unforced, direction; /* active.c's own */
} active_limit;

typedef struct {
    qp_cost cost[HORIZON + 1];
    real unit[NZ];
    int count;
    active_limit limits[(HORIZON + 1) * (NX + NU + NH)];
} active_qp;

void ctl_find_units(const qp_problem *p, real *unit);

/* The first state is in qp->solution.step[0], and the gradient in a->cost. It overwrites the QP's
 * own inputs and their limits. */
solver_status ctl_solve_active(qp_solver *qp, active_qp *a);

#endif
