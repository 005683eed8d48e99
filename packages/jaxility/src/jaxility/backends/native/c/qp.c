/* The QP: a warm-started active set on the input bounds, with an interior point behind it.
 *
 * The active-set method revises every input's bound at once. It usually ends in one pass and then
 * is exact, but it may cycle and knows no other constraint. The interior point covers both.
 */
#include "solver.h"

#define ACTIVE_SET_ITERATIONS 12

static bool meets_constraints(const solver *s, bool only_hard) {
    FOR_EACH_CONSTRAINT(s, k, i) {
        const bound *b = &s->bounds[i];
        if (!(margin(s, k, b) >= 0) && (is_hard(b) || !only_hard)) {
            return false;
        }
    }
    return true;
}

static bool solve_active_set(solver *s) {
    for (int iteration = 0; iteration < ACTIVE_SET_ITERATIONS; ++iteration) {
        ++s->qp_iterations;
        const int last = ctl_riccati_forward(s, s->qp, true);
        if (last < 0) {
            return s->first_on_input == 0 || meets_constraints(s, false);
        }
        if (!ctl_riccati_factor(s, s->qp, last)) {
            break;
        }
    }
    return false;
}

/* The work that does not depend on the first state. */
int ctl_factor_qp(solver *s) {
    if (s->constrained) {
        return CTL_OK;
    }
    if (s->curved || ITERATIONS > 1) {
        ctl_reset_curvature(s);
    }
    return ctl_riccati_factor(s, s->qp, HORIZON - 1) ? CTL_OK : CTL_FACTORISATION_FAILED;
}

/* Leaves the solution in s->qp[].step; with CTL_INFEASIBLE, that of the relaxed problem. */
int ctl_solve_qp(solver *s) {
    if (!s->constrained && solve_active_set(s)) {
        return CTL_OK;
    }
    const int status = ctl_solve_interior(s, false);
    if (status == CTL_OK || s->first_on_input == 0) {
        return status;
    }
    /* Bounds that are only just out of reach can exhaust the iterations before there is a proof. */
    const int relaxed = ctl_solve_interior(s, true);
    if (relaxed != CTL_OK) {
        return relaxed;
    }
    return status != CTL_INFEASIBLE && meets_constraints(s, true) ? CTL_OK : CTL_INFEASIBLE;
}

/* Remove the barriers from the diagonal of the Hessian, and leave the damping. */
void ctl_reset_curvature(solver *s) {
    for (int k = 0; k <= HORIZON; ++k) {
        real *curvature = s->stages[k].curvature;
        memset(curvature, 0, sizeof s->stages[k].curvature);
        for (int j = 0; s->damping > 0 && j < NX + NU; ++j) {
            curvature[slot(j)] = s->damping * hessian_at(s, k < HORIZON ? k : k - 1)[j][slot(j)];
        }
    }
#if ITERATIONS > 1
    for (int k = 0; k < HORIZON; ++k) {
        for (int j = 0; j < NU; ++j) {
            const real own = hessian_at(s, k)[NX + j][U0 + j];
            s->stages[k].curvature[U0 + j] += s->swings[k][j].damping * own;
        }
    }
#endif
    s->curved = false;
}
