/* The dual method's working set, and the factors L D L' of its dual Hessian.
 *
 * A bound's row says how its margin answers each input, given the Riccati feedback after it. The
 * inputs are scaled so that the Hessian is the identity, so a unit multiplier on one bound moves
 * another by the product of their rows.
 */
#include "dual.h"

/* Added to the matrix alone. A row that depends on the others then gives a very long step, which
 * ends where one of them is dropped. */
#define REGULARISATION BY_PRECISION(1e-13, 1e-6)

INLINE ldl factors(dual_work *w) {
    return (ldl){w->L, w->D, MAX_ACTIVE, w->active};
}

/* The inputs after a bound's stage cannot move it. */
INLINE int row_length(const active_bound *a) {
    return (a->stage < HORIZON ? a->stage + 1 : HORIZON) * NU;
}

/* The product of `row`, which is zero past this length, with each of the first rows. */
INLINE void rows_times(const dual_work *w, int count, const real *row, int length, real *products) {
    for (int first = 0; first < count; first += LANES) {
        const real *rows[LANES];
        int longest = 0;
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            const active_bound *a = &w->working_set[LESSER(first + lane, count - 1)];
            rows[lane] = w->rows[a->row];
            longest = row_length(a) > longest ? row_length(a) : longest;
        }
        store(&products[first], dots(rows, row, LESSER(longest, length)));
    }
}

static void append(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    active_bound *a = &w->working_set[w->active];
    const qp_bound *b = &qp->problem.bounds[a->bound];
    real *products = &w->L[w->active * MAX_ACTIVE];
    rows_times(w, w->active + 1, w->rows[a->row], row_length(a), products);

    /* A bound that no input can move still needs a scale. */
    const real estimate = ctl_dual_curvature(qp, a->stage, b), usual = estimate > 0 ? estimate : 1;
    const real own = at_least(products[w->active], EPSILON * EPSILON * usual);
    /* Past a penalty that is all L1, the multiplier all but stops growing. */
    a->softness = !a->violated ? 0 : b->l2 > 0 ? 1 / b->l2 : (own + usual) / EPSILON / EPSILON;
    a->regularisation = REGULARISATION * own;
    ldl_append(factors(w), own + a->softness, a->regularisation);
    toggle_active(w, a->stage, a->bound);
    ++w->active;
}

/* Take in so many bounds, which have been put just past the end of the set. */
void ctl_add_active(qp_solver *qp, int count) {
    dual_work *w = &qp->work.of.dual;
    for (int i = w->active; i < w->active + count; ++i) {
        w->working_set[i].row = w->free_rows[i];
    }
    for (; count > 0; count -= LANES) {
        const int lanes = LESSER(count, LANES);
        ctl_riccati_rows(qp, &w->working_set[w->active], lanes);
        for (int lane = 0; lane < lanes; ++lane) {
            append(qp);
        }
    }
}

void ctl_drop_active(dual_work *w, int index) {
    real scratch[2 * MAX_ACTIVE];
    active_bound *a = &w->working_set[index];
    ldl_remove(factors(w), index, scratch);
    toggle_active(w, a->stage, a->bound);
    w->free_rows[--w->active] = a->row;
    for (int i = 0; i < w->active - index; ++i) {
        a[i] = a[i + 1];
    }
}

/* The change of multipliers that would bring every residual to zero. */
void ctl_dual_direction(dual_work *w, real *step) {
    for (int i = 0; i < PADDED(w->active); ++i) {
        step[i] = i < w->active ? -w->working_set[i].residual : 0;
    }
    ldl_solve(factors(w), step);
}

/* Roll out the minimiser of the Lagrangian at the present multipliers. */
void ctl_primal_step(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    real *change = w->change;
    block_zero(change, INPUTS);
    FOR_EACH_ACTIVE(w, a) {
        axpy(change, whole_multiplier(&qp->problem, a), w->rows[a->row], row_length(a));
    }
    rows_times(w, w->active, change, INPUTS, w->moved);
    for (int j = 0; j < INPUTS; j += LANES) {
        store(&change[j], load(&w->slopes[j]) - load(&change[j]) * load(&w->inverse_root[j]));
    }
    for (int k = 0; k < HORIZON; ++k) {
        memcpy(&qp->work.riccati[k].reduced[U0], &change[k * NU], NU * sizeof(real));
    }
    ctl_riccati_forward(qp, qp->solution.step, WHOLE_STEP);
}

/* Add the Newton step that has just been reduced to every later primal step. */
void ctl_correct_slopes(qp_solver *qp) {
    dual_work *w = &qp->work.of.dual;
    for (int j = 0; j < HORIZON * NU; ++j) {
        const real slope = qp->work.riccati[j / NU].reduced[U0 + j % NU];
        w->slopes[j] += slope;
        w->change[j] = -slope * w->root[j];
    }
    rows_times(w, w->active, w->change, INPUTS, w->moved);
    for (int i = 0; i < w->active; ++i) {
        w->working_set[i].residual += w->moved[i];
    }
}
