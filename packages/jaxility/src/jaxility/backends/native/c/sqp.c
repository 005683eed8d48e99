/* Gauss-Newton SQP: one full step if ITERATIONS is 1, otherwise a line search to convergence. */
#include "solver.h"

#define BACKTRACKS 12
#define MAX_DAMPING ((real)1e6)
#define LARGEST_STEP BY_PRECISION(1e15, 1e12)

INLINE real dot(const real *a, const real *b) {
    vec sum = {0};
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        sum += load(&a[j]) * load(&b[j]);
    }
    return lane_sum(sum);
}

/* Stage k's gradient, and the tracking error that it comes from. */
INLINE void stage_gradient(const solver *s, int k, real *error, real *gradient) {
    const stage *here = &s->stages[k];
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        store(&error[j], load(&here->z[j]) - load(&here->reference[j]));
    }
    times_hessian(s, k, error, gradient);
}

real ctl_plan_cost(const solver *s) {
    real cost = 0, error[NZ], gradient[NZ];
    for (int k = 0; k <= HORIZON; ++k) {
        stage_gradient(s, k, error, gradient);
        cost += dot(error, gradient) / 2;
    }
    return cost;
}

/* Form and factor the QP at the current plan. */
int ctl_prepare_plan(solver *s) {
    if (!ctl_linearise_plan(s)) {
        return CTL_DIVERGED;
    }
    for (int k = 0; k <= HORIZON; ++k) {
        real error[NZ];
        stage_gradient(s, k, error, s->qp[k].gradient);
    }
    return ctl_factor_qp(s);
}

static bool step_is_sane(const solver *s) {
    vec size = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        UNROLL_SMALL
        for (int j = 0; j < NZ; j += LANES) {
            size += vabs(load(&s->qp[k].step[j]));
        }
    }
    return lane_sum(size) < LARGEST_STEP;
}

static void take_step(solver *s, real length) {
    for (int k = 0; k <= HORIZON; ++k) {
        real *z = s->stages[k].z;
        UNROLL_SMALL
        for (int j = 0; j < NZ; j += LANES) {
            store(&z[j], load(&z[j]) + length * load(&s->qp[k].step[j]));
        }
    }
    s->warm = true;
}

static int solve_from(solver *s, const real *x) {
    for (int i = 0; i < NX; ++i) {
        s->qp[0].step[i] = x[i] - s->stages[0].z[i];
        if (absolute(s->qp[0].step[i]) > LARGEST_STEP) {
            return CTL_DIVERGED;
        }
    }
    ++s->sqp_iterations;
    const int status = ctl_solve_qp(s);
    return has_plan(status) && !step_is_sane(s) ? CTL_DIVERGED : status;
}

/* The largest entry of the step, relative to its variable. */
static real step_size(const solver *s) {
    real size = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            size = at_least(size, absolute(s->qp[k].step[j]) / (1 + absolute(s->stages[k].z[j])));
        }
    }
    return size;
}

/* The two parts of the merit function at a point along the step. */
typedef struct {
    real cost; /* relative to the plan's */
    real infeasibility;
} merit;

/* All of the merit but the gaps, which need the model. Relaxed state bounds count as cost. */
static merit measure(const solver *s, real length, bool relaxed) {
    merit m = {0, 0};
    for (int k = 0; k <= HORIZON; ++k) {
        const terms *qp = &s->qp[k];
        real bend[NZ];
        times_hessian(s, k, qp->step, bend);
        m.cost += length * (dot(qp->gradient, qp->step) + length / 2 * dot(bend, qp->step));
        for (int i = 0; k > 0 && i < s->state_bounds; ++i) {
            const bound *b = &s->bounds[i];
            const real margin = b->sign * (s->stages[k].z[b->slot] - b->limit);
            const real before = at_least(-margin, 0);
            const real after = at_least(-margin - length * b->sign * qp->step[b->slot], 0);
            if (relaxed) {
                m.cost += relaxation_weight(s) / 2 * (after - before) * (after + before);
            } else {
                m.infeasibility += after;
            }
        }
    }
    for (int i = 0; i < NX; ++i) {
        m.infeasibility += (1 - length) * absolute(s->qp[0].step[i]);
    }
    return m;
}

/* Backtrack on cost + penalty * infeasibility. Returns the length to take, or zero. `blind` says
 * that rounding hides whatever the step could gain. */
static real line_search(solver *s, real *penalty, bool relaxed, bool *blind) {
    real infeasibility = measure(s, 0, relaxed).infeasibility, noise = 0;
    for (int k = 0; k < HORIZON; ++k) {
        for (int i = 0; i < NX; ++i) {
            infeasibility += absolute(s->qp[k].gap[i]);
            noise += EPSILON * absolute(s->stages[k + 1].z[i]);
        }
    }
    /* The least penalty under which the step is clearly one of descent. */
    const real rise = measure(s, 1, relaxed).cost;
    if (rise > 0 && infeasibility > noise) {
        *penalty = at_least(*penalty, 2 * rise / infeasibility);
    }
    const real promised = *penalty * infeasibility - rise;
    *blind = (promised - *penalty * noise) * (1 + s->damping) < 8 * *penalty * noise;
    real length = 1;
    for (int attempt = 0; attempt < BACKTRACKS; ++attempt, length /= 2) {
        const merit m = measure(s, length, relaxed);
        const real left = m.infeasibility + ctl_total_gap(s, length);
        const real gained = *penalty * (infeasibility + noise - left) - m.cost;
        if (gained >= (real)0.1 * length * promised) {
            return length;
        }
    }
    return 0;
}

static int converge(solver *s, const real *x, int status) {
    real penalty = 0, previous = (real)INFINITY;
    for (int iteration = 1;; ++iteration) {
        if (status == CTL_OK) {
            status = solve_from(s, x);
        }
        real length = 0;
        if (has_plan(status)) {
            const real size = step_size(s) * (1 + s->damping);
            if (size < SQP_TOLERANCE) {
                take_step(s, 1);
                return status;
            }
            bool blind;
            length = line_search(s, &penalty, status == CTL_INFEASIBLE, &blind);
            if (blind && size >= previous && size < 100 * LIBM(sqrt)(EPSILON)) {
                return status; /* as near as this precision can come */
            }
            previous = size;
            take_step(s, length);
        }
        if (status == CTL_DIVERGED || iteration == ITERATIONS || s->damping > MAX_DAMPING) {
            return status == CTL_OK ? CTL_MAX_ITERATIONS : status;
        }
        /* Levenberg-Marquardt: shorten the steps while the model is a poor guide. */
        if (length < (real)0.1) {
            s->damping = at_least(4 * s->damping, (real)0.1);
        } else if (length > (real)0.4) {
            s->damping = s->damping > (real)0.01 ? s->damping / 4 : 0;
        }
        status = ctl_prepare_plan(s);
    }
}

/* Move the prepared plan to the measured state `x`, and towards the optimum. */
int ctl_improve_plan(solver *s, const real *x) {
    int status = s->prepare_status;
    if (ITERATIONS > 1) {
        status = converge(s, x, status);
        s->damping = 0;
    } else if (status == CTL_OK && has_plan(status = solve_from(s, x))) {
        take_step(s, 1);
    }
    return status;
}
