/* The setters. Each checks all that it is given before it changes anything. A setting that was left
 * to follow another at build time goes on following until it is given itself. */
#include "front.h"

/* One stage, or all of the `count` that there are. Empty if there is no such stage. */
static stages among(int stage, int count) {
    const bool exists = stage >= 0 && stage < count;
    return stage == CTL_ALL_STAGES ? (stages){0, count} : (stages){stage, stage + exists};
}

static bool takes(const ctl_workspace *workspace, stages at, const ctl_real *values, int count) {
    return front_of(workspace) && at.first < at.end && (values || count == 0) &&
           all_finite(values, count);
}

/* References and parameters ------------------------------------------------------------------- */

int ctl_set_state_reference(ctl_workspace *workspace, int stage, const ctl_real *x_ref) {
    const stages at = among(stage, CTL_HORIZON + 1);
    if (!takes(workspace, at, x_ref, CTL_NX)) {
        return refusal(workspace);
    }
#if FOLLOWERS
    const following *f = &front_of(workspace)->following;
    ctl_real followers[FOLLOWERS];
    ctl_model_followers(x_ref, followers);
    if (!all_finite(followers, FOLLOWERS)) {
        return CTL_BAD_ARGUMENT;
    }
#if FOLLOWERS >= CTL_NU
    if (f->u_ref && stage < CTL_HORIZON) {
        ctl_solver_set_input_reference(workspace, among(stage, CTL_HORIZON), followers);
    }
#endif
    for (int t = 0; t < TARGETS; ++t) {
        if (f->targets[t]) {
            const ctl_real *target = &followers[targets[t].follower];
            ctl_solver_set_parameters(workspace, at, target, targets[t].offset, targets[t].size);
        }
    }
#endif
#ifdef CTL_COMPOSED
    if (at.first == 0) {
        memcpy(front_of(workspace)->guard.x_ref, x_ref, CTL_NX * sizeof *x_ref);
    }
#endif
#ifdef CTL_FEET
    ctl_set_posture(&front_of(workspace)->gait, at, x_ref);
#endif
    ctl_solver_set_state_reference(workspace, at, x_ref);
    return CTL_OK;
}

int ctl_set_input_reference(ctl_workspace *workspace, int stage, const ctl_real *u_ref) {
    const stages at = among(stage, CTL_HORIZON);
    if (!takes(workspace, at, u_ref, CTL_NU)) {
        return refusal(workspace);
    }
    front_of(workspace)->following.u_ref = false;
    ctl_solver_set_input_reference(workspace, at, u_ref);
    return CTL_OK;
}

int ctl_set_state_preview(ctl_workspace *workspace, const ctl_real *x_ref) {
    if (!front_of(workspace) || !x_ref || !all_finite(x_ref, (CTL_HORIZON + 1) * CTL_NX)) {
        return refusal(workspace);
    }
#if FOLLOWERS
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        ctl_real followers[FOLLOWERS];
        ctl_model_followers(&x_ref[k * CTL_NX], followers);
        if (!all_finite(followers, FOLLOWERS)) {
            return CTL_BAD_ARGUMENT;
        }
    }
#endif
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        ctl_set_state_reference(workspace, k, &x_ref[k * CTL_NX]);
    }
    return CTL_OK;
}

int ctl_set_input_preview(ctl_workspace *workspace, const ctl_real *u_ref) {
    if (!front_of(workspace) || !u_ref || !all_finite(u_ref, CTL_HORIZON * CTL_NU)) {
        return refusal(workspace);
    }
    for (int k = 0; k < CTL_HORIZON; ++k) {
        ctl_set_input_reference(workspace, k, &u_ref[k * CTL_NU]);
    }
    return CTL_OK;
}

/* Whether they agree with each shared parameter, which only the first stage may change. */
static bool keeps_shared(const ctl_workspace *workspace, stages at, int from, int end,
                         const ctl_real *values) {
    bool keeps = true;
#if ANY_SHARED
    for (int n = 0; at.first > 0 && n < PARAMETER_ARRAYS; ++n) {
        const int start = parameter_arrays[n].offset, size = parameter_arrays[n].size;
        if (parameter_arrays[n].shared && size && from <= start && start < end) {
            const ctl_real *stored = ctl_solver_shared_parameters(workspace, start);
            for (int i = 0; i < size; ++i) {
                keeps &= stored[i] == values[start - from + i];
            }
        }
    }
#else
    (void)workspace, (void)at, (void)from, (void)end, (void)values;
#endif
    return keeps;
}

/* Others may come with a target, so it counts as given once it differs from the built one. */
static bool still_follows(ctl_workspace *workspace, int offset, const ctl_real *values) {
    bool *follows = front_of(workspace)->following.targets;
    for (int t = 0; t < TARGETS; ++t) {
        if (targets[t].offset == offset) {
            for (int i = 0; i < targets[t].size; ++i) {
                follows[t] &= values[i] == ctl_default_settings.parameters[offset + i];
            }
            return follows[t];
        }
    }
    return false;
}

/* Its own parameters may have been written over. */
static void outdate_gait(ctl_workspace *workspace) {
#ifdef CTL_FEET
    front_of(workspace)->gait.laid_out = false;
#endif
    (void)workspace;
}

/* These are refused here, since a step that failed on them would let the robot fall. */
static bool is_walkable(int from, int end, const ctl_real *values) {
    bool walkable = true;
#ifdef CTL_FEET
    for (int at = from; at < end; ++at) {
        const ctl_real v = values[at - from];
        walkable &= at != GAIT_CHOICE || (v >= 0 && v < GAITS && v == (ctl_real)(int)v);
        walkable &= at != GAIT_FRICTION || v >= 0;
    }
#endif
    (void)from, (void)end, (void)values;
    return walkable;
}

/* The whole parameters that lie from `from` to before `end`. */
static int set_parameters(ctl_workspace *workspace, int stage, int from, int end,
                          const ctl_real *values) {
    const stages at = among(stage, CTL_HORIZON + 1), all = {0, CTL_HORIZON + 1};
    if (!takes(workspace, at, values, end - from) ||
        !keeps_shared(workspace, at, from, end, values) || !is_walkable(from, end, values)) {
        return refusal(workspace);
    }
    for (int n = 0; n < PARAMETER_ARRAYS; ++n) {
        const int start = parameter_arrays[n].offset, size = parameter_arrays[n].size;
        const bool shared = parameter_arrays[n].shared;
        if (size && from <= start && start < end && !(shared && at.first > 0) &&
            !still_follows(workspace, start, &values[start - from])) {
            ctl_solver_set_parameters(workspace, shared ? all : at, &values[start - from], start,
                                      size);
        }
    }
    outdate_gait(workspace);
    return CTL_OK;
}

int ctl_set_parameters(ctl_workspace *workspace, int stage, const ctl_real *parameters) {
    return set_parameters(workspace, stage, 0, CTL_NP, parameters);
}

/* Which parameter starts there, or -1. */
static int parameter_at(int offset) {
    for (int n = 0; n < PARAMETER_ARRAYS; ++n) {
        if (parameter_arrays[n].offset == offset && parameter_arrays[n].size) {
            return n;
        }
    }
    return -1;
}

int ctl_set_parameter(ctl_workspace *workspace, int stage, int offset, const ctl_real *values) {
    const int n = parameter_at(offset);
    return n < 0 ? refusal(workspace)
                 : set_parameters(workspace, stage, offset, offset + parameter_arrays[n].size,
                                  values);
}

int ctl_set_parameter_preview(ctl_workspace *workspace, int offset, const ctl_real *values) {
    const int n = parameter_at(offset);
    const int size = n < 0 || parameter_arrays[n].shared ? 0 : parameter_arrays[n].size;
    if (!front_of(workspace) || !size || !values || !all_finite(values, (CTL_HORIZON + 1) * size)) {
        return refusal(workspace);
    }
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        if (!is_walkable(offset, offset + size, &values[k * size])) {
            return CTL_BAD_ARGUMENT;
        }
    }
    /* A target that differs from the built one at any stage is given at all of them. */
    bool follows = false;
    for (int k = 0; k <= CTL_HORIZON; ++k) {
        follows = still_follows(workspace, offset, &values[k * size]);
    }
    for (int k = 0; !follows && k <= CTL_HORIZON; ++k) {
        ctl_solver_set_parameters(workspace, (stages){k, k + 1}, &values[k * size], offset, size);
    }
    outdate_gait(workspace);
    return CTL_OK;
}

/* Weights ------------------------------------------------------------------------------------- */

/* NULL, or finite, symmetric and semidefinite in each pair; a full test would need a factor. An
 * objective's has either sign. */
static bool is_weight(int block, const ctl_real *W) {
    const ctl_real slack = sizeof(ctl_real) == 4 ? (ctl_real)1e-5 : (ctl_real)1e-13;
    if (W && is_objective(block)) {
        return isfinite(*W);
    }
    for (int i = 0, n = blocks[block].size; W && i < n; ++i) {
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

/* Where a cost has no place, only zero is. */
static bool fits_stage(int block, int stage, const ctl_real *W) {
    const int kind = blocks[block].kind, n = blocks[block].size;
    const bool has_place = stage == CTL_HORIZON ? kind == OF_STATE || kind == FINAL_OBJECTIVE
                                                : kind != FINAL_OBJECTIVE;
    bool fits = is_weight(block, W);
    for (int i = 0; W && !has_place && i < n * n; ++i) {
        fits &= W[i] == 0;
    }
    return fits;
}

/* A stage weighs as much as it lasts. The input's rate is over the stage before. */
static ctl_real scale_at(int block, int k) {
    const bool later_rate = blocks[block].kind == OF_RATE && k > 0;
    const ctl_real samples = later_rate ? time_step(k - 1) / (ctl_real)CTL_DT : 1;
    return k == CTL_HORIZON ? 1 : time_step(k) / (samples * samples);
}

static void store_weight(ctl_workspace *workspace, int block, int stage, const ctl_real *W) {
    const int n = blocks[block].size;
    const stages at = stage == CTL_HORIZON ? (stages){stage, stage + 1} : among(stage, CTL_HORIZON);
    if (!W || (stage == CTL_HORIZON && block == INPUT_BLOCK)) {
        return;
    }
    for (int k = at.first; k < at.end; k = EVEN_GRID ? at.end : k + 1) {
        ctl_solver_set_weight(workspace, EVEN_GRID ? at : (stages){k, k + 1}, block, W,
                              scale_at(block, k));
    }
    ctl_real *peak = &front_of(workspace)->following.peaks[block][stage == CTL_HORIZON];
    *peak = stage == CTL_ALL_STAGES || stage == CTL_HORIZON ? 0 : *peak;
    for (int i = 0; block != INPUT_BLOCK && i < n; ++i) {
        *peak = magnitude(W[i * n + i]) > *peak ? magnitude(W[i * n + i]) : *peak;
    }
}

static void store_weights(ctl_workspace *workspace, int block, int stage, const ctl_real *W,
                          const ctl_real *W_terminal) {
    bool *follows = &front_of(workspace)->following.terminal_weights[block];
    if (stage == CTL_HORIZON) {
        W_terminal = W;
    } else {
        store_weight(workspace, block, stage, W);
    }
    *follows &= !W_terminal;
    store_weight(workspace, block, CTL_HORIZON,
                 *follows && stage == CTL_ALL_STAGES ? W : W_terminal);
}

/* Soft limits stay ten times as stiff as the largest weight. */
static int follow_weights(ctl_workspace *workspace) {
    const following *f = &front_of(workspace)->following;
    ctl_real peak = 1, penalties[CTL_NX];
    for (int i = 0; i < 2 * BLOCKS; ++i) {
        peak = f->peaks[i / 2][i % 2] > peak ? f->peaks[i / 2][i % 2] : peak;
    }
    for (int i = 0; i < CTL_NX; ++i) {
        penalties[i] = 10 * peak;
    }
    if (f->x_l1 || f->x_l2) {
        ctl_solver_set_penalties(workspace, ON_STATES, CTL_NX, f->x_l1 ? penalties : NULL,
                                 f->x_l2 ? penalties : NULL);
    }
    return CTL_OK;
}

static bool has_weights_at(const ctl_workspace *workspace, int stage) {
    return !INSTANTANEOUS && front_of(workspace) && stage >= CTL_ALL_STAGES && stage <= CTL_HORIZON;
}

static int set_weights(ctl_workspace *workspace, int stage, const ctl_real *Q, const ctl_real *R,
                       const ctl_real *Q_terminal) {
    if (!has_weights_at(workspace, stage) || !is_weight(STATE_BLOCK, Q) ||
        !is_weight(STATE_BLOCK, Q_terminal) || !fits_stage(INPUT_BLOCK, stage, R)) {
        return refusal(workspace);
    }
    store_weights(workspace, STATE_BLOCK, stage, Q, Q_terminal);
    store_weights(workspace, INPUT_BLOCK, stage, R, NULL);
    return follow_weights(workspace);
}

static int set_cost_weights(ctl_workspace *workspace, int stage, int cost, const ctl_real *W,
                            const ctl_real *W_terminal) {
    if (!has_weights_at(workspace, stage) || cost < 0 || cost >= CTL_COSTS) {
        return refusal(workspace);
    }
    const int block = FIRST_COST + cost;
    const bool final = blocks[block].kind == FINAL_OBJECTIVE;
    stage = final && stage == CTL_ALL_STAGES ? CTL_HORIZON : stage;
    if (!fits_stage(block, stage, W) || !fits_stage(block, CTL_HORIZON, W_terminal) ||
        (final && W_terminal)) {
        return CTL_BAD_ARGUMENT;
    }
    store_weights(workspace, block, stage, W, W_terminal);
    return follow_weights(workspace);
}

int ctl_set_weights(ctl_workspace *workspace, const ctl_real *Q, const ctl_real *R,
                    const ctl_real *Q_terminal) {
    return set_weights(workspace, CTL_ALL_STAGES, Q, R, Q_terminal);
}

int ctl_set_cost_weights(ctl_workspace *workspace, int cost, const ctl_real *W,
                         const ctl_real *W_terminal) {
    return set_cost_weights(workspace, CTL_ALL_STAGES, cost, W, W_terminal);
}

/* Limits and penalties ------------------------------------------------------------------------ */

static int set_limits(ctl_workspace *workspace, int stage, int offset, int count,
                      const ctl_real *lower, const ctl_real *upper) {
    const stages at = among(stage, CTL_HORIZON + (offset != ON_INPUTS));
    const ctl_real open = (ctl_real)INFINITY;
    bool usable = front_of(workspace) && at.first < at.end && lower && upper;
    for (int i = 0; usable && i < count; ++i) {
        usable = lower[i] <= upper[i] && lower[i] < open && upper[i] > -open;
    }
    return usable && ctl_solver_set_limits(workspace, at, offset, count, lower, upper)
               ? CTL_OK
               : refusal(workspace);
}

int ctl_set_state_bounds(ctl_workspace *workspace, const ctl_real *lower, const ctl_real *upper) {
    return set_limits(workspace, CTL_ALL_STAGES, ON_STATES, CTL_NX, lower, upper);
}

int ctl_set_input_bounds(ctl_workspace *workspace, const ctl_real *lower, const ctl_real *upper) {
    return set_limits(workspace, CTL_ALL_STAGES, ON_INPUTS, CTL_NU, lower, upper);
}

int ctl_set_constraint_bounds(ctl_workspace *workspace, const ctl_real *lower,
                              const ctl_real *upper) {
    return set_limits(workspace, CTL_ALL_STAGES, ON_ROWS, CTL_NH, lower, upper);
}

int ctl_set_state_penalties(ctl_workspace *workspace, const ctl_real *l1, const ctl_real *l2) {
    front *f = front_of(workspace);
    if (!f || !ctl_solver_set_penalties(workspace, ON_STATES, CTL_NX, l1, l2)) {
        return refusal(workspace);
    }
    f->following.x_l1 &= !l1;
    f->following.x_l2 &= !l2;
    return CTL_OK;
}

int ctl_set_constraint_penalties(ctl_workspace *workspace, const ctl_real *l1, const ctl_real *l2) {
    const bool usable = front_of(workspace) && l1 && l2;
    return usable && ctl_solver_set_penalties(workspace, ON_ROWS, CTL_NH, l1, l2)
               ? CTL_OK
               : refusal(workspace);
}

#if CTL_BY_STAGE
int ctl_set_weights_at(ctl_workspace *workspace, int stage, const ctl_real *Q, const ctl_real *R) {
    return set_weights(workspace, stage, Q, R, NULL);
}

int ctl_set_cost_weights_at(ctl_workspace *workspace, int stage, int cost, const ctl_real *W) {
    return set_cost_weights(workspace, stage, cost, W, NULL);
}

int ctl_set_state_bounds_at(ctl_workspace *workspace, int stage, const ctl_real *lower,
                            const ctl_real *upper) {
    return set_limits(workspace, stage, ON_STATES, CTL_NX, lower, upper);
}

int ctl_set_input_bounds_at(ctl_workspace *workspace, int stage, const ctl_real *lower,
                            const ctl_real *upper) {
    return set_limits(workspace, stage, ON_INPUTS, CTL_NU, lower, upper);
}

int ctl_set_constraint_bounds_at(ctl_workspace *workspace, int stage, const ctl_real *lower,
                                 const ctl_real *upper) {
    return set_limits(workspace, stage, ON_ROWS, CTL_NH, lower, upper);
}
#endif

/* The solver's start and its end --------------------------------------------------------------- */

int ctl_set_plan(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u) {
    if (INSTANTANEOUS || !front_of(workspace) || !(x || u) ||
        (x && !all_finite(x, (CTL_HORIZON + 1) * CTL_NX)) ||
        (u && !all_finite(u, CTL_HORIZON * CTL_NU))) {
        return refusal(workspace);
    }
    ctl_solver_set_plan(workspace, x, u);
    return CTL_OK;
}

int ctl_set_budget(ctl_workspace *workspace, int iterations, int qp_iterations) {
    if (!front_of(workspace) || iterations < 1 || qp_iterations < 1) {
        return refusal(workspace);
    }
    ctl_solver_set_budget(workspace, iterations, qp_iterations);
    return CTL_OK;
}

bool ctl_apply_defaults(ctl_workspace *workspace) {
    const settings *d = &ctl_default_settings;
    for (int block = 0; block < BLOCKS; ++block) {
        const int at = blocks[block].offset;
        store_weights(workspace, block, CTL_ALL_STAGES, &d->weights[at], &d->terminal_weights[at]);
    }
    bool refused = ctl_set_state_bounds(workspace, d->x_min, d->x_max) ||
                   ctl_set_input_bounds(workspace, d->u_min, d->u_max) ||
                   ctl_set_constraint_bounds(workspace, d->h_min, d->h_max) ||
                   ctl_set_state_penalties(workspace, d->x_l1, d->x_l2) ||
                   ctl_set_constraint_penalties(workspace, d->h_l1, d->h_l2) ||
                   ctl_set_state_reference(workspace, CTL_ALL_STAGES, d->x_ref) ||
                   ctl_set_input_reference(workspace, CTL_ALL_STAGES, d->u_ref) ||
                   ctl_set_parameters(workspace, CTL_ALL_STAGES, d->parameters) ||
                   ctl_set_budget(workspace, d->iterations, d->qp_iterations);
#if STAGE_VALUES
    refused = refused || ctl_apply_stage_values(workspace);
#endif
    following *f = &front_of(workspace)->following, follows = d->following;
    memcpy(follows.peaks, f->peaks, sizeof f->peaks);
    *f = follows;
    return !refused;
}
