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

#if ITERATIONS > 1
/* The largest entry of the step, relative to its variable, as it might be without damping. */
static real step_size(const solver *s) {
    real size = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            const bool input = k < HORIZON && j >= U0 && j < U0 + NU;
            const real damping = s->damping + (input ? s->swings[k][j - U0].damping : 0);
            const real step = absolute(s->qp[k].step[j]) * (1 + damping);
            size = at_least(size, step / (1 + absolute(s->stages[k].z[j])));
        }
    }
    return size;
}

/* An input whose step reverses has curvature that Gauss-Newton misses, as at a tyre's peak force.
 * Damping it alone leaves the others their full steps. */
static void damp_swings(solver *s) {
    for (int k = 0; k < HORIZON; ++k) {
        for (int j = 0; j < NU; ++j) {
            real *damping = &s->swings[k][j].damping, *last = &s->swings[k][j].last_step;
            const real step = s->qp[k].step[U0 + j];
            if (step * *last < (real)-0.5 * *last * *last) {
                *damping = at_most(2 * *damping + (real)0.5, MAX_DAMPING);
            } else if (step * *last > 0) {
                *damping *= (real)0.7;
            }
            *last = step;
        }
    }
}

static int converge(solver *s, const real *x, int status) {
    prices price = {{0}, 0};
    real previous = (real)INFINITY;
    for (int iteration = 1;; ++iteration) {
        if (status == CTL_OK) {
            status = solve_from(s, x);
        }
        real length = 0;
        if (has_plan(status)) {
            const real size = step_size(s);
            if (size < SQP_TOLERANCE) {
                take_step(s, 1);
                return status;
            }
            bool blind;
            length = ctl_line_search(s, &price, status == CTL_INFEASIBLE, &blind);
            if (blind && size >= previous && size < 100 * LIBM(sqrt)(EPSILON)) {
                return status; /* as near as this precision can come */
            }
            previous = size;
            take_step(s, length);
            damp_swings(s);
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
#endif

/* Move the prepared plan to the measured state `x`, and towards the optimum. */
int ctl_improve_plan(solver *s, const real *x) {
    int status = s->prepare_status;
#if ITERATIONS > 1
    status = converge(s, x, status);
    s->damping = 0;
    memset(s->swings, 0, sizeof s->swings);
#else
    if (status == CTL_OK && has_plan(status = solve_from(s, x))) {
        take_step(s, 1);
    }
#endif
    return status;
}
