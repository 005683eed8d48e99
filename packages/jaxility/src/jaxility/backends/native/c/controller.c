/* The life cycle, and the control step with its fall-backs. */
#include "solver.h"

typedef char the_solver_fits_its_workspace[sizeof(solver) <= CTL_WORKSPACE_SIZE ? 1 : -1];

static const unsigned char statuses[] = {
    [SOLVED] = CTL_OK,
    [MAX_ITERATIONS] = CTL_MAX_ITERATIONS,
    [INFEASIBLE] = CTL_INFEASIBLE,
    [DIVERGED] = CTL_DIVERGED,
    [NOT_CONVEX] = CTL_FACTORISATION_FAILED,
    [UNSOLVED] = CTL_QP_FAILED,
};

bool ctl_solver_init(ctl_workspace *workspace) {
    const settings *d = &ctl_default_settings;
    nlp_solver *nlp = nlp_of(workspace);
    ctl_init_nlp(nlp, FEASIBILITY);
    memcpy(nlp->qp.problem.summands, d->x_summands, sizeof d->x_summands);
#if LINEARISED
    memcpy(nlp->problem.operating_point, d->x_op, sizeof d->x_op);
    memcpy(&nlp->problem.operating_point[U0], d->u_op, sizeof d->u_op);
    nlp->problem.x_op_follows = d->x_op_follows;
    nlp->problem.u_op_follows = d->u_op_follows;
#endif
    return true;
}

void ctl_solver_reset(ctl_workspace *workspace) {
    ctl_forget_plan(nlp_of(workspace));
}

void ctl_solver_destroy(ctl_workspace *workspace) {
    (void)workspace;
}

int ctl_solver_prepare(ctl_workspace *workspace) {
    return statuses[ctl_linearise(nlp_of(workspace))];
}

void ctl_solver_resting_input(const ctl_workspace *workspace, real *u) {
    const nlp_solver *nlp = nlp_of(workspace);
    for (int input = 0; input < NU; ++input) {
        u[input] = bounded_input(nlp, 0, nlp->problem.reference[0], input);
    }
}

int ctl_solver_step(ctl_workspace *workspace, const real *start, int stale, real *u) {
    nlp_solver *nlp = nlp_of(workspace);
    bool planned = nlp->work.warm;
    real x[NX];
    whole_state(workspace, start, x);
    /* An estimator may give either sign of a quaternion, and change its mind. */
    for (int n = 0; (planned || nlp->work.guess == OF_STATES_TOO) && n < QUATERNIONS; ++n) {
        align(&x[quaternions[n]], &plan(nlp, 0)[quaternions[n]]);
    }

    int status = CTL_INVALID_STATE;
    if (stale < 0) {
        status = statuses[ctl_replan(nlp, x, &planned)];
    } else {
        nlp->info = (nlp_info){0};
        nlp->work.solved = false;
        ctl_catch_up(nlp);
        fall_behind(nlp);
    }
    const real *source =
        planned ? plan(nlp, stale < 0 || SHIFTED ? 0 : stale) : nlp->problem.reference[0];
    for (int input = 0; input < NU; ++input) {
        u[input] = bounded_input(nlp, 0, source, input);
    }
    const bool violated = status <= CTL_MAX_ITERATIONS && ctl_first_step_violates(nlp, x, u);
    return violated ? CTL_VIOLATED : status;
}
