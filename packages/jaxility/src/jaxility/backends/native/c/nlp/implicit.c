/* Radau IIA and Gauss-Legendre collocation on a residual g(x, x', z, u) = 0, for LANES intervals at
 * once, with the exact sensitivities that the implicit function theorem gives.
 *
 * A substep's unknowns are how far each state has moved at each node, and then each z there. Unlike
 * slopes, those lose no digits to a fast mode (Hairer and Wanner, section IV.8). A variable's nodes
 * lie together, so that Newton's matrix keeps the model's sparsity.
 */
#include "implicit.h"

#if IMPLICIT
/* A guess that needs more may be on its way to another root than the motion's own. */
#define WARM_NEWTON 4

static substep begin(const span *over, int index, const vec *start, const vec *u, const vec *p) {
    const vec active = WHERE(step_at(over, index) > 0, splat(1));
    return (substep){start, u, p, 1 / over->step, active};
}

/* With no move, and z as the last substep left it. */
static void start_cold(newton_work *w, int index) {
    for (int i = 0; i < UNKNOWNS; ++i) {
        w->unknowns[i] = i < NODES * MODEL_STATES ? splat(0)
                         : index == 0             ? splat(z_guess[i / NODES - MODEL_STATES])
                                                  : w->z[i / NODES - MODEL_STATES];
    }
}

/* The plan's own substeps start from their last solution. Only the plan itself may leave one that
 * was found from cold, as a trial point can be wild. A lane that fails is left as NaN. */
static void solve(model_work *model, const span *over, int index, const substep *s, bool near_plan,
                  bool derivatives) {
    newton_work *w = &model->newton;
    last_solution *last = near_plan ? &w->solutions[over->first / LANES][index] : NULL;
    bool warm = last && last->known;
    if (warm) {
        memcpy(w->unknowns, last->unknowns, sizeof w->unknowns);
        warm = lane_sum(ctl_newton(model, s, WARM_NEWTON, derivatives)) == 0;
    }
    vec failed = {0};
    if (!warm) {
        start_cold(w, index);
        failed = ctl_newton(model, s, MAX_NEWTON, derivatives);
    }
    if (last && (warm || derivatives)) {
        memcpy(last->unknowns, w->unknowns, sizeof w->unknowns);
        last->known = lane_sum(failed) == 0;
    }
    for (int i = 0; lane_sum(failed) > 0 && i < UNKNOWNS; ++i) {
        w->unknowns[i] += WHERE(failed != 0, splat((real)NAN));
    }
    for (int i = MODEL_STATES; i < EQUATIONS; ++i) {
        w->z[i - MODEL_STATES] = w->unknowns[NODES * i + NODES - 1];
    }
}

/* `end` may be the start. */
static void finish(const newton_work *w, const substep *s, vec *end) {
    for (int i = 0; i < MODEL_STATES; ++i) {
        const vec move = combined(completion, &w->unknowns[NODES * i], 1);
        end[i] = s->start[i] + WHERE(s->active != 0, move);
    }
}

/* The unknowns' sensitivities, from those of the start; NULL stands for the identity. */
static void differentiate(newton_work *w, vec (*start)[MODEL_VARIABLES]) {
    clear((vec *)w->sensitivities, UNKNOWNS * MODEL_VARIABLES);
    for (int node = 0; node < NODES; ++node) {
        UNROLL_TINY
        for (int e = 0; e < JACOBIAN_ENTRIES; ++e) {
            vec *row = w->sensitivities[NODES * jacobian_places[e][0] + node];
            const int column = jacobian_places[e][1];
            if (column >= ARGUMENTS) {
                row[column - ARGUMENTS + MODEL_STATES] -= w->jacobians[node][e];
            } else if (column < MODEL_STATES && start) {
                add_multiple(row, -w->jacobians[node][e], start[column], MODEL_VARIABLES);
            } else if (column < MODEL_STATES) {
                row[column] -= w->jacobians[node][e];
            }
        }
    }
    lu_solve(factors(w), (vec *)w->sensitivities, MODEL_VARIABLES);
}

/* From the start's sensitivities to the end's. */
static void carry(const newton_work *w, const substep *s, vec (*slopes)[MODEL_VARIABLES]) {
    const vec *moves = (const vec *)w->sensitivities;
    for (int i = 0; i < MODEL_STATES; ++i, moves += NODES * MODEL_VARIABLES) {
        for (int j = 0; j < MODEL_VARIABLES; ++j) {
            const vec move = combined(completion, &moves[j], MODEL_VARIABLES);
            slopes[i][j] += NON_UNIFORM ? WHERE(s->active != 0, move) : move;
        }
    }
}

void ctl_integrate(model_work *model, int first, bool near_plan, const vec *restrict z,
                   const vec *restrict parameters, vec *restrict next, bool derivatives) {
    newton_work *w = &model->newton;
    const span over = span_of(first);
    memcpy(next, z, MODEL_STATES * sizeof(vec));
    if (derivatives) {
        set_identity(w->slopes, 0, MODEL_STATES);
    }
    for (int index = 0; index < over.most; ++index) {
        const substep s = begin(&over, index, next, z + NX, parameters);
        solve(model, &over, index, &s, near_plan, derivatives);
        if (derivatives) {
            differentiate(w, index ? w->slopes : NULL);
            carry(w, &s, w->slopes);
        }
        finish(w, &s, next);
    }
    remember_input(z + NX, next);
    for (int i = 0; derivatives && i < MODEL_STATES; ++i) {
        for (int j = 0; lane_sum(0 * next[i]) != 0 && j < MODEL_VARIABLES; ++j) {
            w->slopes[i][j] += 0 * next[i];
        }
    }
}

#if STEP_CURVATURES
void ctl_substep(model_work *model, const span *over, int index, const vec *start, const vec *u,
                 const vec *p, vec *end) {
    const substep s = begin(over, index, start, u, p);
    solve(model, over, index, &s, true, false);
    finish(&model->newton, &s, end);
}

/* The sensitivities of the model's variables at a node. */
static void place(model_work *model, const substep *s, int node) {
    vec(*at)[MODEL_VARIABLES] = model->curvature.at;
    const vec *found = (const vec *)model->newton.sensitivities;
    for (int i = 0; i < EQUATIONS; ++i, found += NODES * MODEL_VARIABLES) {
        for (int j = 0; j < MODEL_VARIABLES; ++j) {
            const vec own = found[node * MODEL_VARIABLES + j];
            if (i < MODEL_STATES) {
                at[i][j] = own + (real)(i == j);
                at[MODEL_STATES + i][j] =
                    s->rate * combined(differentiation[node], &found[j], MODEL_VARIABLES);
            } else {
                at[MODEL_STATES + i][j] = own;
            }
        }
    }
    set_identity(&at[ARGUMENTS], MODEL_STATES, NU);
}

void ctl_substep_curvature(model_work *model, const span *over, int index, const vec *start,
                           const vec *u, const vec *p, const vec *costate) {
    newton_work *w = &model->newton;
    const substep s = begin(over, index, start, u, p);
    solve(model, over, index, &s, true, true);
    differentiate(w, NULL);
    set_identity(model->curvature.slopes, 0, MODEL_STATES);
    carry(w, &s, model->curvature.slopes);

    vec adjoints[UNKNOWNS] = {0};
    for (int i = 0; i < NODES * MODEL_STATES; ++i) {
        adjoints[i] = -completion[i % NODES] * costate[i / NODES];
    }
    lu_solve_transposed(factors(w), adjoints);
    for (int node = 0; node < NODES; ++node) {
        vec weights[EQUATIONS];
        for (int i = 0; i < EQUATIONS; ++i) {
            weights[i] = adjoints[NODES * i + node];
        }
        place(model, &s, node);
        ctl_add_model_curvature(model, w->arguments[node], u, p, weights);
    }
    for (int e = 0; NON_UNIFORM && e < STEP_CURVATURES; ++e) {
        model->curvature.substep[e] = WHERE(s.active != 0, model->curvature.substep[e]);
    }
}
#endif
#endif
