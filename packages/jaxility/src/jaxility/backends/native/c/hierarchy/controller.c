/* The control step: the dynamics, then the contacts, then the limits, then each level of tasks. */
#include "solver.h"

typedef char the_solver_fits_its_workspace[sizeof(solver) <= CTL_WORKSPACE_SIZE ? 1 : -1];

static level level_of(int first, int end, real damping, bounds kind) {
    return (level){first, end, {LEAST_DAMPING + damping, LEAST_DAMPING * (1 + damping)}, kind};
}

static void obey_dynamics(solver *s) {
    bool absent[VARIABLES];
    for (int i = 0; i < VARIABLES; ++i) {
        absent[i] = is_absent(s, i);
    }
    ctl_free_all(&s->free, absent);
    for (int row = UNDRIVEN_ROWS; row < CONTACT_ROWS; ++row) {
        ctl_hold_row(&s->free, &s->problem, row, 0);
    }
}

static bool hold_contacts(solver *s) {
    bool held = true;
    for (int row = CONTACT_ROWS; row < TASK_ROWS; ++row) {
        held &= s->problem.weights[row] == 0 || ctl_hold_row(&s->free, &s->problem, row, 0);
    }
    return held;
}

/* Efforts and cones can always be met. Within them, come as near as can be to holding the feet,
 * and then to the bounds, which give way by that much. */
static bool relax(solver *s) {
    hqp_problem *p = &s->problem;
    const level contacts = level_of(CONTACT_ROWS, TASK_ROWS, 0, NO_BOUNDS);
    const level nearest = level_of(0, 0, 0, SOFT_BOUNDS);
    if (WRENCHES > 0 && ctl_solve_level(&s->work, &s->free, p, &contacts) != LEVEL_SOLVED) {
        return false;
    }
    ctl_hold_level(&s->free, p, &contacts);
    if (ctl_solve_level(&s->work, &s->free, p, &nearest) != LEVEL_SOLVED) {
        return false;
    }
    for (int i = 0; i < VARIABLES; ++i) {
        p->lower[i] = at_most(p->lower[i], s->free.point[i]);
        p->upper[i] = at_least(p->upper[i], s->free.point[i]);
    }
    return true;
}

/* What an outer loop's efforts, or else its forces, would bring about is the feed-forward of each
 * task that has none of its own. */
static void feed_forward(solver *s) {
    hqp_problem *p = &s->problem;
    const following *follows = &s->front.following;
    bool forces = false;
    for (int row = FORCE_ROWS; row < ROWS; ++row) {
        forces |= p->offsets[row] != 0;
    }
    if (follows->u_ref && !forces) {
        return;
    }
    s->nominal = s->free;
    for (int i = 0; !follows->u_ref && i < CTL_NU; ++i) {
        ctl_hold_row(&s->nominal, p, EFFORT_ROWS + i, s->u_ref[i] / effort_units[i]);
    }
    for (int row = FORCE_ROWS; follows->u_ref && row < ROWS; ++row) {
        ctl_hold_row(&s->nominal, p, row, 0);
    }

    /* Of all such motions, the one that accelerates least. */
    const level least = level_of(0, 0, 1, NO_BOUNDS);
    real centre[VARIABLES], z[VARIABLES];
    dense_row y = {.at = {0}};
    memcpy(centre, p->centre, sizeof centre);
    memset(p->centre, 0, sizeof centre);
    ctl_factor_level(&s->work, &s->nominal, p, &least, y.at);
    ctl_point_at(&s->work, &s->nominal, y.at, z);
    memcpy(p->centre, centre, sizeof centre);

    for (int row = TASK_ROWS; row < ROWS; ++row) {
        const int target = followed_by[row - TASK_ROWS];
        if (row < FORCE_ROWS ? target >= 0 && follows->targets[target] : !forces) {
            p->offsets[row] -= row_value(p, row, z) - p->offsets[row] + s->drifts[row];
        }
    }
}

static bool has_weight(const hqp_problem *p, const level *l) {
    bool any = false;
    for (int row = l->first; row < l->end; ++row) {
        any |= p->weights[row] > 0;
    }
    return any;
}

/* `feasible` says whether the point is within the limits. A level that fails leaves it so. */
static outcome solve_levels(solver *s, bool *feasible) {
    feed_forward(s);
    for (int n = 0; n < LEVELS && !(*feasible && s->free.size == 0); ++n) {
        const level l = level_of(level_start[n], level_start[n + 1], s->dampings[n], HARD_BOUNDS);
        const bool last = n == LEVELS - 1;
        if (last || has_weight(&s->problem, &l)) {
            const outcome found = ctl_solve_level(&s->work, &s->free, &s->problem, &l);
            if (found != LEVEL_SOLVED) {
                return found;
            }
            *feasible = true;
            if (s->dampings[n] > 0) {
                ctl_guard_singularity(&s->free, &s->problem, &l);
            }
            if (!last) {
                ctl_hold_level(&s->free, &s->problem, &l);
            }
        }
    }
    return LEVEL_SOLVED;
}

static int solve(solver *s, const real *x) {
    evaluate_rows(s, x);
    if (!all_finite(s->problem.offsets, ROWS) || !all_finite(s->dampings, LEVELS)) {
        return CTL_DIVERGED;
    }
    ctl_limit_rows(s, x);
    obey_dynamics(s);
    bool feasible = false;
    const outcome found = hold_contacts(s) ? solve_levels(s, &feasible) : LEVEL_INFEASIBLE;
    if (feasible) {
        return found == LEVEL_SOLVED ? CTL_OK : CTL_MAX_ITERATIONS;
    }
    if (found == LEVEL_UNFINISHED) {
        return CTL_QP_FAILED;
    }
    evaluate_rows(s, x); /* without the feed-forward */
    obey_dynamics(s);
    if (!(feasible = relax(s))) {
        return CTL_QP_FAILED;
    }
    solve_levels(s, &feasible);
    return CTL_INFEASIBLE;
}

static real bounded(const solver *s, int input, real value) {
    return clip(value, s->lower[ON_INPUTS + input], s->upper[ON_INPUTS + input]);
}

/* At the speed that the solution asks for. An outer loop's efforts have their own. */
static real dry_friction(const solver *s, const real *x, int input) {
    if (friction_levels[input] == 0 || !s->front.following.u_ref) {
        return 0;
    }
    const int j = driven[input];
    const real speed = x[NQ + j] + friction_leads[input] * s->free.point[j] * variable_units[j];
    return friction_levels[input] * LIBM(tanh)(speed / FRICTION_WIDTH);
}

/* False, with nothing changed, if the efforts are not finite. */
static bool keep_solution(solver *s, const real *x) {
    const hqp_problem *p = &s->problem;
    const real *z = s->free.point;
    real u[CTL_NU];
    for (int i = 0; i < CTL_NU; ++i) {
        u[i] = row_value(p, EFFORT_ROWS + i, z) * effort_units[i] + dry_friction(s, x, i);
    }
    if (!all_finite(u, CTL_NU)) {
        return false;
    }
    memcpy(s->x, x, sizeof s->x);
    memcpy(s->u, u, sizeof s->u);
    for (int i = 0; i < VARIABLES; ++i) {
        s->z[i] = z[i] * variable_units[i];
    }
    s->cost = 0;
    for (int row = TASK_ROWS; row < level_start[LEVELS - 1 - (WRENCHES > 0)]; ++row) {
        const real missed = row_value(p, row, z);
        s->cost += p->weights[row] * missed * missed / 2;
    }
    return true;
}

int ctl_solver_step(ctl_workspace *workspace, const real *start, int stale, real *u) {
    solver *s = solver_of(workspace);
    s->work.iterations = 0;
    int status = stale < 0 ? solve(s, start) : CTL_INVALID_STATE;
    if (status <= CTL_INFEASIBLE && !keep_solution(s, start)) {
        status = CTL_DIVERGED;
    }
    /* A solution may be accelerating hard, so it outlasts its own sample by only one. */
    const bool solved = status <= CTL_INFEASIBLE;
    for (int i = 0; i < CTL_NU; ++i) {
        u[i] = s->u[i] = bounded(s, i, solved || s->planned ? s->u[i] : s->u_ref[i]);
    }
    s->planned = solved;
    return status;
}

void ctl_solver_resting_input(const ctl_workspace *workspace, real *u) {
    const solver *s = solver_of(workspace);
    for (int i = 0; i < CTL_NU; ++i) {
        u[i] = bounded(s, i, s->u_ref[i]);
    }
}

bool ctl_solver_init(ctl_workspace *workspace) {
    memcpy(solver_of(workspace)->x, ctl_default_settings.x_ref, CTL_NX * sizeof(real));
    return true;
}

void ctl_solver_reset(ctl_workspace *workspace) {
    solver_of(workspace)->planned = false;
}

void ctl_solver_destroy(ctl_workspace *workspace) {
    (void)workspace;
}

/* All of the work needs the state. */
int ctl_solver_prepare(ctl_workspace *workspace) {
    (void)workspace;
    return CTL_OK;
}
