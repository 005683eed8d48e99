/* The getters, and the model at a point of the caller's choosing. None disturbs the plan. */
#include "adapter.h"

function ctl_ocp_stage;
work_sizes ctl_ocp_stage_work;

double ctl_evaluate_stage(adapter *a, int k, const double *x, const double *u,
                          double (*rows)[COLUMNS], double *weighted) {
    const double *inputs[] = {x, u, a->given[k], &a->given[k][CTL_NP]};
    call(ctl_ocp_stage, ctl_ocp_stage_work, inputs, rows[0], NULL);
    double cost = 0;
    for (int block = 0; block < BLOCKS; ++block) {
        const int first = first_error(block), end = first + blocks[block].size;
        for (int i = first; i < end; ++i) {
            const double *W = &a->W[KEPT(k)][i * ERRORS];
            weighted[i] = is_objective(block) ? W[i] : 0;
            for (int j = first; !is_objective(block) && j < end; ++j) {
                weighted[i] += W[j] * rows[j][0];
            }
            cost += weighted[i] == 0 ? 0 : weighted[i] * rows[i][0] / (is_objective(block) ? 1 : 2);
        }
    }
    return cost;
}

#if FOLLOWERS
function ctl_ocp_followers;
work_sizes ctl_ocp_followers_work;

void ctl_model_followers(const double *x_ref, double *followers) {
    const double *inputs[4] = {x_ref};
    call(ctl_ocp_followers, ctl_ocp_followers_work, inputs, followers, NULL);
}
#endif

static double evaluate_plan(adapter *a, int k, double *x, double *h) {
    double u[CTL_NU], rows[ERRORS + CTL_NH][COLUMNS], weighted[ERRORS];
    GET_PLAN(a, k, "x", x);
    GET_PLAN(a, k < CTL_HORIZON ? k : k - 1, "u", u);
    const double cost = ctl_evaluate_stage(a, k, x, u, rows, weighted);
    for (int r = 0; r < CTL_NH; ++r) {
        h[r] = rows[ERRORS + r][0];
    }
    return cost;
}

void ctl_solver_reference(const ctl_workspace *workspace, double *x_ref, double *u_ref) {
    adapter *a = adapter_of(workspace);
    memcpy(x_ref, &a->given[0][CTL_NP], CTL_NX * sizeof *x_ref);
    memcpy(u_ref, input_reference(a, 0), CTL_NU * sizeof *u_ref);
}

void ctl_solver_predicted_state(const ctl_workspace *workspace, int k, double *x) {
    double whole[STATES];
    GET_PLAN(adapter_of(workspace), k, "x", whole);
    memcpy(x, whole, CTL_NX * sizeof *x);
}

void ctl_solver_predicted_input(const ctl_workspace *workspace, int k, double *u) {
    GET_PLAN(adapter_of(workspace), k, "u", u);
    bound_input(adapter_of(workspace), k, u, u);
}

void ctl_solver_predicted_constraints(ctl_workspace *workspace, stages at, double *h) {
    double x[STATES];
    for (int k = at.first; k < at.end; ++k, h += CTL_NH) {
        evaluate_plan(adapter_of(workspace), k, x, h);
    }
}

double ctl_solver_cost(ctl_workspace *workspace) {
    double x[STATES], h[CTL_NH + 1], cost = 0;
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        cost += evaluate_plan(adapter_of(workspace), k, x, h);
    }
    return cost;
}

static double further(const adapter *a, double so_far, int k, int j, double value) {
    const double by = fmax(limits_at(a, k, false)[j] - value, value - limits_at(a, k, true)[j]);
    return isnan(so_far + value) ? (double)NAN : fmax(so_far, by);
}

double ctl_solver_violation(ctl_workspace *workspace) {
    adapter *a = adapter_of(workspace);
    double x[STATES], h[CTL_NH + 1], worst = 0;
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        evaluate_plan(a, k, x, h);
        for (int i = 0; k > 0 && i < CTL_NX; ++i) {
            worst = further(a, worst, k, ON_STATES + i, x[i]);
        }
        for (int i = 0; i < (k < CTL_HORIZON ? H_ROWS : H_E_ROWS); ++i) {
            const int r = k < CTL_HORIZON ? h_rows[i] : h_e_rows[i];
            worst = k > 0 || uses_input[r] ? further(a, worst, k, ON_ROWS + r, h[r]) : worst;
        }
    }
    return worst;
}

effort ctl_solver_effort(const ctl_workspace *workspace) {
    return adapter_of(workspace)->spent;
}

/* acados lists those of the lower limits, then of the upper ones, then of the slacks. Each list has
 * the inputs', the states' and the rows', and at the first stage the states' hold the measurement.
 */
bool ctl_solver_multipliers(ctl_workspace *workspace, int k, double *of_limits,
                            double *of_dynamics) {
    adapter *a = adapter_of(workspace);
    const bool last = k == CTL_HORIZON;
    const int inputs = last ? 0 : U_ROWS, states = k ? X_ROWS : STATES,
              rows = last ? H_E_ROWS : H_ROWS;
    const int count = inputs + states + rows;
    double lam[4 * (LIMITS + STATES)], pi[STATES];
    if (!a->solved) {
        return false;
    }
    GET_PLAN(a, k, "lam", lam);
    for (int i = 0; i < count; ++i) {
        const int state = i - inputs, row = state - states;
        if (state < 0 || row >= 0 || k > 0) {
            const int at = state < 0 ? ON_INPUTS + u_rows[i]
                           : row < 0 ? x_rows[state]
                                     : ON_ROWS + (last ? h_e_rows : h_rows)[row];
            of_limits[at] = (lam[count + i] - lam[i]) / a->scale;
        }
    }
    if (!last) {
        GET_PLAN(a, k, "pi", pi);
        for (int i = 0; i < CTL_NX; ++i) {
            of_dynamics[i] = pi[i] / a->scale;
        }
    }
    return true;
}

bool ctl_solver_residual(ctl_workspace *workspace, double *residual) {
    adapter *a = adapter_of(workspace);
    double stationarity, gaps, limits, complementarity;
    if (!a->solved) {
        return false;
    }
    ocp_nlp_eval_residuals(a->capsule->nlp_solver, a->capsule->nlp_in, a->capsule->nlp_out);
    GET(a, "res_stat", &stationarity);
    GET(a, "res_eq", &gaps);
    GET(a, "res_ineq", &limits);
    GET(a, "res_comp", &complementarity);
    *residual = fmax(fmax(stationarity, complementarity) / a->scale, fmax(gaps, limits));
    return true;
}

/* That of the last QP. */
bool ctl_solver_gain(ctl_workspace *workspace, double *gain) {
    adapter *a = adapter_of(workspace);
    for (int j = 0; a->solved && j < CTL_NX; ++j) {
        double column[CTL_NU];
        ocp_nlp_eval_param_sens(a->capsule->nlp_solver, "ex", 0, j, a->capsule->sens_out);
        ocp_nlp_out_get(NLP(a), a->capsule->sens_out, 0, "u", column);
        for (int i = 0; i < CTL_NU; ++i) {
            gain[i * CTL_NX + j] = column[i];
        }
    }
    return a->solved && all_finite(gain, CTL_NU * CTL_NX);
}

void ctl_solver_predict(ctl_workspace *workspace, const double *x, const double *u, double *next,
                        double *A, double *B) {
    adapter *a = adapter_of(workspace);
    double following[CTL_NX], AB[CTL_NX][VARIABLES] = {{0}};
    ctl_sample(a, x, u, following, AB);
    memcpy(next, following, sizeof following);
    for (int i = 0; A && i < CTL_NX; ++i) {
        memcpy(&A[i * CTL_NX], AB[i], CTL_NX * sizeof *A);
        memcpy(&B[i * CTL_NU], &AB[i][CTL_NX], CTL_NU * sizeof *B);
    }
}

void ctl_solver_evaluate(ctl_workspace *workspace, const double *x, const double *u, double *values,
                         double *jacobian) {
    adapter *a = adapter_of(workspace);
    double whole[STATES], rows[ERRORS + CTL_NH][COLUMNS], weighted[ERRORS];
    whole_state(a, x, whole);
    values[0] = ctl_evaluate_stage(a, 0, whole, u, rows, weighted);
    for (int r = 0; r < CTL_NH; ++r) {
        values[1 + r] = rows[ERRORS + r][0];
    }
    for (int j = 0; jacobian && j < VARIABLES; ++j) {
        const int column = 1 + (j < CTL_NX ? j : j - CTL_NX + STATES);
        jacobian[j] = 0;
        for (int i = 0; i < ERRORS; ++i) {
            jacobian[j] += weighted[i] == 0 ? 0 : weighted[i] * rows[i][column];
        }
        for (int r = 0; r < CTL_NH; ++r) {
            jacobian[(1 + r) * VARIABLES + j] = rows[ERRORS + r][column];
        }
    }
}
