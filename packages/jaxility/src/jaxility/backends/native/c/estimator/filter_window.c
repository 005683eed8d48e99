/* Moving-horizon estimation, by Gauss-Newton steps on the stage-wise QP:
 *
 *     minimise    |w[0]|^2 / 2 + ... + |w[N]|^2 / 2 + the loss of each whitened residual
 *     subject to  z[0] = prior + U' w[0],   z[k] = F(z[k - 1]) + G' w[k],   and the bounds.
 *
 * The noises w are the QP's inputs, so a singular G is no trouble. Its first stage only leads to
 * z[0], which makes sample k its stage k + 1. The arrival cost is the prior that the filter had for
 * the oldest sample (Rao, Rawlings and Mayne, 2003). A robust loss is reweighted at each step.
 */
#include "filter.h"

INLINE sample *sample_at(window *w, int k) {
    return &w->ring[(w->oldest + k) % (WINDOW + 1)];
}

void ctl_clear_window(filter *f) {
    f->window.count = f->window.bounded = 0;
    ctl_forget_qp(&f->window.qp);
}

/* With the filter at its prior. */
void ctl_extend_window(filter *f, const real *y) {
    window *w = &f->window;
    if (w->count > 0) {
        memcpy(sample_at(w, w->count - 1)->moved_with, f->moving_with, sizeof f->moving_with);
    }
    if (w->count > WINDOW) {
        w->oldest = (w->oldest + 1) % (WINDOW + 1);
        --w->count;
        ctl_shift_qp(&w->qp, HORIZON - 1);
    }
    sample *newest = sample_at(w, w->count++);
    newest->prior = f->now;
    memcpy(newest->y, y, sizeof newest->y);
    memcpy(newest->measured_with, f->known, sizeof f->known);
}

/* Until the window is full, its last stages have no cost, no bound and no tie to the others. */
static void list_bounds(window *w) {
    qp_problem *p = &w->qp.problem;
    const real open = (real)INFINITY;
    for (int j = 0; j < SLOTS; ++j) {
        for (int k = 0; k <= HORIZON; ++k) {
            const bool holds = j < CTL_NE && k <= w->count;
            p->limits[k][LOWER][j] = holds ? ctl_filter_defaults.lower[j] : -open;
            p->limits[k][UPPER][j] = holds ? ctl_filter_defaults.upper[j] : open;
        }
        p->l1[j] = open;
    }
    for (int k = 0; k < HORIZON; ++k) {
        for (int input = 0; input < NU; ++input) {
            p->stages[k].H[NX + input][U0 + input] = 1;
        }
    }
    w->qp.settings = QP_DEFAULT_SETTINGS;
    w->bounded = w->count;
    ctl_list_bounds(&w->qp);
}

/* The change that moves `from` to `to`. */
static void difference(const real *to, const real *from, real *change) {
    for (int c = 0; c < CTL_NE; ++c) {
        const real *q = &to[coordinates[c].value], *p = &from[coordinates[c].value];
        if (ATTITUDES == 0 || coordinates[c].axis < 0) {
            change[c] = *q - *p;
        } else {
            const int i = 1 + coordinates[c].axis, j = 1 + i % 3, k = 1 + j % 3;
            const real along = p[0] * q[0] + p[1] * q[1] + p[2] * q[2] + p[3] * q[3];
            change[c] = 2 * (p[0] * q[i] - p[i] * q[0] - p[j] * q[k] + p[k] * q[j]) / along;
        }
    }
}

/* The QP bounds z + dz, and an attitude's error starts at zero. */
INLINE void place(const real *z, real *to) {
    for (int c = 0; c < CTL_NE; ++c) {
        to[c] = ATTITUDES == 0 || coordinates[c].axis < 0 ? z[coordinates[c].value] : 0;
    }
}

static void pose_arrival(window *w) {
    const sample *oldest = sample_at(w, 0);
    qp_stage *stage = w->qp.problem.stages;
    place(oldest->z, stage->z);
    place(oldest->z, w->qp.problem.centre);
    difference(oldest->prior.z, oldest->z, stage->gap);
    for (int i = 0; i < CTL_NE; ++i) {
        for (int j = 0; j <= i; ++j) {
            stage->AB[i][U0 + j] = oldest->prior.U[j][i];
        }
    }
}

static void pose_motion(const real *noises, const motion *m, const real *next, qp_stage *stage) {
    difference(m->z, next, stage->gap);
    for (int i = 0; i < CTL_NE; ++i) {
        block_copy(stage->AB[i], m->A[i], ROW);
        block_copy(&stage->AB[i][U0], &noises[i * ROW], ROW);
    }
}

static void pose_reading(filter *f, const sample *s, reading *r, qp_stage *stage, qp_cost *cost) {
    real weights[CTL_NY];
    vec gradient[ROW_VECTORS] = {0};
    ctl_find_residuals(s->y, r);
    ctl_whiten(f, s->y, r);
    for (int e = 0; e < CTL_NY; ++e) {
        weights[e] = loss_weight(r->y[e]);
        block_axpy(gradient, -weights[e] * r->y[e], r->H[e], ROW_VECTORS);
    }
    memcpy(cost->gradient, gradient, sizeof gradient);
    for (int i = 0; i < CTL_NE; ++i) {
        vec row[ROW_VECTORS] = {0};
        UNROLL_SMALL
        for (int e = 0; e < CTL_NY; ++e) {
            const real slope = HUBER_LOSS || CAUCHY_LOSS ? weights[e] * r->H[e][i] : r->H[e][i];
            block_axpy(row, slope, r->H[e], ROW_VECTORS);
        }
        memcpy(stage->H[i], row, sizeof row);
    }
    place(s->z, stage->z);
}

/* `f->scratch` holds G'. */
static void pose(ctl_workspace *workspace, filter *f) {
    window *w = &f->window;
    qp_problem *p = &w->qp.problem;
    pose_arrival(w);
    for (int first = 0; first < w->count; first += BATCH_OF_POINTS) {
        const int samples = LESSER(BATCH_OF_POINTS, w->count - first);
        const int intervals = LESSER(BATCH_OF_POINTS, w->count - 1 - first);
        model_point measured[BATCH_OF_POINTS], moved[BATCH_OF_POINTS];
        for (int n = 0; n < samples; ++n) {
            const sample *s = sample_at(w, first + n);
            measured[n] = (model_point){s->z, s->measured_with};
            moved[n] = (model_point){s->z, s->moved_with};
        }
        ctl_find_readings(workspace, measured, samples, f->readings);
        if (intervals > 0) {
            ctl_find_motions(workspace, moved, intervals, f->motions);
        }
        for (int n = 0, k = first; n < samples; ++n, ++k) {
            pose_reading(f, sample_at(w, k), &f->readings[n], &p->stages[k + 1], &p->cost[k + 1]);
            if (n < intervals) {
                pose_motion(f->scratch[0], &f->motions[n], sample_at(w, k + 1)->z,
                            &p->stages[k + 1]);
            }
        }
    }
}

/* The longest step of any coordinate, beyond its rounding and in the filter's own deviations. */
static real step_size(const filter *f) {
    const qp_solver *qp = &f->window.qp;
    real variances[ROW];
    vec size = {0};
    find_variances(f->now.U[0], variances);
    for (int j = 0; j < ROW; j += LANES) {
        vec most = {0};
        for (int k = 1; k <= f->window.count; ++k) {
            const vec rounding = ROUND_OFF * vabs(load(&qp->problem.stages[k].z[j]));
            most = larger(most, vabs(load(&qp->solution.step[k][j])) - rounding);
        }
        size = larger(size, WHERE(most > 0, most * most / load(&variances[j])));
    }
    return LIBM(sqrt)(largest(size));
}

static bool take_step(window *w, real length) {
    bool finite = true;
    for (int k = 0; k < w->count; ++k) {
        real change[CTL_NE], *z = sample_at(w, k)->z;
        for (int c = 0; c < CTL_NE; ++c) {
            change[c] = length * w->qp.solution.step[k + 1][c];
        }
        ctl_move_by(z, change);
        keep_within_bounds(z);
        finite &= are_finite(z, VALUES);
    }
    return finite;
}

/* From the filter's estimate of the newest sample. False if the steps have not settled. If one
 * fails, that estimate stands, and the window starts again. */
bool ctl_fit_window(ctl_workspace *workspace) {
    filter *f = filter_of(workspace);
    window *w = &f->window;
    real *newest = sample_at(w, w->count - 1)->z;
    memcpy(newest, f->now.z, sizeof f->now.z);
    if (w->bounded != w->count) {
        list_bounds(w);
    }
    for (int i = 0; i < CTL_NE; ++i) {
        for (int j = 0; j < ROW; ++j) {
            f->scratch[i][j] = f->process[j][i];
        }
    }
    real size = (real)INFINITY, length = 1;
    while (f->iterations < FIT_ITERATIONS && size > FIT_TOLERANCE) {
        pose(workspace, f);
        const bool solved =
            ctl_factor_qp(&w->qp) && has_solution(ctl_solve_qp(&w->qp, w->qp.problem.centre));
        const real before = size;
        size = step_size(f);
        length = size < before ? at_most(2 * length, 1) : length / 2; /* or it might cycle */
        ++f->iterations;
        if (!solved || !take_step(w, length)) {
            ctl_clear_window(f);
            return false;
        }
    }
    memcpy(f->now.z, newest, sizeof f->now.z);
    return FIT_ITERATIONS == 1 || size <= FIT_TOLERANCE;
}
