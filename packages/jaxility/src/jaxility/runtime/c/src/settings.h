/* What every back end's setters accept, and the settings that a controller starts with. */
#ifndef SETTINGS_H
#define SETTINGS_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "../include/controller.h"
#include "costs.h"
#ifdef CTL_COMPOSED
#include "guard.h"
#endif

/* An array that could be empty has a spare entry. */
typedef struct {
    ctl_real Q[CTL_NX * CTL_NX], R[CTL_NU * CTL_NU], Q_terminal[CTL_NX * CTL_NX];
    ctl_real x_min[CTL_NX], x_max[CTL_NX], x_l1[CTL_NX], x_l2[CTL_NX];
    ctl_real u_min[CTL_NU], u_max[CTL_NU], x_ref[CTL_NX], u_ref[CTL_NU];
    ctl_real parameters[CTL_NP + 1];
    ctl_real weights[COST_WEIGHTS + 1], terminal_weights[COST_WEIGHTS + 1];
    ctl_real h_min[CTL_NH + 1], h_max[CTL_NH + 1], h_l1[CTL_NH + 1], h_l2[CTL_NH + 1];
} settings;

extern const settings ctl_default_settings;

static inline bool all_finite(const ctl_real *values, int count) {
    ctl_real zero = 0;
    for (int i = 0; i < count; ++i) {
        zero += values[i] * 0;
    }
    return zero == 0;
}

/* NULL, or finite, symmetric and semidefinite in each pair; a full test would need a factor. */
static inline bool is_weight(const ctl_real *W, int n) {
    const ctl_real slack = sizeof(ctl_real) == 4 ? (ctl_real)1e-5 : (ctl_real)1e-13;
    for (int i = 0; W && i < n; ++i) {
        for (int j = 0; j <= i; ++j) {
            const ctl_real a = W[i * n + i], b = W[j * n + j], c = W[i * n + j];
            const ctl_real noise = slack * (a + b), skew = c - W[j * n + i];
            const bool symmetric = -noise <= skew && skew <= noise;
            if (!isfinite(a + b) || !symmetric ||
                !(c * c <= (ctl_real)1.0001 * a * b + noise * noise)) {
                return false;
            }
        }
    }
    return true;
}

static inline bool are_cost_weights(int cost, const ctl_real *W, const ctl_real *W_terminal) {
    if (cost < 0 || cost >= CTL_COSTS) {
        return false;
    }
    const int n = costs[cost].size;
    bool usable = is_weight(W, n) && is_weight(W_terminal, n);
    for (int i = 0; W_terminal && costs[cost].uses_input && i < n * n; ++i) {
        usable &= W_terminal[i] == 0;
    }
    return usable;
}

static inline bool is_box(const ctl_real *lower, const ctl_real *upper, int count) {
    const ctl_real open = (ctl_real)INFINITY;
    bool usable = lower && upper;
    for (int i = 0; usable && i < count; ++i) {
        usable = lower[i] <= upper[i] && lower[i] < open && upper[i] > -open;
    }
    return usable;
}

static inline bool are_penalties(const ctl_real *l1, const ctl_real *l2, int count) {
    bool usable = l1 && l2;
    for (int i = 0; usable && i < count; ++i) {
        usable = l1[i] >= 0 && l2[i] >= 0 && l1[i] + l2[i] > 0 && isfinite(l2[i]);
    }
    return usable;
}

/* By more than the error that a real-time iteration leaves in the usual course. True of NaN. */
static inline bool clearly_passes(ctl_real amount, ctl_real limit) {
    return !(amount <= (ctl_real)1e-3 * (1 + (limit < 0 ? -limit : limit)));
}

/* The end of ctl_init. */
static inline int apply_defaults(ctl_workspace *workspace) {
    const settings *d = &ctl_default_settings;
    bool refused = ctl_set_weights(workspace, d->Q, d->R, d->Q_terminal) ||
                   ctl_set_state_bounds(workspace, d->x_min, d->x_max) ||
                   ctl_set_input_bounds(workspace, d->u_min, d->u_max) ||
                   ctl_set_constraint_bounds(workspace, d->h_min, d->h_max) ||
                   ctl_set_state_penalties(workspace, d->x_l1, d->x_l2) ||
                   ctl_set_constraint_penalties(workspace, d->h_l1, d->h_l2) ||
                   ctl_set_state_reference(workspace, CTL_ALL_STAGES, d->x_ref) ||
                   ctl_set_input_reference(workspace, CTL_ALL_STAGES, d->u_ref) ||
                   ctl_set_parameters(workspace, CTL_ALL_STAGES, d->parameters);
    for (int i = 0; i < CTL_COSTS && !refused; ++i) {
        const int at = costs[i].offset;
        refused = ctl_set_cost_weights(workspace, i, &d->weights[at], &d->terminal_weights[at]);
    }
    if (refused) {
        ctl_destroy(workspace);
    }
    return refused ? CTL_BAD_ARGUMENT : CTL_OK;
}

#endif
