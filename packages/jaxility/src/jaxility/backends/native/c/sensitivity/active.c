/* The Riccati recursion fixes an input at its bound exactly. Any other equality is a stiff spring,
 * and conjugate gradients find the multipliers that leave each spring at rest: an augmented
 * Lagrangian, factored once. It does not mind equalities that repeat one another. */
#include "active.h"

/* Of a spring, in its own unit. Stiffer ones leave less to do, and lose more digits. */
#define SOFTEST 1e6
#define STIFFEST 1e13
#define MOST_ITERATIONS 100

/* From each variable's own curvature, or that of the states which it moves. */
void ctl_find_units(const qp_problem *p, real *unit) {
    real curvature[NX + NU] = {0}, least = (real)INFINITY;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < (k < HORIZON ? NX + NU : NX); ++j) {
            curvature[j] = at_least(absolute(hessian_at(p, k)[j][slot(j)]), curvature[j]);
        }
    }
    for (int j = 0; j < NX + NU; ++j) {
        real own = curvature[j];
        for (int i = 0; i < NX; ++i) {
            const real slope = p->stages[0].AB[i][slot(j)];
            own += i == j ? 0 : slope * slope * curvature[i];
        }
        unit[slot(j)] = own;
        least = own > 0 ? at_most(own, least) : least;
    }
    for (int j = 0; j < NX + NU; ++j) {
        const real own = unit[slot(j)];
        unit[slot(j)] = 1 / sqrt(own > 0 ? own : isfinite(least) ? least : 1);
    }
}

#define FOR_ACTIVE(a, c) for (active_limit *c = (a)->limits; c < (a)->limits + (a)->count; ++c)

INLINE bool is_fixed(const active_limit *c) {
    return c->slot >= U0 && c->slot < NZ;
}

INLINE bool is_spring(const active_limit *c) {
    return !c->passed && !is_fixed(c);
}

static void fix_inputs(qp_solver *qp, active_qp *a) {
    qp_problem *p = &qp->problem;
    memset(qp->work.fixed, 0, sizeof qp->work.fixed);
    for (int k = 0; k < HORIZON; ++k) {
        for (int j = U0; j < U0 + NU; ++j) {
            p->stages[k].z[j] = 0;
            p->limits[k][LOWER][j] = -(real)INFINITY;
            p->limits[k][UPPER][j] = (real)INFINITY;
        }
    }
    FOR_ACTIVE(a, c) {
        if (is_fixed(c)) {
            qp->work.fixed[c->stage][c->slot - U0] = 1;
            p->limits[c->stage][LOWER][c->slot] = p->limits[c->stage][UPPER][c->slot] = -c->shift;
        }
    }
}

/* With each spring pulled by its multiplier, or if `along` is not zero by so much of its direction.
 * A fixed input has a spring too, which is at rest and only makes its pivot positive. */
static bool solve(qp_solver *qp, active_qp *a, real along, bool factor) {
    FOR_ACTIVE(a, c) {
        const real pull = !is_spring(c) ? c->force : along ? along * c->direction : c->multiplier;
        a->cost[c->stage].gradient[c->slot] = c->gradient + pull + c->stiffness * c->shift;
        a->cost[c->stage].diagonal[c->slot] = c->stiffness;
    }
    const int last = HORIZON - 1;
    if (!ctl_riccati_backward(qp, a->cost, WHOLE_STEP, last, factor ? last : NO_STAGE)) {
        return false;
    }
    ctl_riccati_forward(qp, qp->solution.step, REVISED_SET);
    return true;
}

INLINE real stretch(const qp_solver *qp, const active_limit *c) {
    return qp->solution.step[c->stage][c->slot] + c->shift;
}

/* The square of the largest step, with each variable in its unit. */
static real squared_size(const qp_solver *qp, const real *unit) {
    real size = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NX + NU; ++j) {
            size = at_least(absolute(qp->solution.step[k][slot(j)]) / unit[slot(j)], size);
        }
    }
    return size * size;
}

static real energy(active_qp *a) {
    real total = 0;
    FOR_ACTIVE(a, c) {
        total += is_spring(c) ? c->stiffness * c->v * c->v : 0;
    }
    return total;
}

/* False if no step meets all the equalities. */
static bool relax_springs(qp_solver *qp, active_qp *a, real stiffness) {
    FOR_ACTIVE(a, c) {
        c->unforced = c->v = stretch(qp, c);
        c->direction = c->stiffness * c->v;
    }
    const real first = energy(a);
    if (!(first > 0)) {
        return true;
    }
    const real size = stiffness * squared_size(qp, a->unit);
    real left = first;
    for (int n = 0; n < MOST_ITERATIONS && left > 1e-20 * first + 1e-26 * size; ++n) {
        /* The answer to a direction is a difference, so it is taken at the size of the first. */
        real length = 0, curvature = 0;
        FOR_ACTIVE(a, c) {
            length += is_spring(c) ? c->direction * c->direction / c->stiffness : 0;
        }
        const real along = sqrt(first / length);
        solve(qp, a, along, false);
        FOR_ACTIVE(a, c) {
            curvature += is_spring(c) ? c->direction * (c->unforced - stretch(qp, c)) / along : 0;
        }
        if (!(curvature > 1e-11 * length)) {
            break;
        }
        FOR_ACTIVE(a, c) {
            c->multiplier += left / curvature * c->direction;
            c->v -= left / curvature * (c->unforced - stretch(qp, c)) / along;
        }
        const real before = left;
        left = energy(a);
        FOR_ACTIVE(a, c) {
            c->direction = c->stiffness * c->v + left / before * c->direction;
        }
    }
    solve(qp, a, 0, false);
    FOR_ACTIVE(a, c) {
        c->v = stretch(qp, c);
    }
    return energy(a) <= 1e-12 * first + 1e-18 * size;
}

solver_status ctl_solve_active(qp_solver *qp, active_qp *a) {
    fix_inputs(qp, a);
    FOR_ACTIVE(a, c) {
        c->gradient = a->cost[c->stage].gradient[c->slot];
        c->force = c->passed ? c->force : 0;
        c->multiplier = 0;
    }
    for (real stiffness = SOFTEST; stiffness < STIFFEST; stiffness *= 1e3) {
        FOR_ACTIVE(a, c) {
            c->stiffness = c->passed ? c->l2 : stiffness / (c->unit * c->unit);
        }
        if (solve(qp, a, 0, true)) {
            const bool met = relax_springs(qp, a, stiffness);
            FOR_ACTIVE(a, c) {
                c->multiplier = is_fixed(c)
                                    ? qp->solution.multipliers[c->stage][c->slot]
                                    : (c->passed ? c->force : c->multiplier) + c->stiffness * c->v;
            }
            return met ? SOLVED : INFEASIBLE;
        }
    }
    return NOT_CONVEX;
}
