/* The setters. acados fixes which entries are bounded, and which of them are soft, when it
 * generates code, so a call that would change either is refused. */
#include "adapter.h"

void ctl_flush_stage(adapter *a, int k, bool parameters, bool references) {
    if (LINEAR_COST && references) {
        SET_COST(a, k, "yref", &a->given[k][CTL_NP]);
    }
    if (parameters || !LINEAR_COST) {
        double p[PARAMETERS + 1];
        gather_parameters(a, k, k, p);
        ctl_ocp_acados_update_params(a->capsule, k, p, PARAMETERS);
    }
    a->prepared = false;
}

static void store(adapter *a, stages at, const double *values, int offset, int count) {
    for (int k = at.first; count && k < at.end; ++k) {
        memcpy(&a->given[k][offset], values, (size_t)count * sizeof *values);
        ctl_flush_stage(a, k, offset < CTL_NP, offset >= CTL_NP);
    }
}

void ctl_solver_set_state_reference(ctl_workspace *workspace, stages at, const double *x_ref) {
    store(adapter_of(workspace), at, x_ref, CTL_NP, CTL_NX);
}

void ctl_solver_set_input_reference(ctl_workspace *workspace, stages at, const double *u_ref) {
    store(adapter_of(workspace), at, u_ref, CTL_NP + CTL_NX, CTL_NU);
}

void ctl_solver_set_parameters(ctl_workspace *workspace, stages at, const double *values,
                               int offset, int count) {
    store(adapter_of(workspace), at, values, offset, count);
}

const double *ctl_solver_shared_parameters(const ctl_workspace *workspace, int offset) {
    return &adapter_of(workspace)->given[0][offset];
}

void ctl_solver_set_weight(ctl_workspace *workspace, stages at, int block, const double *W,
                           double scale) {
    adapter *a = adapter_of(workspace);
    const int n = blocks[block].size, first = first_error(block);
    for (int k = at.first; k < at.end; ++k) {
        for (int e = 0; e < n * n; ++e) {
            a->W[KEPT(k)][(first + e / n) * ERRORS + first + e % n] = scale * W[e];
        }
    }
    a->weights_changed = true;
    a->prepared = false;
}

bool ctl_solver_set_limits(ctl_workspace *workspace, stages at, int offset, int count,
                           const double *lower, const double *upper) {
    adapter *a = adapter_of(workspace);
    for (int i = 0; i < count; ++i) {
        if (!bounded[offset + i] && (isfinite(lower[i]) || isfinite(upper[i]))) {
            return false;
        }
    }
    for (int k = at.first; k < at.end; ++k) {
        memcpy(&a->limits[KEPT(k)][0][offset], lower, (size_t)count * sizeof *lower);
        memcpy(&a->limits[KEPT(k)][1][offset], upper, (size_t)count * sizeof *upper);
    }
    a->limits_changed = true;
    a->prepared = false;
    return true;
}

const double *ctl_solver_limits(const ctl_workspace *workspace, int stage, int offset, bool upper) {
    return &limits_at(adapter_of(workspace), stage, upper)[offset];
}

bool ctl_solver_set_penalties(ctl_workspace *workspace, int offset, int count, const double *l1,
                              const double *l2) {
    adapter *a = adapter_of(workspace);
    const double *built =
        offset == ON_STATES ? ctl_default_settings.x_l1 : ctl_default_settings.h_l1;
    l1 = l1 ? l1 : &a->l1[offset];
    l2 = l2 ? l2 : &a->l2[offset];
    bool usable = are_penalties(l1, l2, count);
    for (int i = 0; usable && i < count; ++i) {
        usable = !isinf(l1[i]) == !isinf(built[i]);
    }
    if (usable) {
        memmove(&a->l1[offset], l1, (size_t)count * sizeof *l1);
        memmove(&a->l2[offset], l2, (size_t)count * sizeof *l2);
        a->limits_changed = true;
        a->prepared = false;
    }
    return usable;
}

/* HPIPM's tolerances are absolute, so bring the largest weight into the range that they suit. */
static double cost_scale(const adapter *a) {
    double largest = DBL_MIN;
    for (int k = 0; k < KEPT_STAGES; ++k) {
        for (int i = 0; i < ERRORS; ++i) {
            largest = fmax(largest, fabs(a->W[k][i * ERRORS + i]));
        }
    }
    return fmin(fmax(largest, 10), 1e4) / largest;
}

/* acados multiplies a stage's cost by its length. */
static double scale_at(const adapter *a, int k) {
    return a->scale / (k < CTL_HORIZON ? time_step(k) : 1);
}

#if PACKED_WEIGHTS
/* The running weights, and after them the last stage's. */
static void flush_weights(adapter *a, int k) {
    double *to = &a->given[k][CTL_NP + VARIABLES + (k == CTL_HORIZON) * PACKED_WEIGHTS / 2];
    for (int block = 0; block < BLOCKS; ++block) {
        for (int first = first_error(block), i = first; i < first + blocks[block].size; ++i) {
            for (int j = first; j <= i; ++j) {
                *to++ = scale_at(a, k) * a->W[KEPT(k)][i * ERRORS + j];
            }
        }
    }
    ctl_flush_stage(a, k, true, false);
}
#else
/* The last stage has only the errors that need no input. */
static void flush_weights(adapter *a, int k) {
    int kept[ERRORS], count = 0;
    for (int block = 0; block < BLOCKS; ++block) {
        const bool has_place = k < CTL_HORIZON || blocks[block].kind == OF_STATE;
        for (int i = 0; has_place && i < blocks[block].size; ++i) {
            kept[count++] = first_error(block) + i;
        }
    }
    double W[ERRORS * ERRORS];
    for (int e = 0; e < count * count; ++e) {
        W[e] = scale_at(a, k) * a->W[KEPT(k)][kept[e / count] * ERRORS + kept[e % count]];
    }
    SET_COST(a, k, "W", W);
}
#endif

typedef struct {
    double l1[LIMITS], l2[LIMITS];
    int count;
} slacks;

static void flush_rows(adapter *a, int k, const char *lower_name, const char *upper_name, int at,
                       const int *rows, int count, slacks *soft) {
    double lower[LIMITS], upper[LIMITS];
    const double scale = scale_at(a, k);
    for (int i = 0; i < count; ++i) {
        const int j = at + rows[i];
        const bool given = k == 0 && at == ON_ROWS && !uses_input[rows[i]];
        lower[i] = given ? -FAR : fmax(limits_at(a, k, false)[j], -FAR);
        upper[i] = given ? FAR : fmin(limits_at(a, k, true)[j], FAR);
        if (at != ON_INPUTS && !isinf(a->l1[j])) {
            soft->l1[soft->count] = a->l1[j] * scale;
            soft->l2[soft->count++] = a->l2[j] * scale;
        }
    }
    if (count) {
        SET_LIMIT(a, k, lower_name, lower);
        SET_LIMIT(a, k, upper_name, upper);
    }
}

void ctl_flush_settings(adapter *a) {
    if (a->weights_changed) {
        a->scale = cost_scale(a);
        for (int k = 0; k <= CTL_HORIZON; ++k) {
            flush_weights(a, k);
        }
    }
    for (int k = 0; (a->limits_changed || a->weights_changed) && k <= CTL_HORIZON; ++k) {
        const bool last = k == CTL_HORIZON;
        slacks soft = {.count = 0};
        flush_rows(a, k, "lbu", "ubu", ON_INPUTS, u_rows, last ? 0 : U_ROWS, &soft);
        flush_rows(a, k, "lbx", "ubx", ON_STATES, x_rows, k == 0 ? 0 : X_ROWS, &soft);
        flush_rows(a, k, "lh", "uh", ON_ROWS, last ? h_e_rows : h_rows, last ? H_E_ROWS : H_ROWS,
                   &soft);
        if (soft.count) {
            SET_COST(a, k, "zl", soft.l1);
            SET_COST(a, k, "zu", soft.l1);
            SET_COST(a, k, "Zl", soft.l2);
            SET_COST(a, k, "Zu", soft.l2);
        }
    }
    a->weights_changed = a->limits_changed = false;
}
