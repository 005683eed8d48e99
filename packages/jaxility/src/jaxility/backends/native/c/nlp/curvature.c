/* The curvature that Gauss-Newton leaves out: of the costs, the dynamics and the constraints.
 *
 * Near a singular pose, along a curved limit or far from the goal, it outweighs the rest, and full
 * steps oscillate. A trial point shows how much lies along the step. A diagonal secant update, by
 * the quasi-Cauchy relation of Zhu, Nazareth and Wolkowicz (1999), keeps an estimate, which is
 * added to the Hessian from one sample to the next until it has become slight. An INDEFINITE
 * Hessian is only compared with the trial point.
 */
#include "steps.h"

#if ITERATIONS > 1
/* By how much one stage's Lagrangian rises along the step beyond the QP's model of it. */
typedef struct {
    real rise, noise;
    bool among[NZ]; /* the variables that may be the cause */
    bool pressed;   /* against a curved constraint */
} excess;

static void add(excess *e, real rise, const unsigned char *among) {
    e->rise += INDEFINITE ? rise : at_least(rise, 0);
    for (int j = 0; rise > 0 && j < NZ; ++j) {
        e->among[j] |= among[j];
    }
}

#if CURVED && STAGE_HESSIANS
static void add_costs(excess *e, const nlp_solver *nlp, int k, real quadratic) {
    const real *gradient = nlp->qp.problem.cost[k].gradient, floor = nlp->problem.cost_floor;
    const real before = nlp->work.cost[k], after = nlp->work.trial.cost[k],
               cost = absolute(before) + absolute(after);
    vec blur = {0};
    for (int j = 0; j < NZ; j += LANES) {
        blur += vabs(load(&gradient[j])) * load(&nlp->qp.scales.rounding[j]);
    }
    e->noise += ROUND_OFF * cost + lane_sum(blur) + floor + LIBM(sqrt)(floor * cost);
    const real linear = block_dot(gradient, nlp->qp.solution.step[k], NZ);
    add(e, after - before - linear - quadratic, bends_costs);
}
#else
#define add_costs(...) ((void)0)
#endif

#if CURVED
static void add_active_rows(excess *e, const nlp_solver *nlp, int k) {
    const qp_solver *qp = &nlp->qp;
    FOR_CONSTRAINTS_AT(&qp->problem, k, b) {
        const real y = is_on_row(b) ? multiplier(qp, k, b) : 0;
        if (y > 0) {
            unsigned char among[NZ] = {0};
            FOR_EACH_ENTRY(b->slot - NZ, at) {
                among[row_slot[at]] = bends_rows[row_slot[at]];
                e->pressed |= bends_rows[row_slot[at]];
            }
            add(e, y * (margin(qp, k, b) + violation(&nlp->qp.problem, k, b, nlp->work.trial.z[k])),
                among);
            e->noise += y * ctl_allowance(qp, k, b, 0);
        }
    }
}
#endif

/* Stage k's gap at the trial point, at its multiplier. */
INLINE real cost_of_gap(const nlp_solver *nlp, int k, real *noise) {
    real costate[U0];
    vec cost = {0}, blur = {0};
    ctl_costate(&nlp->qp, k + 1, costate);
    for (int j = 0; j < U0; j += LANES) {
        cost += load(&costate[j]) * load(&nlp->work.trial.gaps[k][j]);
        blur += vabs(load(&costate[j])) * load(&nlp->qp.scales.rounding[j]);
    }
    *noise += lane_sum(blur);
    return lane_sum(cost);
}

#if INDEFINITE
/* From the full step's trial point, already evaluated, and its gaps at this many stages: how far
 * the Lagrangian is `found` to be from the QP's model of it, whichever way. */
curvature ctl_compare_curvature(const nlp_solver *nlp, bool relaxed, int gaps) {
    curvature total = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        const real *step = nlp->qp.solution.step[k], *added = nlp->qp.problem.cost[k].diagonal;
        const real quadratic = quadratic_cost(&nlp->qp.problem, k, step);
        excess e = {0};
        add_costs(&e, nlp, k, quadratic);
        if (!relaxed) {
            add_active_rows(&e, nlp, k);
            e.rise += k < gaps ? cost_of_gap(nlp, k, &e.noise) : 0;
        }
        for (int j = 0; j < NZ; ++j) {
            total.modelled += added[j] * step[j] * step[j] / 2;
            total.linear += absolute(nlp->qp.problem.cost[k].gradient[j] * step[j]);
        }
        total.modelled += absolute(quadratic);
        total.found += absolute(e.rise);
        total.noise += e.noise;
    }
    return total;
}
#else
/* Whether the first stages' dynamics, where the multipliers are largest, bend the step little. */
bool ctl_starts_straight(const nlp_solver *nlp, int stages) {
    real missed = 0, allowed = 0;
    for (int k = 0; k < stages; ++k) {
        missed += cost_of_gap(nlp, k, &allowed);
        allowed += quadratic_cost(&nlp->qp.problem, k, nlp->qp.solution.step[k]) / 4;
    }
    return missed <= allowed;
}

/* The least change to a stage's estimate that accounts for its excess. It falls on the variables
 * that moved, since the step says nothing of the others. Too high an estimate would hold a variable
 * so still that no step could show as much, so it rises only so fast and so far. */
static void revise(nlp_solver *nlp, int k, const excess *e, real assumed) {
    secant *estimate = &nlp->work.secant;
    const real *root = nlp->qp.scales.root, *size = nlp->qp.scales.size;
    const real *step = nlp->qp.solution.step[k], *old = estimate->diagonal[k];
    const bool measured = isfinite(e->rise) && at_least(e->rise, assumed) > e->noise;
    real shares[NZ], total = 0, squares = (real)1e-6;
    for (int j = 0; j < NZ; ++j) {
        shares[j] = (root[j] * step[j]) * (root[j] * step[j]);
        total += shares[j];
    }
    for (int j = 0; j < NZ; ++j) {
        const bool cause = e->rise > assumed ? e->among[j] : old[j] > 0;
        shares[j] = measured && cause && total > 0 ? shares[j] / total : 0;
        squares += shares[j] * shares[j];
    }
    for (int j = 0; j < NZ; ++j) {
        const real change =
            shares[j] > 0 ? 2 * (e->rise - assumed) / (total * squares) * shares[j] : 0;
        const real revised = old[j] + at_most(change, 100) * root[j] * root[j];
        /* What is missing cannot much exceed the whole cost, over the variable's size. */
        const real most = 10 * estimate->cost / (size[j] * size[j]);
        estimate->revision[k][j] = at_most(at_least(revised, old[j] / 2), most);
    }
}

/* From the full step's trial point, already evaluated, and its gaps at this many stages. `relaxed`
 * multipliers say nothing of the solution's. With `revising`, it also drafts a revision. */
curvature ctl_estimate_curvature(nlp_solver *nlp, bool relaxed, int gaps, bool revising) {
    curvature total = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        const real *step = nlp->qp.solution.step[k];
        const real quadratic = quadratic_cost(&nlp->qp.problem, k, step);
        excess e = {0};
        if (k < gaps && !relaxed) {
            const real cost = cost_of_gap(nlp, k, &e.noise);
            add(&e, cost, bends_dynamics);
            total.gaps += absolute(cost);
        }
#if CURVED
        add_costs(&e, nlp, k, quadratic);
        if (!relaxed) {
            add_active_rows(&e, nlp, k);
        }
#endif
        vec added = {0};
        for (int j = 0; nlp->work.corrected && j < NZ; j += LANES) {
            added += load(&nlp->work.secant.diagonal[k][j]) * load(&step[j]) * load(&step[j]);
        }
        const real assumed = lane_sum(added) / 2;
        /* A constraint's curvature goes with its multiplier, so none is left once it is slack. */
        secant *estimate = &nlp->work.secant;
        const bool stale = estimate->pressed[k] && !e.pressed && !relaxed;
        total.stale += stale ? assumed : 0;
        if (revising) {
            revise(nlp, k, &e, assumed);
            memset(estimate->revision[k], 0, stale * sizeof estimate->revision[k]);
            estimate->pressed[k] = relaxed ? estimate->pressed[k] : e.pressed;
        }
        total.modelled += quadratic + assumed;
        total.assumed += assumed;
        total.found += e.rise;
        total.noise += e.noise;
    }
    nlp->work.secant.revised = revising;
    return total;
}

/* The missing curvature goes with the errors, and so must shrink with them. */
void ctl_rescale_curvature(nlp_solver *nlp) {
    secant *estimate = &nlp->work.secant;
    real cost = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        cost += nlp->work.cost[k];
    }
    if (nlp->work.corrected && cost < estimate->cost) {
        const real factor = LIBM(sqrt)(at_least(cost, 0) / estimate->cost);
        for (int k = 0; k <= HORIZON; ++k) {
            for (int j = 0; j < NZ; ++j) {
                estimate->diagonal[k][j] *= factor;
            }
        }
    }
    estimate->cost = cost;
}

/* The next QP uses the revised estimate. Once that is slight, plain Gauss-Newton takes over. */
void ctl_adopt_curvature(nlp_solver *nlp) {
    secant *estimate = &nlp->work.secant;
    if (!estimate->revised) {
        return;
    }
    const real *root = nlp->qp.scales.root;
    bool matters = estimate->revised = false;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            matters |= 100 * estimate->revision[k][j] > root[j] * root[j];
        }
    }
    if ((nlp->work.corrected = matters)) {
        memcpy(estimate->diagonal, estimate->revision, sizeof estimate->diagonal);
    } else {
        memset(estimate->diagonal, 0, sizeof estimate->diagonal);
    }
}
#endif
#endif
