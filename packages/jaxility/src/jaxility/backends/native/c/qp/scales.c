/* What is large and what is small, for each variable in its own units. Every threshold in the
 * solver is a multiple of these, so that the answer does not depend on the user's units. */
#include "qp.h"

/* A variable that hardly moves is judged by this share of the others' size, at equal cost. */
#define SHARE ((real)0.03)
/* The root of a cost that is about to lose its digits, as when a state decays for ever. */
#define NEGLIGIBLE BY_PRECISION(1e-145, 1e-16)

/* A state that costs nothing still takes an input to move it, perhaps through other such states. */
static void fill_costless_units(qp_solver *qp) {
    real *unit = qp->scales.unit;
    for (int sweep = 0, filled = 1; sweep < NX && filled; ++sweep) {
        filled = 0;
        for (int i = 0; i < NX; ++i) {
            if (unit[i] == 0) {
                for (int j = 0; j < NZ; ++j) {
                    unit[i] += absolute(qp->problem.stages[0].AB[i][j]) * (j == i ? 0 : unit[j]);
                }
                filled += unit[i] > 0;
            }
        }
    }
}

/* For when the weights have changed. */
void ctl_forget_units(qp_solver *qp) {
    qp->scales.age = INT_MAX / 2;
}

/* From a factorisation that has no barriers or folds in it. */
void ctl_measure_units(qp_solver *qp) {
    qp_scales *c = &qp->scales;
    bool costless = false;
    c->age = 0;
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        const bool weighed = qp->work.riccati[1].P[i][i] > 0;
        c->root[i] = weighed ? LIBM(sqrt)(qp->work.riccati[1].P[i][i]) : 0;
        c->unit[i] = weighed ? 1 / c->root[i] : 0;
        costless |= !weighed;
    }
    UNROLL_SMALL
    for (int j = U0; j < U0 + NU; ++j) {
        c->unit[j] = LIBM(sqrt)(absolute(qp->work.inverse[0][j - U0]));
        c->root[j] = 1 / c->unit[j];
    }
    if (costless) {
        fill_costless_units(qp);
    }
}

/* Of z + dz. False if that is not finite. */
bool ctl_measure_sizes(qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    qp_vector *step = qp->solution.step;
    qp_scales *c = &qp->scales;
    vec level = {0}, noise = {0}, total = {0};
    real strides[NZ];
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        const vec first = load(&p->stages[0].z[j]) + load(&step[0][j]);
        const int last = j < U0 ? HORIZON : HORIZON - 1;
        vec motion = {0}, moved = vabs(load(&step[0][j]));
        for (int k = 1; k <= last; ++k) {
            motion += vabs(load(&p->stages[k].z[j]) + load(&step[k][j]) - first);
            moved += vabs(load(&step[k][j]));
        }
        /* Neither an offset of the coordinates nor a distant centre makes a variable large. */
        const vec error = vabs(first - load(&p->centre[j]));
        const vec standing = smaller(larger(vabs(first), (real)1e-3 * error), error);
        const vec size = motion * ((real)2 / HORIZON) + standing;
        const vec rounding = ROUND_OFF * (vabs(first) + size + load(&p->summands[j]));
        store(&c->size[j], size);
        store(&c->rounding[j], rounding);
        level = larger(level, size * load(&c->root[j]));
        noise = larger(noise, rounding * load(&c->root[j]));
        store(&strides[j], moved);
        total += size * load(&c->root[j]) * size;
    }
    c->level = largest(level);
    const real shared = SHARE * c->level, blur = at_least(largest(noise), NEGLIGIBLE);
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        store(&c->scale[j], load(&c->size[j]) + shared * load(&c->unit[j]));
        store(&c->noise[j], load(&c->rounding[j]) + blur * load(&c->unit[j]));
    }
    vec excess = {0};
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        const vec usual = load(&c->scale[j]) + load(&c->noise[j]);
        excess = larger(excess, load(&strides[j]) - 300 * HORIZON * usual);
    }
    c->cancels = largest(excess) > 0;
    /* However little an input costs, its whole range is large. */
    UNROLL_SMALL
    for (int j = U0; j < U0 + NU; ++j) {
        const real range = p->range[j - U0];
        c->scale[j] = at_most(c->scale[j], c->size[j] + range);
        c->noise[j] = at_most(c->noise[j], c->rounding[j] + QP_TOLERANCE * range);
    }
    return isfinite(lane_sum(total) + c->level * c->level);
}

/* The other variables count only for what the QP can resolve: a bound on a variable that costs
 * little is no less a bound. */
static real own_allowance(const qp_solver *qp, int k, int j, real relative) {
    const qp_scales *c = &qp->scales;
    real allowed =
        relative * c->size[j] + c->rounding[j] + QP_TOLERANCE / 3 * (c->scale[j] - c->size[j]);
    for (int from = 0; j < NX && k > 0 && from < NZ; ++from) {
        const real moved = SHARE * relative * c->size[from] + c->rounding[from];
        allowed += from == j ? 0 : absolute(qp->problem.stages[k - 1].AB[j][from]) * moved;
    }
    return allowed;
}

/* By how much a bound may be violated at stage k: `relative` of what it bounds, and rounding. */
real ctl_allowance(const qp_solver *qp, int k, const qp_bound *b, real relative) {
    if (!is_on_row(b)) {
        return own_allowance(qp, k, b->slot, relative);
    }
    real allowed =
        is_open(&qp->problem, k, b) ? 0 : ROUND_OFF * absolute(limit_of(&qp->problem, k, b));
    FOR_EACH_ENTRY(b->slot - NZ, e) {
        allowed += absolute(qp->problem.C[k][e]) * own_allowance(qp, k, row_slot[e], relative);
    }
    return allowed;
}

INLINE real own_curvature(const qp_solver *qp, int k, int j, bool by_units) {
    const real usual = qp->scales.unit[j] * qp->scales.unit[j];
    if (j >= U0) {
        return k == HORIZON ? 0 : by_units ? usual : qp->work.inverse[k][j - U0];
    }
    /* An indefinite cost to go may pass through zero, where it says nothing of the state. */
    const real own = by_units ? 0 : qp->work.riccati[k].P[j][j];
    return (qp->problem.keeps_units ? own * usual > (real)1e-4 : own > 0) ? 1 / own : usual;
}

INLINE real curvature_of(const qp_solver *qp, int k, const qp_bound *b, bool by_units) {
    if (!is_on_row(b)) {
        return own_curvature(qp, k, b->slot, by_units);
    }
    real curvature = 0;
    FOR_EACH_ENTRY(b->slot - NZ, e) {
        const real slope = qp->problem.C[k][e];
        curvature += slope * slope * own_curvature(qp, k, row_slot[e], by_units);
    }
    return curvature;
}

/* As below, from the units alone. Zero if nothing moves it. */
real ctl_usual_curvature(const qp_solver *qp, int k, const qp_bound *b) {
    return curvature_of(qp, k, b, true);
}

/* Roughly the dual Hessian's diagonal: how far a unit multiplier moves what a bound bounds. Zero
 * if nothing moves that, and it is within the bound. */
real ctl_dual_curvature(const qp_solver *qp, int k, const qp_bound *b) {
    const real curvature = curvature_of(qp, k, b, qp->work.factors == WITH_FOLDS);
    if (curvature > 0) {
        return curvature;
    }
    /* Nothing moves it, so any figure will do that makes its violation an ordinary one. */
    const real ratio = at_most(margin(qp, k, b), 0) / qp->scales.level;
    return ratio * ratio > 0 && isfinite(ratio * ratio) ? ratio * ratio : 0;
}
