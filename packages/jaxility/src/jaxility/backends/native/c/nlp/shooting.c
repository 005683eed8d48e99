/* Multiple shooting: integrate every interval of the plan, LANES intervals at a time. */
#include "integrator.h"

/* Past this relative gap a plan is beyond a single iteration's repair. */
#define RUNAWAY 30

/* Fill in [A B], and the gaps or, if LINEARISED, where each operating point leads. */
static void linearise(nlp_solver *nlp) {
    qp_stage *stages = nlp->qp.problem.stages;
    nlp->work.factored = false;
    for (int first = 0; first < HORIZON; first += LANES) {
        const int lanes = intervals_from(first);
        vec z[NX + NU], next[NX];
#if LINEARISED
        real points[LANES][NZ];
        const real *rows[LANES];
        for (int lane = 0; lane < LANES; ++lane) {
            ctl_operating_point(nlp, interval(first, lane), points[lane]);
            rows[lane] = points[lane];
        }
        gather_variables(rows, z);
        const by_stage leads = {nlp->work.drift[first], sizeof nlp->work.drift[0], lanes};
#else
        gather_intervals(stages->z, sizeof *stages, first, z);
        const by_stage leads = {stages[first].gap, sizeof *stages, lanes};
#endif
        ctl_integrate(&nlp->work.model, first, true, z, nlp->problem.parameters[first / LANES],
                      next, true);
        scatter(next, NX, leads, 0);
        scatter_rows(slopes_in(&nlp->work.model), slope_places, NX,
                     (by_stage){(real *)stages[first].AB, sizeof *stages, lanes});
    }
}

/* Of the last integration with derivatives. */
INLINE real slope_at(const nlp_solver *nlp, int lane, int i, int j) {
    const vec entry = entry_at(slopes_in(&nlp->work.model), slope_places[i][j]);
    (void)lane;
    return LANE(entry, lane);
}

#if LINEARISED
void ctl_operating_point(const nlp_solver *nlp, int k, real *point) {
    const nlp_problem *p = &nlp->problem;
    memcpy(point, p->x_op_follows ? p->reference[k] : p->operating_point, U0 * sizeof(real));
    memcpy(&point[U0], &(p->u_op_follows ? p->reference[k] : p->operating_point)[U0],
           (NZ - U0) * sizeof(real));
}

/* The linear model's next state. It is made anew only when a reference or a parameter changes. */
static void predict_linearly(nlp_solver *nlp, int k, const real *z, real *next) {
    if (!nlp->work.linearised) {
        linearise(nlp);
        nlp->work.linearised = true;
    }
    real away[NZ];
    ctl_operating_point(nlp, k, away);
    for (int j = 0; j < NZ; j += LANES) {
        store(&away[j], load(&z[j]) - load(&away[j]));
    }
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        real sum = nlp->work.drift[k][i];
        UNROLL_SMALL
        for (int j = 0; j < NX + NU; ++j) {
            if (nonzero(i, j)) {
                sum += nlp->qp.problem.stages[k].AB[i][slot(j)] * away[slot(j)];
            }
        }
        next[i] = sum;
    }
}
#endif

/* Each state's mean absolute gap over the first stages: the plan's or the trial point's. */
INLINE void mean_gaps(const nlp_solver *nlp, real (*of_trial)[U0], int stages, real *means) {
    UNROLL_SMALL
    for (int j = 0; j < U0; j += LANES) {
        vec sum = {0};
        for (int k = 0; k < stages; ++k) {
            sum += vabs(load(&(of_trial ? of_trial[k] : nlp->qp.problem.stages[k].gap)[j]));
        }
        store(&means[j], sum / (real)stages);
    }
}

/* Fill in [A B] and the gaps. False if the plan is too far from the dynamics to mend. */
bool ctl_linearise_dynamics(nlp_solver *nlp) {
    nlp_work *work = &nlp->work;
#if !LINEARISED
    linearise(nlp);
#endif
    for (int k = 0; k < HORIZON; ++k) {
        qp_stage *here = &nlp->qp.problem.stages[k];
#if LINEARISED
        predict_linearly(nlp, k, here->z, here->gap);
#endif
        UNROLL_SMALL
        for (int j = 0; j < U0; j += LANES) {
            store(&here->gap[j], load(&here->gap[j]) - load(&here[1].z[j]));
        }
    }
    /* A shift makes the last stage up, so its gap says nothing of the last step. */
    const bool made_up = SHIFTED && HORIZON > 1;
    if (made_up && !are_finite(nlp->qp.problem.stages[HORIZON - 1].gap, NX)) {
        return false;
    }
    real means[U0];
    mean_gaps(nlp, NULL, HORIZON - made_up, means);
    /* A step leaves gaps of second order, so ones that dwarf the plan mean a runaway. Those of a
     * cold plan or a changed model are of first order, and may have any finite size. */
    work->gap = work->warm ? ctl_relative_gap(nlp, means) : 0;
    return are_finite(means, NX) && (ITERATIONS > 1 || work->model_changed || work->gap < RUNAWAY);
}

/* From z in every lane, with the parameters of stage k. Any derivatives are left in its lane. */
static void advance(nlp_solver *nlp, int first, int k, const real *z, real *next,
                    bool derivatives) {
    vec from[NX + NU], to[NX];
    for (int i = 0; i < NX + NU; ++i) {
        from[i] = splat(z[slot(i)]);
    }
    const vec *parameters = nlp->problem.parameters[k / LANES];
    ctl_integrate(&nlp->work.model, first, false, from, parameters, to, derivatives);
    for (int i = 0; i < NX; ++i) {
        next[i] = LANE(to[i], k % LANES);
    }
}

/* The state that z really leads to over stage k. */
void ctl_advance(nlp_solver *nlp, int k, const real *z, real *next, bool derivatives) {
    advance(nlp, k - k % LANES, k, z, next, derivatives);
}

/* The same as the controller models it, and [A B]. */
void ctl_linearise_interval(nlp_solver *nlp, int k, const real *z, real *next, real (*AB)[NZ]) {
#if LINEARISED
    predict_linearly(nlp, k, z, next);
    memcpy(AB, nlp->qp.problem.stages[k].AB, NX * sizeof *AB);
#else
    ctl_advance(nlp, k, z, next, true);
    for (int i = 0; i < NX; ++i) {
        for (int j = 0; j < NZ; ++j) {
            AB[i][j] = slope_at(nlp, k % LANES, i, j);
        }
    }
#endif
}

#if ITERATIONS > 1
/* The first stages' gaps at the trial point that a step of this length leads to, and U0 means. */
void ctl_trial_gaps(nlp_solver *nlp, real length, int stages, real *means) {
    trial_point *trial = &nlp->work.trial;
    for (int k = 0; LINEARISED && k < stages; ++k) {
        for (int j = 0; j < U0; j += LANES) {
            store(&trial->gaps[k][j], (1 - length) * load(&nlp->qp.problem.stages[k].gap[j]));
        }
    }
    for (int first = 0; !LINEARISED && first < stages; first += LANES) {
        vec z[NX + NU], next[NX];
        gather_intervals(trial->z[0], sizeof trial->z[0], first, z);
        ctl_integrate(&nlp->work.model, first, true, z, nlp->problem.parameters[first / LANES],
                      next, false);
        const int lanes = intervals_from(first);
        scatter(next, NX, (by_stage){trial->gaps[first], sizeof trial->gaps[0], lanes}, 0);
        for (int k = first; k < first + lanes; ++k) {
            axpy(trial->gaps[k], -1, trial->z[k + 1], NX);
        }
    }
    mean_gaps(nlp, trial->gaps, stages, means);
}
#endif

#if LINEARISED && NON_UNIFORM
/* No stage need last one sample, so the linear model of a sample is made here. */
static void predict_sample_linearly(nlp_solver *nlp, const real *z, real *next) {
    real point[NZ];
    ctl_operating_point(nlp, 0, point);
    advance(nlp, ONE_SAMPLE, 0, point, next, true);
    for (int i = 0; i < MODEL_STATES; ++i) {
        for (int j = 0; j < NX + NU; ++j) {
            next[i] += slope_at(nlp, 0, i, slot(j)) * (z[slot(j)] - point[slot(j)]);
        }
    }
}
#endif

/* The model's own state one sample after z, with the first stage's settings, and its derivatives
 * unless A is NULL. */
void ctl_predict_once(nlp_solver *nlp, const real *z, real *next, real *A, real *B) {
    real whole[NX];
#if LINEARISED && NON_UNIFORM
    predict_sample_linearly(nlp, z, whole);
#elif LINEARISED
    predict_linearly(nlp, 0, z, whole);
#else
    advance(nlp, ONE_SAMPLE, 0, z, whole, A != NULL);
#endif
    memcpy(next, whole, MODEL_STATES * sizeof(real));
    for (int i = 0; A && i < MODEL_STATES; ++i) {
        for (int j = 0; j < MODEL_STATES + NU; ++j) {
            const int column = slot(in_stage(j));
            *(j < MODEL_STATES ? A++ : B++) = LINEARISED && !NON_UNIFORM
                                                  ? nlp->qp.problem.stages[0].AB[i][column]
                                                  : slope_at(nlp, 0, i, column);
        }
    }
}
