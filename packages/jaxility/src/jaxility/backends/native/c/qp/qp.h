/* The solver of problem.h's QP. Starting from zeroed memory, give it settings and a problem, then:
 *
 *     ctl_list_bounds(qp);         after each change of bounds or penalties
 *     ctl_factor_qp(qp);           the work that needs no first state
 *     ctl_solve_qp(qp, x0);        once for each factorisation
 */
#ifndef QP_H
#define QP_H

#include <limits.h>

#include "workspace.h"

#define QP_TOLERANCE BY_PRECISION(1e-8, 1e-4)

/* The most iterations of each method. With none, an active-set method gives way to the next. */
typedef struct {
    int input_iterations, dual_iterations, interior_iterations;
    int budget; /* of all together, after which a solve ends with what it has */
} qp_settings;

#define QP_DEFAULT_SETTINGS                                                                        \
    ((qp_settings){INPUT_ITERATIONS, DUAL_ITERATIONS, INTERIOR_ITERATIONS, INT_MAX})

/* A slot's multiplier y is positive at its upper bound and negative at its lower, so that
 *
 *     (H + diagonal) dz[k] + gradient + [I C'] y[k] + [A B]' costate[k+1] = (costate[k], 0).
 */
typedef struct {
    qp_vector step[HORIZON + 1], multipliers[HORIZON + 1];
    qp_method method; /* that found it */
    int iterations;
    bool has_costates; /* whether they have been recovered */
} qp_solution;

/* What is large and what is small, for each variable in its own units. See scales.c. */
typedef struct {
    real root[NZ];     /* of the cost to go's curvature, so root * change is in no one's units */
    real unit[NZ];     /* its inverse, with a stand-in for a state that costs nothing */
    real size[NZ];     /* how far the variable moves along z + dz, or stands from its centre */
    real rounding[NZ]; /* in the variable alone */
    real scale[NZ], noise[NZ]; /* those two, with a part of the other variables' */
    real level;                /* the largest root * size */
    int age;                   /* of root and unit, in factorisations */
    bool cancels;              /* whether dz is far larger than z + dz */
} qp_scales;

struct qp_solver {
    qp_problem problem;
    qp_settings settings;
    qp_work work;
    qp_solution solution;
    qp_scales scales;
};

/* How far inside a bound the solution is. */
INLINE real margin(const qp_solver *qp, int k, const qp_bound *b) {
    const real z = qp->problem.stages[k].z[b->slot];
    return b->sign * ((z - limit_of(&qp->problem, k, b)) + qp->solution.step[k][b->slot]);
}

/* Of this side alone. */
INLINE real multiplier(const qp_solver *qp, int k, const qp_bound *b) {
    return at_least(-b->sign * qp->solution.multipliers[k][b->slot], 0);
}

INLINE bool is_spent(const qp_solver *qp) {
    return qp->solution.iterations >= qp->settings.budget;
}

/* bounds.c */
void ctl_list_bounds(qp_solver *qp);
bool ctl_meets_hard_constraints(const qp_solver *qp, real relative);

/* qp.c */
bool ctl_factor_qp(qp_solver *qp);
bool ctl_reuse_factors(qp_solver *qp);
void ctl_forget_units(qp_solver *qp);
bool ctl_factor_if_convex(qp_solver *qp, const real *least_pivots);
solver_status ctl_solve_qp(qp_solver *qp, const real *x0);
void ctl_recover_costates(qp_solver *qp);
void ctl_costate(const qp_solver *qp, int k, real *costate);
real ctl_relaxed_cost(const qp_solver *qp, const qp_bound *b, real by);
void ctl_shift_qp(qp_solver *qp, int stages);
void ctl_forget_qp(qp_solver *qp);

/* scales.c */
bool ctl_measure_sizes(qp_solver *qp);
real ctl_allowance(const qp_solver *qp, int k, const qp_bound *b, real relative);

/* Whether a violation is within `relative` of what the bound bounds. False of NaN. */
INLINE bool tolerates(const qp_solver *qp, int k, const qp_bound *b, real by, real relative) {
    return by <= 0 || by <= ctl_allowance(qp, k, b, relative);
}

#endif
