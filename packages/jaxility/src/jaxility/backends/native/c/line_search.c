/* Backtracking on an L1 merit function: the cost, plus each infeasibility at its price. */
#include "solver.h"

#define BACKTRACKS 12

typedef struct {
    real cost, infeasibility;
} merit;

/* What the trial point's constraints add. Soft and relaxed ones count as cost. */
static merit violations(solver *s, const prices *price, real length, bool relaxed) {
    merit m = {0, 0};
    FOR_EACH_CONSTRAINT(s, k, i) {
        const bound *b = &s->bounds[i];
        const real v = at_least(b->sign * (b->limit - trial(s, k)[b->slot]), 0);
        if (!is_hard(b)) {
            m.cost += v * (b->l1 + b->l2 / 2 * v);
        } else if (relaxed) {
            m.cost += v * v / (2 * b->give);
        } else {
            m.infeasibility += price->constraints * v;
        }
    }
    for (int i = 0; i < NX; ++i) {
        m.infeasibility += (1 - length) * price->gaps[i] * absolute(s->qp[0].step[i]);
    }
    return m;
}

/* The change in the QP's cost along its solution. */
static real modelled_change(const solver *s, real length) {
    real change = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        const terms *qp = &s->qp[k];
        real bend[NZ];
        times_hessian(s, k, qp->step, bend);
        change += length * (dot(qp->gradient, qp->step) + length / 2 * dot(bend, qp->step));
    }
    return change;
}

/* Without TERMS the QP's cost is the true one, and its change has far less rounding in it. */
static merit measure(solver *s, const prices *price, real length, bool relaxed) {
    ctl_set_trial(s, length);
    const real cost = TERMS ? ctl_evaluate_trial(s, 0, HORIZON + 1) : modelled_change(s, length);
    merit m = violations(s, price, length, relaxed);
    m.cost += cost;
    m.infeasibility += ctl_trial_gap(s, price->gaps);
    return m;
}

/* Powell's rule: at least the multiplier, and slow to fall. */
INLINE real repriced(real price, real least) {
    return at_least((price + least) / 2, least);
}

/* From the QP's multipliers, so that closing a harmless gap cannot pay for opening a costly one. */
static void update_prices(solver *s, prices *price) {
    if (s->all_holds > 0 && !s->curved) {
        ctl_reduce_with_holds(s);
    }
    const terms *last_solved = s->curved ? s->newton : s->qp;
    real costates[NX] = {0}, largest = 0, dual = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int i = 0; i < NX; ++i) {
            real costate = s->stages[k].reduced[i];
            for (int j = 0; j < NX; ++j) {
                costate += s->stages[k].P[i][j] * last_solved[k].step[j];
            }
            costates[i] = at_least(costates[i], absolute(costate));
            largest = at_least(largest, costates[i]);
        }
    }
    FOR_EACH_CONSTRAINT(s, k, i) {
        dual = s->curved && is_hard(&s->bounds[i]) ? at_least(dual, AT(s, k, i, dual)) : dual;
    }
    for (const hold *h = s->holds; h < s->holds + s->all_holds; ++h) {
        const bool priced = h->bound < s->first_on_input && is_hard(&s->bounds[h->bound]);
        dual = priced ? at_least(dual, h->force) : dual;
    }
    const real least = at_least((real)1e-3 * largest, EPSILON * s->stiffness);
    for (int i = 0; i < NX; ++i) {
        price->gaps[i] = repriced(price->gaps[i], at_least(costates[i], least));
    }
    price->constraints = repriced(price->constraints, at_least(dual, least));
}

/* Returns the length to take, or zero. `blind` says that rounding hides what the step can gain. */
real ctl_line_search(solver *s, prices *price, bool relaxed, bool *blind) {
    update_prices(s, price);
    const merit now = measure(s, price, 0, relaxed);
    const real soft = violations(s, price, 0, relaxed).cost;
    ctl_set_trial(s, 1);
    const real rise = modelled_change(s, 1) + violations(s, price, 1, relaxed).cost - soft;

    real gap_noise = 0;
    for (int k = 1; k <= HORIZON; ++k) {
        for (int j = 0; j < NX; ++j) {
            gap_noise += EPSILON * price->gaps[j] * absolute(s->stages[k].z[j]);
        }
    }
    /* Raise the prices if that is what it takes for the step to be clearly one of descent. */
    const real penalty =
        now.infeasibility > gap_noise ? at_least(2 * rise / now.infeasibility, 1) : 1;
    const real promised = penalty * now.infeasibility - rise;
    const real noise = penalty * gap_noise + 4 * EPSILON * now.cost;
    *blind = (promised - noise) * (1 + s->damping) < 8 * noise;

    real length = 1;
    for (int attempt = 0; attempt < BACKTRACKS; ++attempt, length /= 2) {
        const merit m = measure(s, price, length, relaxed);
        const real gained = penalty * (now.infeasibility - m.infeasibility) + (now.cost - m.cost);
        if (gained + noise >= (real)0.1 * length * promised) {
            return length;
        }
    }
    return 0;
}
