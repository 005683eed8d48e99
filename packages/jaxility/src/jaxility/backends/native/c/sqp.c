/* Gauss-Newton SQP: one full step if ITERATIONS is 1, otherwise a line search to convergence. */
#include "solver.h"

#define MAX_DAMPING ((real)1e6)
#define LARGEST_STEP BY_PRECISION(1e15, 1e12)

/* Form and factor the QP at the current plan. */
int ctl_prepare_plan(solver *s) {
    const bool usable = ctl_linearise_dynamics(s) && ctl_linearise_objective(s);
    return usable ? ctl_factor_qp(s) : CTL_DIVERGED;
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
            length = ctl_line_search(s, &penalty, status == CTL_INFEASIBLE, &blind);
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
