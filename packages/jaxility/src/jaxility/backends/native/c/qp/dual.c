/* A dual active-set method (after Goldfarb and Idnani, 1983) for bounds of every kind, on one
 * Riccati factorisation.
 *
 * It keeps a multiplier for each bound in its working set, and the minimiser of the Lagrangian. It
 * moves the multipliers until each such bound is met, drops any whose multiplier reaches zero, and
 * adds the most violated. Each step raises the dual cost, so it cannot cycle. It succeeds only when
 * the rolled-out solution meets every condition of optimality.
 *
 * The working set's cost grows as the cube of its size, so settled bounds are folded into the
 * factorisation instead. It starts again if one of those proves wrong, or if the set is full.
 */
#include "dual.h"

#define MAX_REFINEMENTS 3
/* The most bounds that are added at once. */
#define BATCH 8
/* So many rows cost as much as the interior point's factorisations. */
#define BULK (5 * NX)

/* Each variable's tolerance is in its own units: by how far it moves, and how far the multipliers
 * have had to bring it back, whose rounding it carries. The multipliers themselves are no measure,
 * since those of contradictory bounds grow without limit. */
static void measure_scales(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    real *scales = w->scales;
    vec most[SLOTS / LANES] = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        UNROLL_SMALL
        for (int b = 0; b < SLOTS / LANES; ++b) {
            most[b] = larger(vabs(load(&qp->solution.step[k][b * LANES])), most[b]);
        }
    }
    memcpy(scales, most, sizeof most);
    for (int i = 0; i < w->active; ++i) {
        real *scale = &scales[qp->problem.bounds[w->working_set[i].bound].slot];
        *scale = at_least(*scale, absolute(w->moved[i]) / 16);
    }
    /* One that should not move at all still takes up the rounding of the others. */
    if (!SINGLE_PRECISION) {
        vec level = {0};
        for (int j = 0; j < NZ; j += LANES) {
            level = larger(level, load(&scales[j]) * load(&qp->scales.root[j]));
        }
        axpy(scales, largest(level) * (real)1e-4, qp->scales.unit, NZ);
    }
}

/* Whether the solution just rolled out meets every bound in the working set. */
static bool measure_residuals(qp_solver *qp) {
    bool met = true;
    FOR_EACH_ACTIVE(&qp->work.of.dual, a) {
        const real softened = a->softness * a->dual;
        a->residual = margin(qp, a->stage, &qp->problem.bounds[a->bound]) + softened;
        met &= absolute(a->residual) <= tolerance(qp, a->bound) + TOLERANCE * softened;
    }
    return met;
}

/* Find the most violated bounds, measured by what it would cost to meet each. Returns how many are
 * violated in all. */
static int find_violated(qp_solver *qp, active_bound *worst) {
    real costs[BATCH];
    int count = 0, total = 0;
    for (int i = 0; i < qp->problem.all_bounds; ++i) {
        const qp_bound b = qp->problem.bounds[i];
        const real allowed = -tolerance(qp, i);
        for (int k = b.first; k < b.first + b.stages; ++k) {
            const real room = margin(qp, k, &b);
            if (room >= allowed || is_active(&qp->work.of.dual, k, i)) {
                continue;
            }
            const real cost = room * room / ctl_dual_curvature(qp, k, &qp->problem.bounds[i]);
            ++total;
            if (count == BATCH && cost <= costs[BATCH - 1]) {
                continue;
            }
            int place = count < BATCH ? count++ : BATCH - 1;
            for (; place > 0 && !(cost <= costs[place - 1]); --place) {
                costs[place] = costs[place - 1];
                worst[place] = worst[place - 1];
            }
            costs[place] = cost;
            worst[place] = (active_bound){
                .residual = room, .stage = (short)k, .bound = (short)i, .violated = b.l1 == 0};
        }
    }
    return total;
}

/* Move the multipliers towards zero residuals. Returns the one that blocks the step by reaching the
 * end of its range, or -1 if they get there. */
static int dual_step(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    real step[MAX_ACTIVE], length = 1, end = 0;
    int blocking = -1;
    ctl_dual_direction(w, step);
    for (int i = 0; i < w->active; ++i) {
        const active_bound *a = &w->working_set[i];
        const real most = a->violated ? (real)INFINITY : qp->problem.bounds[a->bound].l1;
        const real after = a->dual + length * step[i];
        if (after < 0 || after > most) {
            end = step[i] < 0 ? 0 : most;
            length = (end - a->dual) / step[i];
            blocking = i;
        }
    }
    for (int i = 0; i < w->active; ++i) {
        active_bound *a = &w->working_set[i];
        a->dual = i == blocking ? end : at_least(a->dual + length * step[i], 0);
        a->residual -= length * (a->residual + a->regularisation * step[i]);
    }
    return blocking;
}

/* A blocking bound is dropped, or crosses the kink of its L1 penalty. */
static void unblock(qp_solver *qp, int index) {
    dual_work *w = &qp->work.of.dual;
    active_bound a = w->working_set[index];
    const real l1 = qp->problem.bounds[a.bound].l1;
    ctl_drop_active(w, index);
    ctl_unsettle(&qp->work, a.stage, CHANGED);
    if (a.violated ? l1 > 0 : a.dual > 0) {
        a.dual = a.violated ? l1 : 0;
        a.violated = !a.violated;
        w->working_set[w->active] = a;
        ctl_add_active(qp, 1);
    }
}

static void add(qp_solver *qp, const active_bound *bounds, int count) {
    dual_work *w = &qp->work.of.dual;
    for (int i = 0; i < count; ++i) {
        w->working_set[w->active + i] = bounds[i];
        ctl_unsettle(&qp->work, bounds[i].stage, CHANGED);
    }
    ctl_add_active(qp, count);
}

static void finish(qp_solver *qp) {
    qp_work *work = &qp->work;
    ctl_save_duals(qp);
    for (int k = 0; k <= HORIZON; ++k) {
        block_copy(qp->solution.multipliers[k], work->duals[k], SLOTS);
    }
    qp->solution.method = DUAL_ACTIVE_SET;
    work->start = INPUT_ACTIVE_SET;
    FOR_EACH_ACTIVE(&work->of.dual, a) {
        ctl_note_active(work, a->stage, &qp->problem.bounds[a->bound]);
    }
    FOR_EACH_FOLD(&work->of.dual, f) {
        ctl_note_active(work, f->stage, &qp->problem.bounds[f->bound]);
    }
    work->start = ctl_favours_dual(qp) ? DUAL_ACTIVE_SET : work->start;
}

/* Sort the bounds anew, with the working set where there is most to do. */
static bool refold(qp_solver *qp, bool misled, const active_bound *violated, int count) {
    qp_work *work = &qp->work;
    for (int k = 0; k <= HORIZON; ++k) {
        work->unrest[k] = misled ? 0 : LESSER(work->unrest[k], CHANGED);
    }
    if (misled) {
        memset(work->duals, 0, sizeof work->duals);
        return ctl_restart_dual(qp);
    }
    for (int i = 0; i < count; ++i) {
        ctl_unsettle(work, violated[i].stage, URGENT);
    }
    ctl_review_folds(qp, true);
    ctl_save_duals(qp);
    return ctl_restart_dual(qp);
}

/* False if the bounds contradict each other, if rounding is in the way, if the budget is spent, or
 * if so many must change that the interior point is quicker. It may start from a solution that is
 * already `rolled_out` with no bound active. */
bool ctl_solve_dual(qp_solver *qp, bool rolled_out) {
    dual_work *w = &qp->work.of.dual;
    int left = qp->settings.dual_iterations, restarts = 0, refinements = 0, tolerated = INT_MAX;
    bool first = true, refined = false, refining = false;
    while (left-- > 0) {
        if (!rolled_out) {
            qp->solution.iterations += !refining; /* or a budget of one could never be enough */
            ctl_primal_step(qp);
        }
        rolled_out = false;
        measure_scales(qp);
        /* Until the old working set is met, what else is amiss says little. */
        const bool met = measure_residuals(qp), telling = met || !first;
        active_bound worst[BATCH];
        const int violated = telling ? find_violated(qp, worst) : 0;
        const fold_review folds = telling ? ctl_review_folds(qp, false) : (fold_review){0};
        const bool settled = met && violated == 0;
        if (settled && folds.wrong + folds.unmet == 0 && (refined || w->folds == 0)) {
            finish(qp);
            return true;
        }

        /* A few folds may be wrong only until the working set has settled, unless they spread. */
        const bool misled = folds.wrong > FEW_ACTIVE / 3 && 3 * folds.wrong > w->folds;
        const bool failed = folds.wrong > tolerated ||
                            (settled && (folds.wrong > 0 || refinements >= MAX_REFINEMENTS));
        tolerated = telling ? folds.wrong + 3 : INT_MAX;
        const int room = LESSER(MAX_ACTIVE - w->active, BATCH);
        if (violated > MAX_ACTIVE && violated > BULK && !failed && !misled && !is_spent(qp)) {
            return false;
        }
        first = misled || failed || (violated > 0 && room == 0);
        refining = settled && !first;
        if (first && !is_spent(qp)) {
            if (++restarts > DUAL_RESTARTS || !refold(qp, misled, worst, LESSER(violated, BATCH))) {
                return false;
            }
            refined = false;
            tolerated = INT_MAX;
            refinements = 0;
            continue;
        }

        if (violated > 0) {
            add(qp, worst, LESSER(violated, room));
        } else if (refinements++ > MAX_REFINEMENTS && !is_spent(qp)) {
            return false;
        } else if (refining) {
            ctl_refine_folds(qp);
            refined = true;
        }
        for (int index; left > 0 && (index = dual_step(qp)) >= 0; --left) {
            unblock(qp, index);
        }
        if (is_spent(qp) && !refining) {
            finish(qp);
            qp->work.start = DUAL_ACTIVE_SET; /* to carry on from these multipliers */
            break;
        }
    }
    return false;
}
