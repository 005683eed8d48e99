/* Where the dual method starts: from the last multipliers, moved on in time.
 *
 * A few active bounds all go into the working set. Of many, those at stages where the set has
 * lately changed do, and the rest are folded.
 */
#include "dual.h"

/* The working set needs some room to turn in. */
#define MOST_RESUMED (MAX_ACTIVE * 3 / 4)
/* The inputs barely move the first states, so no weight would hold those. */
#define NEVER_FOLDED 4
/* The last ones are new with each sample. */
#define TAIL 4
/* An event unsettles so many stages on either side. */
#define NEAR 2
/* Folds hide the variables' units, which are measured without them this often. */
#define UNITS_LAST 16

void ctl_unsettle(qp_work *work, int k, unrest level) {
    for (int near = k < NEAR ? 0 : k - NEAR; near <= k + NEAR && near <= HORIZON; ++near) {
        work->unrest[near] =
            (unsigned char)(work->unrest[near] > level ? work->unrest[near] : level);
    }
}

/* Of the solution just rolled out. */
void ctl_save_duals(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    for (int k = 0; k <= HORIZON; ++k) {
        block_zero(qp->work.duals[k], SLOTS);
    }
    FOR_EACH_ACTIVE(w, a) {
        const qp_bound *b = &qp->problem.bounds[a->bound];
        qp->work.duals[a->stage][b->slot] -= b->sign * whole_multiplier(&qp->problem, a);
    }
    FOR_EACH_FOLD(w, f) {
        const qp_bound *b = &qp->problem.bounds[f->bound];
        qp->work.duals[f->stage][b->slot] -= b->sign * ctl_fold_multiplier(qp, f);
    }
}

INLINE real last_multiplier(const qp_solver *qp, int k, const qp_bound *b) {
    return -b->sign * qp->work.duals[k][b->slot];
}

/* What is active early in a plan comes a stage nearer with each sample, but what is active late
 * stays with the horizon's end. The split that best explains the last sample serves for this one.
 */
static void move_on(qp_solver *qp) {
    qp_work *work = &qp->work;
    int split = 0;
    for (int k = 0, gained = 0, best = 0; k <= HORIZON; ++k) {
        uint32_t pattern = 0;
        FOR_BOUNDS_AT(&qp->problem, k, b) {
            pattern ^= (uint32_t)(last_multiplier(qp, k, b) > 0) << (b - qp->problem.bounds) % 32;
        }
        if (k < work->passed_stages) {
            gained +=
                k > 0 ? (pattern == work->patterns[k + 1]) - (pattern == work->patterns[k]) : 0;
            split = gained >= best ? k + 1 : split;
            best = gained > best ? gained : best;
        }
        work->patterns[k] = pattern;
        work->unrest[k] = (unsigned char)(LESSER(work->unrest[k], CHANGED) - (work->unrest[k] > 0));
    }
    memmove(work->duals, work->duals + 1, (size_t)split * sizeof work->duals[0]);
    for (int k = 0; k < split; ++k) {
        work->unrest[k] = work->unrest[k + (work->unrest[k + 1] > work->unrest[k])];
    }
    work->passed_stages = 0;
}

INLINE bool was_active(const qp_solver *qp, int k, const qp_bound *b) {
    return last_multiplier(qp, k, b) > 0 && !is_open(&qp->problem, k, b);
}

INLINE int unrest_at(const qp_solver *qp, int k) {
    return k < NEVER_FOLDED ? URGENT : k > HORIZON - TAIL ? CHANGED : qp->work.unrest[k];
}

/* The least unrest at which bounds go into the working set. */
static int least_unrest(const qp_solver *qp) {
    int counts[URGENT + 1] = {0}, total = 0;
    FOR_EACH_BOUND(&qp->problem, k, b) {
        counts[unrest_at(qp, k)] += was_active(qp, k, b);
    }
    for (int level = URGENT; level >= 0; --level) {
        total += counts[level];
        if (level < URGENT && total > (level == CHANGED ? MOST_RESUMED : FEW_ACTIVE)) {
            return level + 1;
        }
    }
    return 0;
}

/* Put the active bounds in folds, or just past the end of the empty working set. Returns how many
 * are there. */
static int sort_bounds(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    const int least = least_unrest(qp);
    int count = w->active = w->folds = 0;
    memset(w->is_active, 0, sizeof w->is_active);
    FOR_EACH_BOUND(&qp->problem, k, b) {
        if (!was_active(qp, k, b)) {
            continue;
        }
        const real y = last_multiplier(qp, k, b);
        const bool violated = b->l2 > 0 ? y > b->l1 : y >= b->l1 && !is_hard(b);
        const active_bound a = {.dual = !violated   ? y
                                        : b->l2 > 0 ? y - b->l1
                                                    : 0,
                                .stage = (short)k,
                                .bound = (short)(b - qp->problem.bounds),
                                .violated = violated};
        const bool folded = (unrest_at(qp, k) < least || count == MOST_RESUMED) && ctl_fold(qp, &a);
        if (!folded && count < MOST_RESUMED) {
            w->working_set[count++] = a;
        }
    }
    return count;
}

/* Factor the problem with its folds, and then the working set. False if that fails. */
bool ctl_restart_dual(qp_solver *qp) {
    qp_work *work = &qp->work;
    dual_work *w = &work->of.dual;
    const int count = sort_bounds(qp);
    if (w->folds == 0) {
        if (!ctl_factor_problem(qp)) {
            return false;
        }
    } else {
        work->factors = WITH_FOLDS;
        if (!ctl_riccati_backward(qp, ctl_folded_cost(qp), WHOLE_STEP, HORIZON - 1, HORIZON - 1)) {
            return false;
        }
    }
    for (int j = 0; j < INPUTS; ++j) {
        const bool real_input = j < HORIZON * NU;
        w->root[j] = real_input ? LIBM(sqrt)(work->inverse[j / NU][j % NU]) : 1;
        w->inverse_root[j] = 1 / w->root[j];
        w->slopes[j] = real_input ? work->riccati[j / NU].reduced[U0 + j % NU] : 0;
    }
    work->reduced = false; /* each primal step overwrites the inputs' slopes */
    for (int i = 0; i < MAX_ACTIVE; ++i) {
        w->free_rows[i] = (short)i;
    }
    ctl_add_active(qp, count);
    return true;
}

/* How far each bound's variables move along z. A row's own values would not do, since they may be
 * far away at the stages where it is switched off. */
static void measure_spans(const qp_problem *p, real *spans) {
    real ranges[NZ];
    for (int j = 0; j < NZ; j += LANES) {
        vec least = load(&p->stages[0].z[j]), most = least;
        for (int k = 1; k < HORIZON + (j < U0); ++k) {
            least = smaller(least, load(&p->stages[k].z[j]));
            most = larger(most, load(&p->stages[k].z[j]));
        }
        store(&ranges[j], most - least);
    }
    for (int i = 0; i < p->all_bounds; ++i) {
        const qp_bound *b = &p->bounds[i];
        spans[i] = is_on_row(b) ? (real)INFINITY : ranges[b->slot];
        for (int k = b->first, end = k + b->stages; is_on_row(b) && k < end; ++k) {
            const real span = spread(p, k, b, ranges);
            spans[i] = span > 0 || k + 1 == end ? at_most(spans[i], span) : spans[i];
        }
    }
}

/* False if the problem is not convex, or its folds are too stiff to factor. */
bool ctl_start_dual(qp_solver *qp) {
    memset(qp->work.fixed, 0, sizeof qp->work.fixed);
    if (qp->work.passed_stages > 0) {
        move_on(qp);
    }
    measure_spans(&qp->problem, qp->work.of.dual.spans);
    const bool known = qp->problem.keeps_units || ++qp->scales.age < UNITS_LAST;
    return (known || ctl_factor_problem(qp)) && ctl_restart_dual(qp);
}
