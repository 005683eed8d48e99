/* The results, and the model at a point of the caller's choosing. None disturbs the plan. */
#include "solver.h"

void ctl_solver_reference(const ctl_workspace *workspace, real *x_ref, real *u_ref) {
    const real *reference = nlp_of(workspace)->problem.reference[0];
    memcpy(x_ref, reference, CTL_NX * sizeof(real));
    memcpy(u_ref, &reference[U0], NU * sizeof(real));
}

void ctl_solver_predicted_state(const ctl_workspace *workspace, int k, real *x) {
    memcpy(x, plan(nlp_of(workspace), k), CTL_NX * sizeof(real));
}

void ctl_solver_predicted_input(const ctl_workspace *workspace, int k, real *u) {
    const nlp_solver *nlp = nlp_of(workspace);
    for (int input = 0; input < NU; ++input) {
        u[input] = bounded_input(nlp, k, plan(nlp, k), input);
    }
}

void ctl_solver_predicted_constraints(ctl_workspace *workspace, stages at, real *h) {
    nlp_solver *nlp = nlp_of(workspace);
    ctl_set_trial(nlp, 0);
    ctl_evaluate_trial(nlp, at.first, at.end);
    for (int k = at.first; k < at.end; ++k, h += NH) {
        memcpy(h, &nlp->work.trial.z[k][NZ], NH * sizeof(real));
    }
}

real ctl_solver_cost(ctl_workspace *workspace) {
    ctl_set_trial(nlp_of(workspace), 0);
    return ctl_evaluate_trial(nlp_of(workspace), 0, HORIZON + 1);
}

real ctl_solver_violation(ctl_workspace *workspace) {
    nlp_solver *nlp = nlp_of(workspace);
    real worst = 0;
    ctl_adopt_bounds(nlp);
    ctl_solver_cost(workspace);
    FOR_EACH_CONSTRAINT(&nlp->qp.problem, k, b) {
        const real by = violation(&nlp->qp.problem, k, b, nlp->work.trial.z[k]);
        worst = isnan(by) ? by : at_least(worst, by);
    }
    return worst;
}

effort ctl_solver_effort(const ctl_workspace *workspace) {
    const nlp_info *info = &nlp_of(workspace)->info;
    return (effort){info->sqp_iterations, info->qp_iterations, info->restarted};
}

bool ctl_solver_multipliers(ctl_workspace *workspace, int k, real *of_limits, real *of_dynamics) {
    nlp_solver *nlp = nlp_of(workspace);
    if (!nlp->work.solved) {
        return false;
    }
    for (int at = 0; at < LIMITS; ++at) {
        of_limits[at] = nlp->qp.solution.multipliers[k][slot_of(at)];
    }
    if (k < HORIZON) {
        real costate[U0];
        ctl_dynamics_multipliers(nlp, k, costate);
        memcpy(of_dynamics, costate, CTL_NX * sizeof(real));
    }
    return true;
}

bool ctl_solver_residual(ctl_workspace *workspace, real *residual) {
    nlp_solver *nlp = nlp_of(workspace);
    if (nlp->work.solved) {
        *residual = ctl_kkt_residual(nlp);
    }
    return nlp->work.solved;
}

bool ctl_solver_gain(ctl_workspace *workspace, real *gain) {
    return nlp_of(workspace)->work.solved && ctl_feedback_gain(nlp_of(workspace), gain);
}

void ctl_solver_predict(ctl_workspace *workspace, const real *x, const real *u, real *next, real *A,
                        real *B) {
    real z[NZ] = {0};
    memcpy(z, x, CTL_NX * sizeof(real));
    memcpy(&z[U0], u, NU * sizeof(real));
    ctl_predict_once(nlp_of(workspace), z, next, A, B);
}

void ctl_solver_evaluate(ctl_workspace *workspace, const real *x, const real *u, real *values,
                         real *jacobian) {
    real z[NZ] = {0};
    whole_state(workspace, x, z);
    memcpy(&z[U0], u, NU * sizeof(real));
    if (jacobian) {
        memset(jacobian, 0, (1 + NH) * (CTL_NX + NU) * sizeof(real));
    }
    ctl_evaluate_once(nlp_of(workspace), z, values, jacobian);
}
