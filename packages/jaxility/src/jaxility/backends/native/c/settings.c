/* Where each setting goes in the solver. */
#include "solver.h"

void ctl_solver_set_state_reference(ctl_workspace *workspace, stages at, const real *x_ref) {
    ctl_put_reference(nlp_of(workspace), at.first, at.end, x_ref, 0, CTL_NX);
    ctl_note_state_reference(workspace, at, x_ref);
}

void ctl_solver_set_input_reference(ctl_workspace *workspace, stages at, const real *u_ref) {
    ctl_put_reference(nlp_of(workspace), at.first, at.end, u_ref, U0, NU);
    ctl_note_input_reference(workspace, at, u_ref);
}

#if ANY_SHARED
/* Where a parameter lies among those of its kind. */
static int place_of(int offset, bool *shared) {
    int sizes[2] = {0}, n = 0;
    for (; offset >= parameter_arrays[n].offset + parameter_arrays[n].size; ++n) {
        sizes[parameter_arrays[n].shared] += parameter_arrays[n].size;
    }
    *shared = parameter_arrays[n].shared;
    return sizes[*shared] + offset - parameter_arrays[n].offset;
}

const real *ctl_solver_shared_parameters(const ctl_workspace *workspace, int offset) {
    bool shared;
    return (const real *)nlp_of(workspace)->work.model.scratch + place_of(offset, &shared);
}
#endif

void ctl_solver_set_parameters(ctl_workspace *workspace, stages at, const real *values, int offset,
                               int count) {
    ctl_note_parameters(workspace, at, values, offset, count);
#if ANY_SHARED
    bool shared;
    offset = place_of(offset, &shared);
    if (shared) {
        ctl_put_shared_parameters(nlp_of(workspace), values, offset, count);
        return;
    }
#endif
    ctl_put_parameters(nlp_of(workspace), at.first, at.end, values, offset, count);
}

#if STAGE_HESSIANS
/* Stages whose weights lie together, one in each lane. */
#define TOGETHER (BY_STAGE ? LANES : 1)
#define RUNNING(nlp) (nlp)->problem.weights

static void place_weight(nlp_solver *nlp, int k, int block, const real *W, real scale) {
    weight *to = nlp->problem.weights[k < HORIZON ? k / TOGETHER : WEIGHT_GROUPS];
    for (int before = 0; before < block; ++before) {
        to += blocks[before].size * (blocks[before].size + 1) / 2;
    }
    for (int i = 0, n = blocks[block].size; i < n; ++i) {
        for (int j = 0; j <= i; ++j, ++to) {
#if BY_STAGE
            LANE(*to, k % LANES) = scale * W[i * n + j];
#else
            *to = scale * W[i * n + j];
#endif
        }
    }
}

/* An objective's rounding goes with its value, which the solver sees for itself. */
static void note_rounding(solver *s, stages at, int block, const real *W, real scale) {
    const real *summands = &ctl_default_settings.error_summands[first_error(block)];
    real total = 0, *own = &s->floors[block][at.first == HORIZON];
    for (int i = 0, n = blocks[block].size; !is_objective(block) && i < n; ++i) {
        const real error = ROUNDING * summands[i];
        total += scale * W[i * n + i] * error * error;
    }
    *own = at.first == 0 || at.first == HORIZON ? total : at_least(*own, total);
    s->nlp.problem.cost_floor = 0;
    for (int each = 0; each < BLOCKS; ++each) {
        s->nlp.problem.cost_floor += at_least(s->floors[each][0], s->floors[each][1]);
    }
}
#else
#define TOGETHER 1
#define RUNNING(nlp) (nlp)->qp.problem.hessians
#define note_rounding(...)

static void place_weight(nlp_solver *nlp, int k, int block, const real *W, real scale) {
    qp_problem *p = &nlp->qp.problem;
    hessian_row *H = k < HORIZON ? p->hessians[k] : p->terminal;
    const int first = block == STATE_BLOCK ? 0 : NX, n = blocks[block].size;
    for (int i = 0; i < n; ++i) {
        for (int j = 0; j <= i; ++j) {
            H[first + i][slot(first + j)] = H[first + j][slot(first + i)] = scale * W[i * n + j];
        }
    }
}
#endif

/* Until they differ, all stages but the last read the first one's weights. */
void ctl_solver_set_weight(ctl_workspace *workspace, stages at, int block, const real *W,
                           real scale) {
    nlp_solver *nlp = nlp_of(workspace);
    bool *uneven = &nlp->qp.problem.uneven_weights;
    if (BY_STAGE && !*uneven && at.first < HORIZON && at.end - at.first < HORIZON) {
        for (int k = TOGETHER; k < HORIZON; k += TOGETHER) {
            memcpy(RUNNING(nlp)[k / TOGETHER], RUNNING(nlp)[0], sizeof RUNNING(nlp)[0]);
        }
        *uneven = true;
    }
    for (int k = at.first; k < at.end && (k < TOGETHER || k == HORIZON || *uneven); ++k) {
        place_weight(nlp, k, block, W, scale);
    }
    note_rounding((solver *)workspace, at, block, W, scale);
    ctl_forget_units(&nlp->qp);
    nlp->work.prepared = nlp->work.factored = false;
}

bool ctl_solver_set_limits(ctl_workspace *workspace, stages at, int offset, int count,
                           const real *lower, const real *upper) {
    ctl_put_limits(nlp_of(workspace), at.first, at.end, lower, upper, slot_of(offset), count);
    return true;
}

const real *ctl_solver_limits(const ctl_workspace *workspace, int stage, int offset, bool upper) {
    return &limits_at(&nlp_of(workspace)->qp.problem, stage, upper)[slot_of(offset)];
}

bool ctl_solver_set_penalties(ctl_workspace *workspace, int offset, int count, const real *l1,
                              const real *l2) {
    nlp_solver *nlp = nlp_of(workspace);
    const int j = slot_of(offset);
    l1 = l1 ? l1 : &nlp->qp.problem.l1[j];
    l2 = l2 ? l2 : &nlp->qp.problem.l2[j];
    if (!are_penalties(l1, l2, count)) {
        return false;
    }
    ctl_put_penalties(nlp, l1, l2, j, count);
    return true;
}

void ctl_solver_set_plan(ctl_workspace *workspace, const real *x, const real *u) {
    ctl_guess_plan(nlp_of(workspace), x, u);
}

void ctl_solver_set_budget(ctl_workspace *workspace, int iterations, int qp_iterations) {
    nlp_of(workspace)->settings.budget = (nlp_budget){iterations, qp_iterations};
}
