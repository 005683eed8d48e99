/* References, parameters and weights. Each setter checks all that it is given before it changes
 * anything. */
#include "solver.h"

static int set_reference(ctl_workspace *workspace, int k, const real *values, int offset, int count,
                         int stages) {
    solver *s = solver_of(workspace);
    if (!s || !values || k < CTL_ALL_STAGES || k >= stages || !all_finite(values, count)) {
        return refusal(s);
    }
    const int first = k == CTL_ALL_STAGES ? 0 : k, end = k == CTL_ALL_STAGES ? stages : k + 1;
    for (k = first; k < end; ++k) {
        memcpy(&s->stages[k].reference[offset], values, (size_t)count * sizeof(real));
    }
    s->prepared = false;
    return CTL_OK;
}

int ctl_set_state_reference(ctl_workspace *workspace, int k, const real *x_ref) {
    return set_reference(workspace, k, x_ref, 0, CTL_NX, HORIZON + 1);
}

int ctl_set_input_reference(ctl_workspace *workspace, int k, const real *u_ref) {
    return set_reference(workspace, k, u_ref, U0, NU, HORIZON);
}

int ctl_set_parameters(ctl_workspace *workspace, int k, const real *parameters) {
    solver *s = solver_of(workspace);
    if (!s || (NP > 0 && !parameters) || k < CTL_ALL_STAGES || k > HORIZON ||
        !all_finite(parameters, NP)) {
        return refusal(s);
    }
    /* The lanes past the last stage follow it. */
    const int end = k == CTL_ALL_STAGES || k == HORIZON ? VECTORS(HORIZON + 1) * LANES : k + 1;
    for (k = k == CTL_ALL_STAGES ? 0 : k; k < end; ++k) {
        for (int i = 0; i < NP; ++i) {
            LANE(s->parameters[k / LANES][i], k % LANES) = parameters[i];
        }
    }
    s->prepared = false;
    return CTL_OK;
}

static void place_weight(real *to, int stride, const real *W, int n, real scale) {
    for (int i = 0; W && i < n; ++i) {
        for (int j = 0; j <= i; ++j) {
            to[i * stride + j] = to[j * stride + i] = scale * W[i * n + j];
        }
    }
}

int ctl_set_weights(ctl_workspace *workspace, const real *Q, const real *R,
                    const real *Q_terminal) {
    solver *s = solver_of(workspace);
    if (!s || !is_weight(Q, CTL_NX) || !is_weight(R, NU) || !is_weight(Q_terminal, CTL_NX)) {
        return refusal(s);
    }
#if TERMS
    place_weight(s->weights[0], CTL_NX, Q, CTL_NX, (real)CTL_DT);
    place_weight(s->weights[0] + CTL_NX * CTL_NX, NU, R, NU, (real)CTL_DT);
    place_weight(s->weights[1], CTL_NX, Q_terminal, CTL_NX, 1);
#else
    place_weight((real *)s->hessian, NZ, Q, NX, (real)CTL_DT);
    place_weight((real *)s->hessian + NX * NZ + U0, NZ, R, NU, (real)CTL_DT);
    place_weight((real *)s->terminal, NZ, Q_terminal, NX, 1);
    s->stiffness = 0;
    for (int j = 0; j < NX + NU; ++j) {
        s->stiffness = at_least(s->stiffness, s->hessian[j][slot(j)]);
        s->stiffness = at_least(s->stiffness, j < NX ? s->terminal[j][j] : 0);
    }
#endif
    s->prepared = false;
    return CTL_OK;
}

int ctl_set_cost_weights(ctl_workspace *workspace, int cost, const real *W,
                         const real *W_terminal) {
    solver *s = solver_of(workspace);
    if (!s || !are_cost_weights(cost, W, W_terminal)) {
        return refusal(s);
    }
#if TERMS
    const int n = costs[cost].size, offset = TRACKING_WEIGHTS + costs[cost].offset;
    place_weight(s->weights[0] + offset, n, W, n, (real)CTL_DT);
    place_weight(s->weights[1] + offset, n, W_terminal, n, 1);
#endif
    s->prepared = false;
    return CTL_OK;
}
