/* Active bounds that are folded into the Riccati recursion, so that they cost the same however many
 * they are. Each adds an augmented Lagrangian's terms to its stage,
 *
 *     weight * margin^2 / 2 - dual * margin,
 *
 * and so has the multiplier dual - weight * margin. A violated soft bound's weight is its own l2.
 * Any other's is so stiff that it holds the bound, and one step of iterative refinement then makes
 * up for the digits that this costs the factors.
 */
#include "dual.h"

/* Relative to the cost to go. */
#define STIFFNESS BY_PRECISION(1e9, 1e3)

/* False if the bound has no scale to be stiff by. */
bool ctl_fold(qp_solver *qp, const active_bound *a) {
    dual_work *w = &qp->work.of.dual;
    const qp_bound *b = &qp->problem.bounds[a->bound];
    const real stiff = STIFFNESS / ctl_usual_curvature(qp, a->stage, b);
    if (!isfinite(stiff) || (a->violated && b->l2 > stiff)) {
        return false;
    }
    w->folded[w->folds++] = (folded_bound){a->violated ? 0 : a->dual, a->violated ? b->l2 : stiff,
                                           a->stage, a->bound, a->violated};
    toggle_active(w, a->stage, a->bound);
    return true;
}

INLINE real slope_at(const qp_bound *b, const folded_bound *f, real room) {
    return b->sign * (f->weight * room - f->dual - (f->violated ? b->l1 : 0));
}

const qp_cost *ctl_folded_cost(qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    dual_work *w = &qp->work.of.dual;
    memcpy(w->cost, p->cost, sizeof w->cost);
    FOR_EACH_FOLD(w, f) {
        const qp_bound *b = &p->bounds[f->bound];
        const real room = -violation(p, f->stage, b, p->stages[f->stage].z);
        w->cost[f->stage].gradient[b->slot] += slope_at(b, f, room);
        w->cost[f->stage].diagonal[b->slot] += f->weight;
    }
    return w->cost;
}

/* With `unfolding`, the stages of those that fail are unsettled. */
fold_review ctl_review_folds(qp_solver *qp, bool unfolding) {
    fold_review review = {0};
    FOR_EACH_FOLD(&qp->work.of.dual, f) {
        const qp_bound *b = &qp->problem.bounds[f->bound];
        const real room = margin(qp, f->stage, b), dual = f->dual - f->weight * room;
        const real allowed = tolerance(qp, f->bound);
        const bool wrong = f->violated ? !(room <= allowed) : !(dual >= 0 && dual <= b->l1);
        /* The margin carries the rounding of the forces that balance there. */
        const bool unmet =
            !f->violated && f->weight * (absolute(room) - allowed) > 4 * EPSILON * STIFFNESS * dual;
        review.wrong += wrong;
        review.unmet += unmet && !wrong;
        if (unfolding && (wrong || unmet)) {
            ctl_unsettle(&qp->work, f->stage, URGENT);
        }
    }
    return review;
}

/* One that is out of range gives a value to start again from. */
real ctl_fold_multiplier(const qp_solver *qp, const folded_bound *f) {
    const qp_bound *b = &qp->problem.bounds[f->bound];
    const real room = margin(qp, f->stage, b), dual = f->dual - f->weight * room;
    if (!f->violated) {
        return dual > b->l1 ? b->l1 / 2 : at_least(dual, 0);
    }
    return room > tolerance(qp, f->bound) ? b->l1 / 2 : b->l1 + at_least(dual, 0);
}

/* Each takes its multiplier as its dual, and a Newton step follows from the true gradient. */
void ctl_refine_folds(qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    dual_work *w = &qp->work.of.dual;
    ctl_cost_from_solution(qp, w->cost);
    FOR_EACH_ACTIVE(w, a) {
        const qp_bound *b = &p->bounds[a->bound];
        w->cost[a->stage].gradient[b->slot] -= b->sign * whole_multiplier(p, a);
    }
    FOR_EACH_FOLD(w, f) {
        const qp_bound *b = &p->bounds[f->bound];
        const real room = margin(qp, f->stage, b);
        f->dual -= f->violated ? 0 : f->weight * room;
        w->cost[f->stage].gradient[b->slot] += slope_at(b, f, room);
    }
    ctl_riccati_backward(qp, w->cost, NEWTON_STEP, HORIZON - 1, NO_STAGE);
    ctl_correct_slopes(qp);
}
