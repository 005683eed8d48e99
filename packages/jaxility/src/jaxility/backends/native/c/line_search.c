/* Backtracking on an L1 merit function: cost + penalty * infeasibility. */
#include "solver.h"

#define BACKTRACKS 12

typedef struct {
    real cost, infeasibility;
} merit;

/* What the trial point's constraints add. Soft and relaxed ones count as cost. */
static merit violations(solver *s, real length, bool relaxed) {
    merit m = {0, 0};
    FOR_EACH_CONSTRAINT(s, k, i) {
        const bound *b = &s->bounds[i];
        const real v = at_least(b->sign * (b->limit - trial(s, k)[b->slot]), 0);
        if (!is_hard(b)) {
            m.cost += v * (b->l1 + b->l2 / 2 * v);
        } else if (relaxed) {
            m.cost += relaxation_weight(s) / 2 * v * v;
        } else {
            m.infeasibility += v;
        }
    }
    for (int i = 0; i < NX; ++i) {
        m.infeasibility += (1 - length) * absolute(s->qp[0].step[i]);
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
static merit measure(solver *s, real length, bool relaxed) {
    ctl_set_trial(s, length);
    const real cost = TERMS ? ctl_evaluate_trial(s, 0, HORIZON + 1) : modelled_change(s, length);
    merit m = violations(s, length, relaxed);
    m.cost += cost;
    m.infeasibility += ctl_trial_gap(s);
    return m;
}

/* Returns the length to take, or zero. `blind` says that rounding hides what the step can gain. */
real ctl_line_search(solver *s, real *penalty, bool relaxed, bool *blind) {
    const merit now = measure(s, 0, relaxed);
    const real soft = violations(s, 0, relaxed).cost;
    ctl_set_trial(s, 1);
    const real rise = modelled_change(s, 1) + violations(s, 1, relaxed).cost - soft;

    real gap_noise = 0;
    for (int k = 1; k <= HORIZON; ++k) {
        for (int j = 0; j < NX; ++j) {
            gap_noise += EPSILON * absolute(s->stages[k].z[j]);
        }
    }
    /* The least penalty under which the step is clearly one of descent. */
    if (rise > 0 && now.infeasibility > gap_noise) {
        *penalty = at_least(*penalty, 2 * rise / now.infeasibility);
    }
    const real promised = *penalty * now.infeasibility - rise;
    const real noise = *penalty * gap_noise + 4 * EPSILON * now.cost;
    *blind = (promised - noise) * (1 + s->damping) < 8 * noise;

    real length = 1;
    for (int attempt = 0; attempt < BACKTRACKS; ++attempt, length /= 2) {
        const merit m = measure(s, length, relaxed);
        const real gained = *penalty * (now.infeasibility - m.infeasibility) + (now.cost - m.cost);
        if (gained + noise >= (real)0.1 * length * promised) {
            return length;
        }
    }
    return 0;
}
