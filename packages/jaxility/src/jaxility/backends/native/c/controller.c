/* The life cycle, the control step with its fall-backs, and the results. */
#include "solver.h"

typedef char the_solver_fits_its_workspace[sizeof(solver) <= CTL_WORKSPACE_SIZE ? 1 : -1];

int ctl_init(ctl_workspace *workspace) {
    if (!workspace || (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT != 0) {
        return CTL_BAD_ARGUMENT;
    }
    memset(workspace, 0, sizeof *workspace);
    ((solver *)workspace)->magic = MAGIC;

    const settings *d = &ctl_default_settings;
    const bool refused = ctl_set_weights(workspace, d->Q, d->R, d->Q_terminal) ||
                         ctl_set_state_bounds(workspace, d->x_min, d->x_max) ||
                         ctl_set_input_bounds(workspace, d->u_min, d->u_max) ||
                         ctl_set_state_reference(workspace, CTL_ALL_STAGES, d->x_ref) ||
                         ctl_set_input_reference(workspace, CTL_ALL_STAGES, d->u_ref) ||
                         ctl_set_parameters(workspace, d->parameters);
    if (refused) {
        ctl_destroy(workspace);
        return CTL_BAD_ARGUMENT;
    }
    return CTL_OK;
}

int ctl_reset(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    s->warm = s->prepared = false;
    return CTL_OK;
}

int ctl_destroy(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    s->magic = 0;
    return CTL_OK;
}

INLINE real bounded_input(const solver *s, const real *z, int input) {
    return clip(z[U0 + input], s->lower[U0 + input], s->upper[U0 + input]);
}

static void start_afresh(solver *s, const real *x) {
    for (int k = 0; k <= HORIZON; ++k) {
        stage *here = &s->stages[k];
        memcpy(here->z, x, NX * sizeof(real));
        for (int input = 0; k < HORIZON && input < NU; ++input) {
            here->z[U0 + input] = bounded_input(s, here->reference, input);
        }
    }
    memset(s->active, 0, sizeof s->active);
    s->warm = s->state_bounds_active = false;
    s->prepare_status = ctl_prepare_plan(s);
}

/* Whether the plan was made for a state wildly unlike this one, as after a glitch in a sensor. */
static bool plan_is_foreign(const solver *s, const real *x) {
    real jump = 0, size = 1;
    for (int i = 0; i < NX; ++i) {
        jump += absolute(x[i] - s->stages[0].z[i]);
        size += absolute(x[i]);
    }
    return jump > 10 * size;
}

int ctl_prepare(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    if (s->warm && !s->prepared) {
        s->prepare_status = ctl_prepare_plan(s);
        s->prepared = true;
    }
    return s->warm ? s->prepare_status : CTL_OK;
}

int ctl_feedback(ctl_workspace *workspace, const real *x, real *u) {
    solver *s = solver_of(workspace);
    if (!s || !x || !u) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    s->sqp_iterations = s->qp_iterations = 0;

    int status = CTL_INVALID_STATE;
    if (all_finite(x, NX)) {
        const bool warm = s->warm && !plan_is_foreign(s, x);
        if (warm) {
            ctl_prepare(workspace);
        } else {
            start_afresh(s, x);
        }
        status = ctl_improve_plan(s, x);
        if (!has_plan(status)) {
            if (warm) {
                start_afresh(s, x);
            }
            s->warm = warm && has_plan(ctl_improve_plan(s, x));
        }
        s->plan_age = 0;
        s->prepared = false;
        /* The horizon moves on by a sample, and the saturated stretches with it. */
        memmove(s->active, s->active + 1, sizeof s->active - sizeof s->active[0]);
    } else if (s->plan_age < HORIZON - 1) {
        ++s->plan_age;
    }

    const real *source = s->warm ? s->stages[s->plan_age].z : s->stages[0].reference;
    for (int input = 0; input < NU; ++input) {
        u[input] = bounded_input(s, source, input);
    }
    s->warm &= has_plan(status) || status == CTL_INVALID_STATE;
    return status;
}

int ctl_step(ctl_workspace *workspace, const real *x, real *u) {
    return ctl_feedback(workspace, x, u);
}

int ctl_get_predicted_state(const ctl_workspace *workspace, int k, real *x) {
    const solver *s = solver_of(workspace);
    if (!s || !x || k < 0 || k > HORIZON) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    memcpy(x, s->stages[k].z, NX * sizeof(real));
    return CTL_OK;
}

int ctl_get_predicted_input(const ctl_workspace *workspace, int k, real *u) {
    const solver *s = solver_of(workspace);
    if (!s || !u || k < 0 || k >= HORIZON) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    for (int input = 0; input < NU; ++input) {
        u[input] = bounded_input(s, s->stages[k].z, input);
    }
    return CTL_OK;
}

int ctl_get_cost(const ctl_workspace *workspace, real *cost) {
    const solver *s = solver_of(workspace);
    if (!s || !cost) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    *cost = ctl_plan_cost(s);
    return CTL_OK;
}

int ctl_get_iterations(const ctl_workspace *workspace, int *sqp, int *qp) {
    const solver *s = solver_of(workspace);
    if (!s || !sqp || !qp) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    *sqp = s->sqp_iterations;
    *qp = s->qp_iterations;
    return CTL_OK;
}

int ctl_predict(ctl_workspace *workspace, const real *x, const real *u, real *next, real *A,
                real *B) {
    solver *s = solver_of(workspace);
    if (!s || !x || !u || !next || !A != !B) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    ctl_predict_once(s, x, u, next, A, B);
    return CTL_OK;
}
