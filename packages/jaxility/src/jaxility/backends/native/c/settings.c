/* The setters. Each checks all that it is given before it changes anything. */
#include "solver.h"

static int set_reference(ctl_workspace *workspace, int k, const real *values, int offset, int count,
                         int stages) {
    solver *s = solver_of(workspace);
    if (!s || !values || k < CTL_ALL_STAGES || k >= stages || !all_finite(values, count)) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    const int first = k == CTL_ALL_STAGES ? 0 : k, end = k == CTL_ALL_STAGES ? stages : k + 1;
    for (k = first; k < end; ++k) {
        memcpy(&s->stages[k].reference[offset], values, (size_t)count * sizeof(real));
    }
    s->prepared = false;
    return CTL_OK;
}

int ctl_set_state_reference(ctl_workspace *workspace, int k, const real *x_ref) {
    return set_reference(workspace, k, x_ref, 0, NX, HORIZON + 1);
}

int ctl_set_input_reference(ctl_workspace *workspace, int k, const real *u_ref) {
    return set_reference(workspace, k, u_ref, U0, NU, HORIZON);
}

int ctl_set_parameters(ctl_workspace *workspace, const real *parameters) {
    solver *s = solver_of(workspace);
    if (!s || (NP > 0 && !parameters) || !all_finite(parameters, NP)) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    for (int i = 0; i < NP; ++i) {
        s->parameters[i] = splat(parameters[i]);
    }
    s->prepared = false;
    return CTL_OK;
}

/* Finite, symmetric and with no negative diagonal. The factorisation finds what else is amiss. */
static bool is_weight(const real *W, int n) {
    for (int i = 0; W && i < n; ++i) {
        for (int j = 0; j <= i; ++j) {
            const real scale = W[i * n + i] + W[j * n + j];
            const real skew = absolute(W[i * n + j] - W[j * n + i]);
            if (!isfinite(scale) || !(skew <= 100 * EPSILON * scale)) {
                return false;
            }
        }
    }
    return true;
}

static void place_weight(real (*rows)[NZ], int offset, const real *W, int n, real scale) {
    for (int i = 0; W && i < n; ++i) {
        for (int j = 0; j <= i; ++j) {
            rows[i][offset + j] = rows[j][offset + i] = scale * W[i * n + j];
        }
    }
}

int ctl_set_weights(ctl_workspace *workspace, const real *Q, const real *R,
                    const real *Q_terminal) {
    solver *s = solver_of(workspace);
    if (!s || !is_weight(Q, NX) || !is_weight(R, NU) || !is_weight(Q_terminal, NX)) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    place_weight(s->hessian, 0, Q, NX, (real)CTL_DT);
    place_weight(s->hessian + NX, U0, R, NU, (real)CTL_DT);
    place_weight(s->terminal, 0, Q_terminal, NX, 1);
    s->stiffness = 0;
    for (int j = 0; j < NX + NU; ++j) {
        s->stiffness = at_least(s->stiffness, s->hessian[j][slot(j)]);
        s->stiffness = at_least(s->stiffness, j < NX ? s->terminal[j][j] : 0);
    }
    s->prepared = false;
    return CTL_OK;
}

/* List the finite sides of the variables from `first` to before `end`. */
static void list_bounds(solver *s, int first, int end) {
    for (int j = first; j < end; ++j) {
        if (isfinite(s->lower[j])) {
            s->bounds[s->all_bounds++] = (bound){1, s->lower[j], j};
        }
        if (isfinite(s->upper[j])) {
            s->bounds[s->all_bounds++] = (bound){-1, s->upper[j], j};
        }
    }
}

static int set_bounds(ctl_workspace *workspace, const real *lower, const real *upper, int offset,
                      int count) {
    solver *s = solver_of(workspace);
    if (!s || !lower || !upper) {
        return s ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    for (int i = 0; i < count; ++i) {
        if (!(lower[i] <= upper[i] && lower[i] < (real)INFINITY && upper[i] > -(real)INFINITY)) {
            return CTL_BAD_ARGUMENT;
        }
    }
    memcpy(&s->lower[offset], lower, (size_t)count * sizeof(real));
    memcpy(&s->upper[offset], upper, (size_t)count * sizeof(real));
    s->all_bounds = 0;
    list_bounds(s, 0, NX);
    s->state_bounds = s->all_bounds;
    list_bounds(s, U0, U0 + NU);

    /* The plan's inputs stay within their bounds, and none is held at a side now open. */
    for (int k = 0; k < HORIZON; ++k) {
        for (int j = U0; j < U0 + NU; ++j) {
            signed char *held = &s->active[k][j - U0];
            *held = isfinite(*held > 0 ? s->upper[j] : s->lower[j]) ? *held : 0;
            s->stages[k].z[j] = clip(s->stages[k].z[j], s->lower[j], s->upper[j]);
        }
    }
    s->prepared = false;
    return CTL_OK;
}

int ctl_set_state_bounds(ctl_workspace *workspace, const real *lower, const real *upper) {
    return set_bounds(workspace, lower, upper, 0, NX);
}

int ctl_set_input_bounds(ctl_workspace *workspace, const real *lower, const real *upper) {
    return set_bounds(workspace, lower, upper, U0, NU);
}
