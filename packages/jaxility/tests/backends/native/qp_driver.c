/* The QP, on dense and unpadded doubles: a stage's states, then its inputs, then its rows. */
#include "qp/qp.h"

enum { VARIABLES = NX + NU, BOUNDED = VARIABLES + NH };

static qp_solver qp;

static int place(int i) {
    return i < VARIABLES ? slot(i) : NZ + i - VARIABLES;
}

/* Forget the last solution, and leave out either active-set method. */
int restart(int input_method, int dual_method) {
    ctl_forget_qp(&qp);
    qp.settings = QP_DEFAULT_SETTINGS;
    qp.settings.input_iterations *= input_method;
    qp.settings.dual_iterations *= dual_method;
    return 0;
}

int shift(void) {
    ctl_shift_qp(&qp, HORIZON - 1);
    return 0;
}

int set_budget(int iterations) {
    qp.settings.budget = iterations;
    return 0;
}

/* The limits have a row for each stage if they may differ. */
int set_bounds(const double *lower, const double *upper, const double *l1, const double *l2) {
    for (int i = 0; i < BOUNDED; ++i) {
        for (int k = 0; k < LIMIT_STAGES; ++k) {
            qp.problem.limits[k][LOWER][place(i)] = (real)lower[k * BOUNDED + i];
            qp.problem.limits[k][UPPER][place(i)] = (real)upper[k * BOUNDED + i];
        }
        qp.problem.l1[place(i)] = (real)l1[i];
        qp.problem.l2[place(i)] = (real)l2[i];
    }
    ctl_list_bounds(&qp);
    return 0;
}

int set_stage(int k, const double *z, const double *H, const double *diagonal,
              const double *gradient, const double *AB, const double *gap, const double *C) {
    qp_stage *stage = &qp.problem.stages[k];
    hessian_row *hessian = (hessian_row *)hessian_at(&qp.problem, k);
    const int variables = k < HORIZON ? VARIABLES : NX;
    for (int i = 0; i < BOUNDED; ++i) {
        stage->z[place(i)] = (real)z[i];
    }
    for (int j = 0; j < variables; ++j) {
        qp.problem.cost[k].diagonal[slot(j)] = (real)diagonal[j];
        qp.problem.cost[k].gradient[slot(j)] = (real)gradient[j];
        for (int i = 0; i < variables; ++i) {
            hessian[i][slot(j)] = (real)H[i * VARIABLES + j];
        }
        for (int i = 0; k < HORIZON && i < NX; ++i) {
            stage->AB[i][slot(j)] = (real)AB[i * VARIABLES + j];
            stage->gap[i] = (real)gap[i];
        }
        for (int r = 0; r < NH; ++r) {
            FOR_EACH_ENTRY(r, e) {
                if (row_slot[e] == slot(j)) {
                    qp.problem.C[k][e] = (real)C[r * VARIABLES + j];
                }
            }
        }
    }
    return 0;
}

int solve(const double *x0, double *step, double *multipliers, double *costates, double *how) {
    real x[NX], costate[U0];
    for (int i = 0; i < NX; ++i) {
        x[i] = (real)x0[i];
    }
    const solver_status status = ctl_factor_qp(&qp) ? ctl_solve_qp(&qp, x) : NOT_CONVEX;
    if (has_solution(status)) {
        ctl_recover_costates(&qp);
    }
    for (int k = 0; has_solution(status) && k <= HORIZON; ++k) {
        for (int i = 0; i < BOUNDED; ++i) {
            *step++ = qp.solution.step[k][place(i)];
            *multipliers++ = qp.solution.multipliers[k][place(i)];
        }
        ctl_costate(&qp, k, costate);
        for (int i = 0; i < NX; ++i) {
            *costates++ = costate[i];
        }
    }
    how[0] = qp.solution.method;
    how[1] = qp.solution.iterations;
    return status;
}
