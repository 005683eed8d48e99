/* Where each setting goes. Only the first stage's count. */
#include "solver.h"

static void keep(stages at, real *to, const real *values, int count) {
    if (at.first == 0) {
        memcpy(to, values, (size_t)count * sizeof(real));
    }
}

void ctl_solver_set_state_reference(ctl_workspace *workspace, stages at, const real *x_ref) {
    keep(at, solver_of(workspace)->x_ref, x_ref, CTL_NX);
}

void ctl_solver_set_input_reference(ctl_workspace *workspace, stages at, const real *u_ref) {
    keep(at, solver_of(workspace)->u_ref, u_ref, CTL_NU);
}

void ctl_solver_set_parameters(ctl_workspace *workspace, stages at, const real *values, int offset,
                               int count) {
    keep(at, &solver_of(workspace)->parameters[offset], values, count);
}

/* Of the states, only the joints' have limits. */
bool ctl_solver_set_limits(ctl_workspace *workspace, stages at, int offset, int count,
                           const real *lower, const real *upper) {
    for (int i = 0; offset == ON_STATES && i < CTL_NX; ++i) {
        const bool of_base = i < NQ - JOINTS || (NQ <= i && i < NQ + BASE);
        if (of_base && (isfinite(lower[i]) || isfinite(upper[i]))) {
            return false;
        }
    }
    keep(at, &solver_of(workspace)->lower[offset], lower, count);
    keep(at, &solver_of(workspace)->upper[offset], upper, count);
    return true;
}

/* No limit is soft. */
bool ctl_solver_set_penalties(ctl_workspace *workspace, int offset, int count, const real *l1,
                              const real *l2) {
    (void)workspace, (void)offset;
    bool hard = true;
    for (int i = 0; i < count; ++i) {
        hard &= (!l1 || l1[i] == (real)INFINITY) && (!l2 || l2[i] == 0);
    }
    return hard;
}

void ctl_solver_set_budget(ctl_workspace *workspace, int iterations, int qp_iterations) {
    (void)iterations;
    solver_of(workspace)->work.budget = qp_iterations;
}

/* The front refuses these two for an INSTANTANEOUS build. */
void ctl_solver_set_weight(ctl_workspace *workspace, stages at, int block, const real *W,
                           real scale) {
    (void)workspace, (void)at, (void)block, (void)W, (void)scale;
}

void ctl_solver_set_plan(ctl_workspace *workspace, const real *x, const real *u) {
    (void)workspace, (void)x, (void)u;
}
