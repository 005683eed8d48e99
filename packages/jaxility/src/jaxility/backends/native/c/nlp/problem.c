/* Changes to the problem, and what each of them outdates. */
#include "nlp.h"

void ctl_init_nlp(nlp_solver *nlp, real feasibility) {
    nlp->settings = (nlp_settings){ITERATIONS, SQP_TOLERANCE, feasibility, {INT_MAX, INT_MAX}};
    nlp->qp.settings = QP_DEFAULT_SETTINGS;
}

void ctl_put_reference(nlp_solver *nlp, int first, int end, const real *values, int at, int count) {
    nlp_work *work = &nlp->work;
    const size_t size = (size_t)count * sizeof(real);
    for (int k = first; k < end; ++k) {
        real *reference = &nlp->problem.reference[k][at];
        work->linearised = LINEARISED && work->linearised && memcmp(reference, values, size) == 0;
        memcpy(reference, values, size);
    }
    if (first == 0) {
        memcpy(&nlp->qp.problem.centre[at], values, size);
    }
    work->model_changed |= LINEARISED && !work->linearised;
    work->prepared = false;
}

void ctl_put_parameters(nlp_solver *nlp, int first, int end, const real *values, int at,
                        int count) {
    bool changed = false;
    /* The lanes past the last stage follow it. */
    for (int k = first; k < (end > HORIZON ? PADDED(HORIZON + 1) : end); ++k) {
        for (int i = 0; NP > 0 && i < count; ++i) {
            vec *stored = &nlp->problem.parameters[k / LANES][at + i];
            changed |= MODEL_PARAMETERS > 0 && at + i < MODEL_PARAMETERS &&
                       LANE(*stored, k % LANES) != values[i];
            LANE(*stored, k % LANES) = values[i];
        }
    }
    nlp->work.model_changed |= changed;
    nlp->work.linearised &= !changed;
    nlp->work.prepared = false;
}

#if SHARED_PARAMETERS
void ctl_put_shared_parameters(nlp_solver *nlp, const real *values, int at, int count) {
    real *stored = (real *)nlp->work.model.scratch + at;
    const size_t size = (size_t)count * sizeof(real);
    if (memcmp(stored, values, size) != 0) {
        memcpy(stored, values, size);
        nlp->work.model_changed |= at < SHARED_MODEL_PARAMETERS;
        nlp->work.linearised &= at >= SHARED_MODEL_PARAMETERS;
        nlp->work.prepared = false;
    }
}
#endif

void ctl_put_limits(nlp_solver *nlp, int first, int end, const real *lower, const real *upper,
                    int at, int count) {
    qp_problem *p = &nlp->qp.problem;
    for (int k = first; k < end && k < LIMIT_STAGES; ++k) {
        memcpy(&p->limits[k][LOWER][at], lower, (size_t)count * sizeof(real));
        memcpy(&p->limits[k][UPPER][at], upper, (size_t)count * sizeof(real));
    }
    /* The plan's inputs stay within their bounds. */
    for (int k = first; at == U0 && k < end && k < HORIZON; ++k) {
        for (int input = 0; input < NU; ++input) {
            p->stages[k].z[U0 + input] = bounded_input(nlp, k, plan(nlp, k), input);
        }
    }
    nlp->problem.bounds_changed = true;
    nlp->work.prepared = false;
}

void ctl_put_penalties(nlp_solver *nlp, const real *l1, const real *l2, int at, int count) {
    memmove(&nlp->qp.problem.l1[at], l1, (size_t)count * sizeof(real));
    memmove(&nlp->qp.problem.l2[at], l2, (size_t)count * sizeof(real));
    nlp->problem.bounds_changed = true;
    nlp->work.prepared = false;
}

/* Put off until they are needed, as they may be set a stage at a time. */
void ctl_adopt_bounds(nlp_solver *nlp) {
    if (nlp->problem.bounds_changed) {
        ctl_list_bounds(&nlp->qp);
        nlp->problem.bounds_changed = false;
    }
}
