/* How a plan answers a change in its conditions of optimality, while the same limits stay active
 * (Fiacco, 1976). It is one QP, with the Lagrangian's exact Hessian at the plan.
 *
 * This is no part of a build. It is compiled for this machine, with the solver's own linearisation
 * and Riccati recursion. After `start` come the `take_` functions, and then `respond`. All of those
 * return zero unless they fail.
 */
#include "../nlp/integrator.h"
#include "../solver.h"
#include "active.h"
#include "step_hessian.h"

#define EXPORT __attribute__((visibility("default")))

/* A change is to the Lagrangian's slopes by x and u, to the first state and each next one, to how
 * far each limit is passed, and to its penalty's slope. The response is in the plan, in the
 * multipliers of the dynamics and of the limits, and in how far those are passed. Each entry of it
 * is the QP's value differentiated by that entry of the change, so the map is its own transpose. */
typedef struct {
    real x[HORIZON + 1][CTL_NX], u[HORIZON][NU], dynamics[HORIZON + 1][CTL_NX];
    real limits[HORIZON + 1][LIMITS], penalties[HORIZON + 1][LIMITS];
    real spare; /* its response is zero, so it shows only whether there is one */
} conditions;

/* What it points to is the caller's, and lasts until `respond` has returned. */
typedef struct {
    solver solver;
    active_qp active;
    const real *x, *u, *multipliers[3], *costates, *lower, *upper, *l1, *l2;
    int limit_rows;
#if WRITTEN_OUT
    vec scratch[WRITTEN_OUT_SCRATCH];
#endif
} sensitivity;

EXPORT size_t workspace_size(void) {
    return sizeof(sensitivity);
}

EXPORT void start(ctl_workspace *workspace) {
    sensitivity *s = memset(workspace, 0, sizeof *s);
    ctl_solver_init(workspace);
    s->solver.front.magic = MAGIC;
}

/* A setting has one row, or one for each stage. These return the first refusal. */
EXPORT int take_references(ctl_workspace *workspace, const real *x_ref, int x_rows,
                           const real *u_ref, int u_rows) {
    return (x_rows > 1 ? ctl_set_state_preview(workspace, x_ref)
                       : ctl_set_state_reference(workspace, CTL_ALL_STAGES, x_ref)) ||
           (u_rows > 1 ? ctl_set_input_preview(workspace, u_ref)
                       : ctl_set_input_reference(workspace, CTL_ALL_STAGES, u_ref));
}

EXPORT int take_parameter(ctl_workspace *workspace, int offset, const real *values, int rows) {
    return rows > 1 ? ctl_set_parameter_preview(workspace, offset, values)
                    : ctl_set_parameter(workspace, CTL_ALL_STAGES, offset, values);
}

static int weigh(ctl_workspace *workspace, int block, int stage, const real *W) {
    return block >= FIRST_COST
               ? ctl_set_cost_weights_at(workspace, stage, block - FIRST_COST, W)
               : ctl_set_weights_at(workspace, stage, block ? NULL : W, block ? W : NULL);
}

EXPORT int take_weights(ctl_workspace *workspace, int block, const real *W, int rows,
                        const real *terminal) {
    const size_t size = (size_t)(blocks[block].size * blocks[block].size);
    int refused = weigh(workspace, block, CTL_ALL_STAGES, W);
    const bool alike = !memcmp(W, W + size, (size_t)(rows - 1) * size * sizeof *W);
    for (int k = 1; !alike && k < rows; ++k) {
        refused |= weigh(workspace, block, k, &W[(size_t)k * size]);
    }
    return refused || weigh(workspace, block, HORIZON, terminal);
}

EXPORT int take_limits(sensitivity *s, const real *lower, const real *upper, int rows,
                       const real *l1, const real *l2) {
    s->lower = lower, s->upper = upper, s->limit_rows = rows, s->l1 = l1, s->l2 = l2;
    bool ordered = true;
    for (int i = 0; i < rows * LIMITS; ++i) {
        ordered &= lower[i] <= upper[i];
    }
    return !ordered;
}

EXPORT int take_plan(sensitivity *s, const int *status, const real *x, const real *u) {
    s->x = x, s->u = u;
    return *status != CTL_OK && *status != CTL_MAX_ITERATIONS;
}

EXPORT int take_multipliers(sensitivity *s, const real *of_x, const real *of_u, const real *of_rows,
                            const real *of_dynamics) {
    s->multipliers[0] = of_x, s->multipliers[1] = of_u, s->multipliers[2] = of_rows;
    s->costates = of_dynamics;
    return !are_finite(of_dynamics, HORIZON * CTL_NX);
}

#if WRITTEN_OUT
static void add_dynamics_hessian(sensitivity *s) {
    nlp_solver *nlp = &s->solver.nlp;
    qp_stage *stages = nlp->qp.problem.stages;
    for (int first = 0; first < HORIZON; first += LANES) {
        vec z[NX + NU], costate[U0], entries[WRITTEN_OUT];
        const real *rows[LANES];
        for (int lane = 0; lane < LANES; ++lane) {
            rows[lane] = nlp->work.costates[interval(first, lane)];
        }
        gather(rows, 0, NX, costate);
        gather_intervals(stages->z, sizeof *stages, first, z);
        ctl_step_hessian(z, z + NX, nlp->problem.parameters[first / LANES], costate, entries,
                         s->scratch);
        for (int lane = 0; lane < intervals_from(first); ++lane) {
            hessian_row *H = stages[first + lane].H;
            UNROLL
            for (int e = 0; e < WRITTEN_OUT; ++e) {
                const int i = in_stage(written_out_places[e][0]);
                const int j = in_stage(written_out_places[e][1]);
                H[j][slot(i)] = H[i][slot(j)] += LANE(entries[e], lane);
            }
        }
    }
}
#else
#define add_dynamics_hessian(s) ctl_add_dynamics_hessian(&(s)->solver.nlp)
#endif

/* With `curved`, the Hessian has the curvature of the dynamics and the rows. */
static bool linearise_plan(sensitivity *s, bool curved) {
    nlp_solver *nlp = &s->solver.nlp;
#if IMPLICIT
    memset(nlp->work.model.newton.solutions, 0, sizeof nlp->work.model.newton.solutions);
#endif
    for (int k = 0; k <= HORIZON; ++k) {
        real *z = nlp->qp.problem.stages[k].z;
        memcpy(z, &s->x[k * CTL_NX], CTL_NX * sizeof *z);
        if (k < HORIZON) {
            memcpy(&z[U0], &s->u[k * NU], NU * sizeof *z);
            memcpy(nlp->work.costates[k], &s->costates[k * CTL_NX], CTL_NX * sizeof *z);
        }
        for (int r = 0; r < NH; ++r) {
            LANE(nlp->work.multipliers[k / LANES][r], k % LANES) =
                curved ? s->multipliers[2][k * NH + r] : 0;
        }
    }
    const bool finite = ctl_linearise_dynamics(nlp) && ctl_linearise_objective(nlp);
    if (finite && curved) {
        add_dynamics_hessian(s);
    }
    return finite;
}

INLINE bool applies_at(int at, int k) {
    const int kind = at < ON_INPUTS ? STATE : at < ON_ROWS ? WITH_INPUT : row_stages[at - ON_ROWS];
    return kind == TERMINAL ? k == HORIZON : k != (kind == STATE ? 0 : HORIZON);
}

INLINE real multiplier_at(const sensitivity *s, int at, int k) {
    return at < ON_INPUTS ? s->multipliers[0][k * CTL_NX + at]
           : at < ON_ROWS ? s->multipliers[1][k * NU + at - ON_INPUTS]
                          : s->multipliers[2][k * NH + at - ON_ROWS];
}

/* As most stages are, and it is quick to see. */
INLINE bool is_free(const sensitivity *s, int k, int row) {
    const int counts[] = {CTL_NX, k < HORIZON ? NU : 0, NH}, widths[] = {CTL_NX, NU, NH};
    int64_t any = 0;
    for (int at = 0; at < LIMITS; ++at) {
        any |= s->lower[row + at] == s->upper[row + at];
    }
    for (int kind = 0; kind < 3; ++kind) {
        for (int i = 0; i < counts[kind]; ++i) {
            any |= s->multipliers[kind][k * widths[kind] + i] != 0;
        }
    }
    return !any;
}

/* An interior point leaves every limit some multiplier, so weigh that against its margin. */
static void list_active(sensitivity *s, const conditions *change) {
    const qp_problem *p = &s->solver.nlp.qp.problem;
    active_qp *a = &s->active;
    a->count = 0;
    bool has_units = false;
    for (int k = 0; k <= HORIZON; ++k) {
        const int row = s->limit_rows > 1 ? k * LIMITS : 0;
        for (int at = is_free(s, k, row) ? LIMITS : 0; at < LIMITS; ++at) {
            const real lower = s->lower[row + at], upper = s->upper[row + at];
            const real y = applies_at(at, k) ? multiplier_at(s, at, k) : 0;
            if (y == 0 && !(lower == upper && applies_at(at, k))) {
                continue;
            }
            if (!has_units) {
                ctl_find_units(p, a->unit);
                has_units = true;
            }
            const int j = slot_of(at);
            const real unit = spread(p, k, &(qp_bound){.slot = j}, a->unit), give = unit * unit;
            const real beyond = y < 0 ? lower - p->stages[k].z[j] : p->stages[k].z[j] - upper;
            const real l1 = s->l1[at];
            if (unit > 0 && (absolute(y) * give >= -beyond || lower == upper)) {
                a->limits[a->count++] = (active_limit){
                    .stage = k,
                    .slot = j,
                    .passed = !(l1 > 0 && beyond <= (l1 - absolute(y)) * give),
                    .shift = change->limits[k][at],
                    .force = change->penalties[k][at],
                    .l2 = s->l2[at],
                    .unit = unit,
                };
            }
        }
    }
}

static solver_status solve_for(sensitivity *s, const conditions *change, bool curved) {
    qp_solver *qp = &s->solver.nlp.qp;
    if (!linearise_plan(s, curved)) {
        return DIVERGED;
    }
    list_active(s, change);
    memset(s->active.cost, 0, sizeof s->active.cost);
    memcpy(qp->solution.step[0], change->dynamics[0], sizeof change->dynamics[0]);
    for (int k = 0; k <= HORIZON; ++k) {
        real *gradient = s->active.cost[k].gradient, *gap = qp->problem.stages[k].gap;
        memcpy(gradient, change->x[k], sizeof change->x[k]);
        if (k < HORIZON) {
            memcpy(&gradient[U0], change->u[k], sizeof change->u[k]);
            memset(gap, 0, U0 * sizeof *gap);
            memcpy(gap, change->dynamics[k + 1], sizeof change->dynamics[0]);
        }
    }
    return ctl_solve_active(qp, &s->active);
}

/* A plan that is still far from an optimum may not be convex. It then answers as Gauss-Newton's. */
EXPORT int respond(sensitivity *s, const conditions *change, conditions *response) {
    const qp_solver *qp = &s->solver.nlp.qp;
    solver_status status = solve_for(s, change, true);
    if ((status == NOT_CONVEX ? solve_for(s, change, false) : status) != SOLVED) {
        return 1;
    }
    memset(response, 0, sizeof *response);
    real zero = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        real costate[U0];
        ctl_costate(qp, k, costate);
        zero += 0 * block_dot(costate, costate, U0);
        memcpy(response->dynamics[k], costate, sizeof response->dynamics[k]);
        memcpy(response->x[k], qp->solution.step[k], sizeof response->x[k]);
        if (k < HORIZON) {
            memcpy(response->u[k], &qp->solution.step[k][U0], sizeof response->u[k]);
        }
    }
    for (const active_limit *c = s->active.limits; c < s->active.limits + s->active.count; ++c) {
        const int j = c->slot, at = j < U0 ? j : j < NZ ? j - U0 + ON_INPUTS : j - NZ + ON_ROWS;
        response->limits[c->stage][at] = c->multiplier;
        response->penalties[c->stage][at] = c->passed ? c->v : 0;
    }
    return zero != 0;
}
