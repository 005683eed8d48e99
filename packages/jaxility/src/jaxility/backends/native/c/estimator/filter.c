/* One sample of the filter: predict, gate, correct. */
#include "filter.h"

/* In standard deviations of its noise, how far a sensor may be from its linearisation. */
#define BENT 5
#define MOST_PASSES 12

typedef char
    the_filter_fits_its_place[sizeof(filter) <= CTL_MODEL_OFFSET - CTL_FILTER_OFFSET ? 1 : -1];

/* An attitude turns by (1, change / 2) in its own axes, and keeps its length. */
void ctl_move_by(real *z, const real *change) {
    for (int c = 0; c < CTL_NE; ++c) {
        real *q = &z[coordinates[c].value];
        if (ATTITUDES == 0 || coordinates[c].axis < 0) {
            *q += change[c];
        } else if (coordinates[c].axis == 0 && c + 2 < CTL_NE) {
            const real i = change[c] / 2, j = change[c + 1] / 2, k = change[c + 2] / 2;
            const real moved[4] = {
                q[0] - q[1] * i - q[2] * j - q[3] * k, q[1] + q[0] * i + q[2] * k - q[3] * j,
                q[2] + q[0] * j + q[3] * i - q[1] * k, q[3] + q[0] * k + q[1] * j - q[2] * i};
            const real inverse = 1 / LIBM(sqrt)(moved[0] * moved[0] + moved[1] * moved[1] +
                                                moved[2] * moved[2] + moved[3] * moved[3]);
            for (int n = 0; n < 4; ++n) {
                q[n] = inverse * moved[n];
            }
        }
    }
}

/* The reading becomes y less itself. A sensor may give either sign of a quaternion. */
void ctl_find_residuals(const real *y, reading *r) {
    real signs[CTL_NY];
    for (int i = 0; i < CTL_NY; ++i) {
        signs[i] = 1;
    }
    for (const int *at = measured_quaternions; *at >= 0; ++at) {
        real product = 0;
        for (int i = *at; i < *at + 4; ++i) {
            product += isfinite(y[i]) ? y[i] * r->y[i] : 0;
        }
        for (int i = *at; product < 0 && i < *at + 4; ++i) {
            signs[i] = -1;
        }
    }
    for (int i = 0; i < CTL_NY; ++i) {
        r->y[i] = signs[i] * y[i] - r->y[i];
    }
}

/* The triangular U with U'U = P, but for rows of zeros wherever `present`, if given, has a NaN.
 * False if P is not symmetric and semidefinite, or `definite` if it must be. */
bool ctl_cholesky(const real *P, int size, const real *present, bool definite, real *U,
                  int stride) {
    const real slack = BY_PRECISION(1e-6, 1e-3);
    bool usable = true;
    memset(U, 0, (size_t)(size * stride) * sizeof *U);
    for (int i = 0; i < size; ++i) {
        const real own = P[i * size + i];
        for (int j = i; j < size && !(present && isnan(present[i])); ++j) {
            const real scale = LIBM(sqrt)(own) * LIBM(sqrt)(P[j * size + j]);
            real rest = P[i * size + j];
            usable &= isfinite(scale) && absolute(rest - P[j * size + i]) <= (real)1e-5 * scale;
            for (int k = 0; k < i; ++k) {
                rest -= U[k * stride + i] * U[k * stride + j];
            }
            if (j == i && rest > ROUND_OFF * own) {
                U[i * stride + i] = LIBM(sqrt)(rest);
            } else if (U[i * stride + i] > 0) {
                U[i * stride + j] = present && isnan(present[j]) ? 0 : rest / U[i * stride + i];
            } else {
                usable &= !definite && absolute(rest) <= slack * scale;
            }
        }
    }
    return usable;
}

/* Give the residuals independent noises of unit variance. An entry that y lacks becomes zeros. */
void ctl_whiten(filter *f, const real *y, reading *r) {
    if (f->correlated) {
        ctl_cholesky(f->noise[0], CTL_NY, y, true, f->whitening[0], CTL_NY);
    }
    for (int i = 0; i < CTL_NY; ++i) {
        if (isnan(y[i])) {
            block_zero(r->H[i], ROW);
            r->y[i] = 0;
            continue;
        }
        for (int k = 0; f->correlated && k < i; ++k) {
            axpy(r->H[i], -f->whitening[k][i], r->H[k], ROW);
            r->y[i] -= f->whitening[k][i] * r->y[k];
        }
        const real scale = f->correlated ? 1 / f->whitening[i][i] : f->precision[i];
        UNROLL_SMALL
        for (int j = 0; j < ROW; j += LANES) {
            store(&r->H[i][j], scale * load(&r->H[i][j]));
        }
        r->y[i] *= scale;
    }
}

void ctl_restart_filter(filter *f) {
    f->now = f->start;
    f->wary = 0;
    for (int i = 0; i < CTL_NY; ++i) {
        f->sensors[i] = (sensor){.innovation = (real)NAN};
    }
    ctl_clear_window(f);
}

static bool is_finite(const belief *b) {
    real variances[ROW];
    find_variances(b->U[0], variances);
    return are_finite(variances, CTL_NE) && are_finite(b->z, VALUES);
}

/* Nothing of the estimate is worth keeping. */
static void give_up(filter *f) {
    bool suspect[CTL_NY];
    for (int i = 0; i < CTL_NY; ++i) {
        suspect[i] = f->sensors[i].owed > 0;
    }
    ctl_restart_filter(f);
    for (int i = 0; i < CTL_NY; ++i) {
        f->sensors[i].owed = suspect[i] ? PATIENCE + 1 : 0;
    }
    f->doubt = PATIENCE + 2;
}

static void predict(ctl_workspace *workspace, filter *f) {
    const motion *m = f->motions;
    ctl_find_motions(workspace, &(model_point){f->now.z, f->moving_with}, 1, f->motions);
    memcpy(f->now.z, m->z, sizeof f->now.z);
    DO_NOT_UNROLL
    for (int i = 0; i < CTL_NE; ++i) {
        times(m->A[0], f->now.U[i], f->scratch[i]);
    }
    triangularise(f->scratch, f->process[0], f->now.U);
}

static void compare(ctl_workspace *workspace, filter *f, const real *y) {
    ctl_find_readings(workspace, &(model_point){f->now.z, f->known}, 1, f->readings);
    ctl_find_residuals(y, f->readings);
}

/* Unless its length is only noise. A sensor with no lock may send zeros, which are no attitude, and
 * are left out as an infinity is. */
static void normalise(real *q, real precision) {
    const real length = LIBM(sqrt)(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3]);
    for (int i = 0; absolute(length - 1) * precision > BENT && i < 4; ++i) {
        q[i] = length > (real)0.5 && isfinite(length) ? q[i] / length : (real)INFINITY;
    }
}

/* Leaves in `taken` the entries of y that pass, and their residuals in the first reading. */
static verdict screen(ctl_workspace *workspace, filter *f, const real *y, real *taken) {
    for (int i = 0; i < CTL_NY; ++i) {
        taken[i] = y ? y[i] : (real)NAN;
    }
    for (const int *at = measured_quaternions; *at >= 0; ++at) {
        normalise(&taken[*at], f->precision[*at]);
    }
    compare(workspace, f, taken);
    const verdict v = ctl_gate(f, taken, f->readings);
    if (CTL_ESTIMATED && v.widened) { /* which may have moved a parameter */
        compare(workspace, f, taken);
    }
    return v;
}

/* An entry at a time, which for independent noises comes to the same as all at once. `change`
 * starts as the way from where the reading was taken to the prior. */
static void take_reading(filter *f, const real *y, real *change) {
    const reading *r = f->readings;
    real seen[ROW];
    DO_NOT_UNROLL
    for (int i = 0; i < CTL_NY; ++i) {
        if (!isnan(y[i])) {
            times(f->now.U[0], r->H[i], seen);
            const real residual = r->y[i] - block_dot(r->H[i], change, ROW);
            const real weight = loss_weight(residual / LIBM(sqrt)(1 + block_dot(seen, seen, ROW)));
            take_in(f->now.U, seen, 1 / weight, residual, change);
        }
    }
}

/* The extended filter's correction. If the sensors then disagree with their linearisation, as after
 * a first fix far from the guess, it is made again from there: the iterated filter of Jazwinski.
 * False if that has not settled. */
static bool correct(ctl_workspace *workspace, filter *f, const real *y) {
    reading *r = f->readings;
    real to_prior[ROW] = {0}, furthest = 0;
    ctl_whiten(f, y, r);
    for (int i = 0; i < CTL_NY; ++i) {
        furthest = at_least(absolute(r->y[i]), furthest);
    }
    if (furthest > BENT) {
        memcpy(f->scratch, f->now.U, sizeof f->scratch);
    }
    for (int pass = 1;; ++pass) {
        real change[ROW], expected[CTL_NY], missed = 0;
        memcpy(change, to_prior, sizeof change);
        take_reading(f, y, change);
        for (int c = 0; BOUNDED && c < CTL_NE; ++c) {
            const real *low = ctl_filter_defaults.lower, *high = ctl_filter_defaults.upper;
            const real value = f->now.z[coordinates[c].value];
            change[c] = clip(change[c], low[c] - value, high[c] - value);
        }
        ctl_move_by(f->now.z, change);
        keep_within_bounds(f->now.z);
        if (!(furthest > BENT)) {
            return true;
        }
        for (int i = 0; i < CTL_NY; ++i) {
            expected[i] = r->y[i] - block_dot(r->H[i], change, ROW);
        }
        compare(workspace, f, y);
        ctl_whiten(f, y, r);
        for (int i = 0; i < CTL_NY; ++i) {
            const real rounding = isnan(y[i]) ? 0 : ROUND_OFF * absolute(y[i]) * f->precision[i];
            missed = at_least(absolute(r->y[i] - expected[i]) - rounding, missed);
        }
        const bool settled = missed <= (pass == 1 ? BENT : (real)0.5);
        if (settled || pass == MOST_PASSES || !are_finite(r->y, CTL_NY)) {
            return settled;
        }
        axpy(to_prior, -1, change, ROW);
        memcpy(f->now.U, f->scratch, sizeof f->scratch);
    }
}

void ctl_filter_sample(ctl_workspace *workspace, const real *y) {
    filter *f = filter_of(workspace);
    real taken[CTL_NY];
    if (f->started) {
        predict(workspace, f);
    }
    if (!is_finite(&f->now)) {
        give_up(f);
    }
    verdict v = screen(workspace, f, y, taken);
    if (v.lost) {
        give_up(f);
        v = screen(workspace, f, y, taken);
    }
    if (v.widened) { /* the samples before a jump say nothing of what follows it */
        ctl_clear_window(f);
    }
    ctl_extend_window(f, taken);
    bool fitted = correct(workspace, f, taken);
    f->iterations = 0;
    if (is_finite(&f->now)) {
        fitted = WINDOW ? ctl_fit_window(workspace) : fitted;
    } else {
        give_up(f);
    }

    f->silence = v.measured ? 0 : f->silence + (f->silence < TIMEOUT);
    if (TIMEOUT > 0 && f->silence == TIMEOUT) {
        f->doubt = f->doubt > 0 ? f->doubt : 1;
    } else if (f->doubt > 0 && v.widened) {
        f->doubt = PATIENCE + 1;
    } else if (f->doubt > 0) {
        /* A quick sensor's samples do not speak for a slow one. */
        f->doubt -= v.measured && !v.forced && (f->doubt > 1 || !v.unsettled);
    }
    f->status = f->doubt > 0  ? CTL_ESTIMATE_DIVERGED
                : v.unsettled ? CTL_ESTIMATE_RECOVERING
                : v.gated     ? CTL_ESTIMATE_OUTLIER
                : !fitted     ? CTL_ESTIMATE_MAX_ITERATIONS
                              : CTL_ESTIMATE_OK;
    memcpy(f->moving_with, f->known, sizeof f->known);
    f->started = true;
    f->taken = false;
    ctl_estimate_has_changed(workspace);
}
