/* The plan and the QP's step, against the nonlinear model and constraints. */
#include "integrator.h"

/* Relative gaps: the most that a plan may have, and what is too little to matter. */
#define GAP_TOLERANCE ((real)0.05)
#define NEGLIGIBLE_GAP ((real)1e-4)

/* The largest of the states' mean gaps, each relative to its scale. */
real ctl_relative_gap(const nlp_solver *nlp, const real *means) {
    const qp_scales *scales = &nlp->qp.scales;
    real worst = 0;
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        const real gap = means[i] - scales->noise[i];
        if (!(gap <= worst * scales->scale[i])) {
            worst = isnan(gap) ? (real)INFINITY : gap / scales->scale[i];
        }
    }
    return worst;
}

/* Whether the input u, or the state that it really leads to from x, violates a hard constraint. */
bool ctl_first_step_violates(nlp_solver *nlp, const real *x, const real *u) {
    const qp_problem *p = &nlp->qp.problem;
    bool on_next_state = false, on_rows = false, violates = false;
    FOR_BOUNDS(p, first_bound(p, 1), p->first_on_input, b) {
        on_next_state |= is_hard(b) && b < p->bounds + p->first_with_input;
        on_rows |= is_hard(b) && is_on_row(b);
    }
    if (!on_next_state && !on_rows) {
        return false;
    }
    qp_vector *z = nlp->work.trial.z;
    ctl_set_trial(nlp, 0);
    memcpy(z[0], x, NX * sizeof(real));
    memcpy(&z[0][U0], u, NU * sizeof(real));
    if (on_next_state) {
        ctl_advance(nlp, 0, z[0], z[1], false);
    }
    if (on_rows) {
        ctl_evaluate_trial(nlp, 0, 2);
    }
    for (int k = 0; k < 2; ++k) {
        FOR_BOUNDS(p, first_bound(p, k), k ? p->first_with_input : p->first_on_input, b) {
            violates |= is_hard(b) && !tolerates(&nlp->qp, k, b, violation(p, k, b, z[k]),
                                                 nlp->settings.feasibility);
        }
    }
    return violates;
}

#if ITERATIONS > 1
/* Whether each constraint is violated by what the QP expected, if at all. */
static bool constraints_agree(const nlp_solver *nlp) {
    const qp_solver *qp = &nlp->qp;
    FOR_EACH_CONSTRAINT(&qp->problem, k, b) {
        const real expected = at_least(-margin(qp, k, b), 0);
        const real found = at_least(violation(&nlp->qp.problem, k, b, nlp->work.trial.z[k]), 0);
        const real error = absolute(found - expected) - expected / 10;
        if (!tolerates(qp, k, b, error, nlp->settings.feasibility / 2)) {
            return false;
        }
    }
    return true;
}

static bool has_hard_constraint_on_states(const qp_problem *p) {
    bool found = false;
    FOR_BOUNDS(p, 0, p->first_on_input, b) {
        const int r = b->slot - NZ;
        found |= is_hard(b) && (!is_on_row(b) ||
                                (row_start[r] < row_start[r + 1] && row_slot[row_start[r]] < U0));
    }
    return found;
}

/* Whether the hard constraints are also met once the gaps are closed, under the same inputs. In an
 * unstable model, a gap too small to cost anything can grow to violate them when it is too late. */
static bool motion_meets_constraints(const nlp_solver *nlp) {
    const qp_problem *p = &nlp->qp.problem;
    real drift[NZ] = {0};
    for (int k = 1; k <= HORIZON; ++k) {
        real next[NX];
        for (int i = 0; i < NX; ++i) {
            const real gap = nlp->work.trial.gaps[k - 1][i], noise = nlp->qp.scales.noise[i];
            next[i] = gap - clip(gap, -noise, noise) + block_dot(p->stages[k - 1].AB[i], drift, NZ);
        }
        memcpy(drift, next, sizeof next);
        FOR_CONSTRAINTS_AT(p, k, b) {
            const real moved =
                is_on_row(b) ? row_times(p->C[k], b->slot - NZ, drift) : drift[b->slot];
            const real by =
                violation(&nlp->qp.problem, k, b, nlp->work.trial.z[k]) - b->sign * moved;
            if (is_hard(b) && !tolerates(&nlp->qp, k, b, by, nlp->settings.feasibility / 2)) {
                return false;
            }
        }
    }
    return true;
}

static bool plan_fits_model(const nlp_work *work) {
    return work->warm && !work->model_changed && work->gap <= NEGLIGIBLE_GAP;
}

#if SECANT
/* In quiet running the last plan fitted throughout, as its linearisation has just shown, and this
 * one is no larger. If its start fits as well, the next linearisation can see to the rest. */
static bool is_quiet(nlp_solver *nlp) {
    const nlp_work *work = &nlp->work;
    const int stages = HORIZON < 4 ? HORIZON : 4;
    if (!plan_fits_model(work) || work->damped || work->corrected ||
        nlp->qp.scales.level > 2 * work->level || has_hard_constraint_on_states(&nlp->qp.problem)) {
        return false;
    }
    real means[U0];
    ctl_trial_gaps(nlp, 1, stages, means);
    return ctl_relative_gap(nlp, means) <= NEGLIGIBLE_GAP && ctl_starts_straight(nlp, stages);
}

/* From the trial point, which is `quiet` if its gaps have not been measured. */
static verdict check_curvature(nlp_solver *nlp, bool relaxed, bool quiet, real gap) {
    const int gaps = gap <= GAP_TOLERANCE && !quiet ? HORIZON : 0;
    const curvature c = ctl_estimate_curvature(nlp, relaxed, gaps, nlp->work.corrected);
    const bool straight = c.found - c.assumed <= (real)0.5 * c.modelled + c.noise &&
                          c.assumed - c.found <= (real)0.8 * c.modelled + c.noise &&
                          c.stale <= c.modelled / 100;
    if (!straight && !nlp->work.corrected) {
        ctl_estimate_curvature(nlp, relaxed, gaps, true);
    }
    /* What the gaps cost, beside the step's own curvature, is roughly the share of the step that is
     * wrong. A plan can fit the model well and fail here. */
    const bool cheap = gap <= NEGLIGIBLE_GAP || c.gaps <= (real)0.1 * c.modelled + c.assumed;
    return straight && cheap ? ACCEPTED : REJECTED;
}
#else
#define is_quiet(nlp) false

/* Where a minimum is flat, Newton's steps only shrink by a share each, and never bend as modelled.
 */
static bool is_negligible(const qp_solver *qp) {
    bool negligible = true;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            negligible &= absolute(qp->solution.step[k][j]) <=
                          qp->scales.size[j] / 1000 + qp->scales.noise[j];
        }
    }
    return negligible;
}

/* The Lagrangian must bend along the step as the QP had it: the share of the step that is wrong is
 * about half as much again as that of the bend. Where it hardly bends, it is the constraints that
 * set the step, and an error that is slight beside the cost's own change does no harm. */
static verdict check_curvature(nlp_solver *nlp, bool relaxed, bool quiet, real gap) {
    const curvature c = ctl_compare_curvature(nlp, relaxed, quiet ? 0 : HORIZON);
    const real error = c.found - c.noise;
    /* The gaps may cost as much as the step gains, so it is their sum that must be small. */
    if (!(gap * HORIZON <= GAP_TOLERANCE)) {
        return REJECTED;
    }
    const bool ends = error <= c.modelled / 20 + c.linear / 1000 || is_negligible(&nlp->qp);
    return (ends ? ACCEPTED : 0) | (error <= c.modelled / 4 ? TRUSTED : 0);
}
#endif

/* Whether the nonlinear problem bears out the QP's solution. */
verdict ctl_check_step(nlp_solver *nlp, bool relaxed) {
    ctl_set_trial(nlp, 1);
    const bool quiet = LINEARISED || is_quiet(nlp);
    if (quiet && !CURVED) {
        return ACCEPTED;
    }
    real gap = 0;
    if (!quiet) {
        real means[U0];
        ctl_trial_gaps(nlp, 1, HORIZON, means);
        gap = ctl_relative_gap(nlp, means);
    }
    if (CURVED) {
        ctl_evaluate_trial(nlp, 0, HORIZON + 1);
    }
    const verdict bends = check_curvature(nlp, relaxed, quiet, gap);
    const bool stands = bends != REJECTED && gap <= GAP_TOLERANCE &&
                        (!CURVED || constraints_agree(nlp)) &&
                        (relaxed || quiet || !has_hard_constraint_on_states(&nlp->qp.problem) ||
                         motion_meets_constraints(nlp));
    return stands ? bends : REJECTED;
}

#if MAY_STIFFEN
/* Whether halving them opens gaps that the check would refuse, or twice those in the first stage.
 * The build chose them for its own parameters and references, and for the states around those. */
bool ctl_substeps_are_too_long(nlp_solver *nlp) {
    real errors[NX] = {0};
    for (int first = 0; first < HORIZON; first += LANES) {
        vec z[NX + NU], coarse[NX], fine[MODEL_STATES];
        gather_intervals(plan(nlp, 0), sizeof(qp_stage), first, z);
        const vec *parameters = nlp->problem.parameters[first / LANES];
        ctl_integrate(&nlp->work.model, first, true, z, parameters, coarse, false);
        ctl_integrate_finely(&nlp->work.model, first, z, parameters, fine);
        for (int k = first; k < first + LANES && k < HORIZON; ++k) {
            for (int i = 0; i < MODEL_STATES; ++i) {
                const real error = absolute(LANE(coarse[i], k - first) - LANE(fine[i], k - first));
                errors[i] += error / (k == 0 ? 2 : HORIZON);
            }
        }
    }
    return ctl_relative_gap(nlp, errors) > GAP_TOLERANCE;
}
#endif

bool ctl_plan_starts_at(const nlp_solver *nlp, const real *x) {
    const qp_scales *s = &nlp->qp.scales;
    bool starts = true;
    for (int i = 0; i < NX; ++i) {
        starts &= absolute(x[i] - plan(nlp, 0)[i]) <=
                  at_most(s->noise[i] + s->scale[i] / 100, s->size[i] / 2 + s->rounding[i]);
    }
    return starts;
}

/* Whether the plan, just as it was linearised, starts at the measured state, follows the model and
 * meets the hard constraints. */
bool ctl_plan_is_feasible(const nlp_solver *nlp) {
    const qp_solver *qp = &nlp->qp;
    bool feasible = plan_fits_model(&nlp->work);
    for (int i = 0; i < NX; ++i) {
        feasible &= absolute(qp->solution.step[0][i]) <= qp->scales.noise[i];
    }
    FOR_EACH_CONSTRAINT(&qp->problem, k, b) {
        feasible &=
            !is_hard(b) || tolerates(qp, k, b, violation(&nlp->qp.problem, k, b, plan(nlp, k)),
                                     nlp->settings.feasibility);
    }
    return feasible;
}
#endif
