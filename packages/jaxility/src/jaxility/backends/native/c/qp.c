/* The QP, by the cheapest of three methods that can solve it.
 *
 * While only inputs meet their bounds, an active set revises them all at once. It usually ends in
 * one pass, but it may cycle and knows no other constraint. The dual method knows them all, but
 * takes them up one at a time and has room for only so many. The interior point covers the rest,
 * and alone can tell that a problem is infeasible. The first two start from the last QP's solution.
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

/* Choose the next QP's method, from the bounds that hold in this one. */
static void note_holds(solver *s) {
    s->constrained = false;
    for (const hold *h = s->holds; h < s->holds + s->all_holds; ++h) {
        const bound *b = &s->bounds[h->bound];
        if (h->bound < s->first_on_input) {
            s->constrained = true;
        } else {
            s->active[h->stage][b->slot - U0] = b->sign > 0 ? -1 : 1;
        }
    }
}

static bool factor(solver *s) {
    if (s->constrained) {
        memset(s->active, 0, sizeof s->active);
    }
    if (s->curved || ITERATIONS > 1) {
        ctl_reset_curvature(s);
    }
    const bool positive = ctl_riccati_factor(s, s->qp, HORIZON - 1);
    if (positive && s->constrained) {
        ctl_resume_holds(s);
    }
    return positive;
}

/* The work that does not depend on the first state. */
int ctl_factor_qp(solver *s) {
    return s->crowded || factor(s) ? CTL_OK : CTL_FACTORISATION_FAILED;
}

static bool solve_quickly(solver *s) {
    if (!s->constrained) {
        s->all_holds = 0;
        if (solve_active_set(s)) {
            return true;
        }
        s->constrained = true;
        if (!factor(s)) {
            return false;
        }
    }
    if (!ctl_solve_dual(s)) {
        return false;
    }
    note_holds(s);
    return true;
}

/* Leaves the solution in s->qp[].step; with CTL_INFEASIBLE, that of the relaxed problem. */
int ctl_solve_qp(solver *s) {
    if (!s->crowded && solve_quickly(s)) {
        return CTL_OK;
    }
    s->crowded = true;
    const int status = ctl_solve_interior(s, false);
    if (status == CTL_OK || s->first_on_input == 0) {
        return status;
    }
    /* Bounds that are only just out of reach can exhaust the iterations before there is a proof. */
    const int relaxed = ctl_solve_interior(s, true);
    s->crowded = true;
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
