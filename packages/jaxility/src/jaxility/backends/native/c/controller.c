/* The life cycle, and the control step with its fall-backs. */
#include "solver.h"

typedef char the_solver_fits_its_workspace[sizeof(solver) <= CTL_WORKSPACE_SIZE ? 1 : -1];

int ctl_init(ctl_workspace *workspace) {
    if (!workspace || (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT != 0) {
        return CTL_BAD_ARGUMENT;
    }
    memset(workspace, 0, sizeof *workspace);
    ((solver *)workspace)->magic = MAGIC;
    return apply_defaults(workspace);
}

int ctl_reset(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    s->warm = s->prepared = s->has_applied = false;
    return CTL_OK;
}

int ctl_destroy(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    s->magic = 0;
    return CTL_OK;
}

static void start_afresh(solver *s, const real *x) {
    for (int k = 0; k <= HORIZON; ++k) {
        stage *here = &s->stages[k];
        memcpy(here->z, x, NX * sizeof(real));
        for (int input = 0; k < HORIZON && input < NU; ++input) {
            here->z[U0 + input] = bounded_input(s, here->reference, input);
        }
    }
    memset(s->active, 0, sizeof s->active);
    s->warm = s->constrained = s->crowded = false;
    s->prepare_status = ctl_prepare_plan(s);
}

INLINE bool strays(real x, real from, real to) {
    return absolute(x - (from + to) / 2) - absolute(to - from) > (real)0.2;
}

/* Whether the plan was made for a state unlike this one, as after a glitch in a sensor. A wild jump
 * says so alone. So does one that the model's own motion cannot explain, if the last step left the
 * plan far from the dynamics: a second such step would compound the error. */
static bool plan_is_foreign(const solver *s, const real *x) {
    real jump = 0, size = 1;
    bool unexplained = false;
    for (int i = 0; i < CTL_NX; ++i) {
        /* The gap may hold a change of parameters, such as a foot's landing, so try without it. */
        const real from = s->stages[0].z[i], to = s->stages[1].z[i];
        unexplained |= strays(x[i], from, to) && strays(x[i], from, to + s->qp[0].gap[i]);
        jump += absolute(x[i] - from);
        size += absolute(x[i]);
    }
    return jump > 10 * size || (unexplained && s->gap > (real)1e-3);
}

/* Whether the first input, or the state that it leads to, passes a hard constraint. A step meets
 * constraints only as linearised, which for a curved one can be far from meeting it. */
static bool first_step_violates(solver *s) {
    bool evaluated = false, violates = false;
    for (int k = 0; k < 2; ++k) {
        for (int i = first_bound(s, k); i < (k ? s->first_with_input : s->first_on_input); ++i) {
            const bound *b = &s->bounds[i];
            if (!is_hard(b)) {
                continue;
            }
            if (b->slot >= NZ && !evaluated) {
                ctl_set_trial(s, 0);
                ctl_evaluate_trial(s, 0, 2);
                evaluated = true;
            }
            const real value = (b->slot < NZ ? s->stages[k].z : trial(s, k))[b->slot];
            violates |= clearly_passes(b->sign * (b->limit - value), b->limit);
        }
    }
    return violates;
}

int ctl_prepare(ctl_workspace *workspace) {
    solver *s = solver_of(workspace);
    if (!s) {
        return CTL_NOT_INITIALISED;
    }
    if (s->warm && !s->prepared) {
        s->prepare_status = ctl_prepare_plan(s);
        s->prepared = true;
    }
    return s->warm ? s->prepare_status : CTL_OK;
}

int ctl_feedback(ctl_workspace *workspace, const real *measured, real *u) {
    solver *s = solver_of(workspace);
    if (!s || !measured || !u) {
        return refusal(s);
    }
    real x[NX];
    whole_state(s, measured, x);
    s->sqp_iterations = s->qp_iterations = 0;

    int status = CTL_INVALID_STATE;
    if (all_finite(x, NX)) {
        ctl_prepare(workspace);
        const bool warm = s->warm && !plan_is_foreign(s, x);
        if (!warm) {
            start_afresh(s, x);
        }
        status = ctl_improve_plan(s, x);
        if (!has_plan(status)) {
            if (warm) {
                start_afresh(s, x);
            }
            s->warm = warm && has_plan(ctl_improve_plan(s, x));
        }
        s->plan_age = 0;
        s->prepared = false;
        /* The horizon moves on by a sample, and the saturated stretches with it. */
        memmove(s->active, s->active + 1, sizeof s->active - sizeof s->active[0]);
    } else if (s->plan_age < HORIZON - 1) {
        ++s->plan_age;
    }

    const real *source = s->warm ? s->stages[s->plan_age].z : s->stages[0].reference;
    for (int input = 0; input < NU; ++input) {
        u[input] = s->applied[input] = bounded_input(s, source, input);
    }
    s->has_applied = true;
    s->warm &= has_plan(status) || status == CTL_INVALID_STATE;
    return status <= CTL_MAX_ITERATIONS && first_step_violates(s) ? CTL_VIOLATED : status;
}

int ctl_set_applied_input(ctl_workspace *workspace, const real *u) {
    solver *s = solver_of(workspace);
    if (!s || !u || !all_finite(u, NU)) {
        return refusal(s);
    }
    memcpy(s->applied, u, sizeof s->applied);
    s->has_applied = true;
    return CTL_OK;
}

int ctl_step(ctl_workspace *workspace, const real *x, real *u) {
    return ctl_feedback(workspace, x, u);
}
