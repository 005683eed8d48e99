/* The estimator's part of the interface. Each setter checks all that it is given first. */
#include "filter.h"

static int refusal(const ctl_workspace *workspace) {
    return ctl_is_initialised(workspace) ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
}

/* Life cycle, and what the controller tells and asks ------------------------------------------ */

static void put_noise(filter *f, const real *noise) {
    memcpy(f->noise, noise, sizeof f->noise);
    f->correlated = false;
    for (int i = 0; i < CTL_NY; ++i) {
        f->precision[i] = 1 / LIBM(sqrt)(f->noise[i][i]);
        for (int j = 0; j < i; ++j) {
            f->correlated |= f->noise[i][j] != 0;
        }
    }
}

void ctl_start_estimator(ctl_workspace *workspace) {
    const filter_settings *d = &ctl_filter_defaults;
    filter *f = filter_of(workspace);
    f->start = d->start;
    memcpy(f->process, d->process, sizeof f->process);
    put_noise(f, d->noise[0]);
    for (int n = 0, at = 0; n < KEPT_PARAMETERS; at += kept[n++].size) {
        ctl_tell_parameters(workspace, &d->parameters[at], kept[n].offset, kept[n].size);
    }
}

void ctl_reset_estimator(ctl_workspace *workspace) {
    filter *f = filter_of(workspace);
    ctl_restart_filter(f);
    ctl_tell_input(workspace, ctl_filter_defaults.u);
    f->status = f->iterations = f->silence = f->doubt = 0;
    f->started = f->taken = false;
    ctl_estimate_has_changed(workspace);
}

void ctl_tell_parameters(ctl_workspace *workspace, const real *values, int offset, int count) {
    for (int n = 0; n < KEPT_PARAMETERS; ++n) {
        if (offset <= kept[n].offset && kept[n].offset < offset + count) {
            real *all =
                kept[n].shared ? ctl_shared_by_model(workspace) : filter_of(workspace)->known;
            memcpy(&all[kept[n].place], &values[kept[n].offset - offset],
                   (size_t)kept[n].size * sizeof(real));
        }
    }
}

void ctl_tell_input(ctl_workspace *workspace, const real *u) {
    filter *f = filter_of(workspace);
    memcpy(f->known, u, CTL_NU * sizeof *u);
    memcpy(f->moving_with, u, CTL_NU * sizeof *u);
}

const real *ctl_sound_estimate(const ctl_workspace *workspace) {
    const filter *f = filter_of(workspace);
    return f->status == CTL_ESTIMATE_DIVERGED ? NULL : f->now.z;
}

const real *ctl_take_estimate(ctl_workspace *workspace, bool needed) {
    filter *f = filter_of(workspace);
    if (f->started ? f->taken : needed) {
        ctl_filter_sample(workspace, NULL);
    }
    memcpy(f->moving_with, f->known, sizeof f->known);
    f->taken = true;
    return ctl_sound_estimate(workspace);
}

/* Measurements and results -------------------------------------------------------------------- */

int ctl_observe(ctl_workspace *workspace, const real *y) {
    if (!ctl_is_initialised(workspace) || !y) {
        return refusal(workspace);
    }
    ctl_filter_sample(workspace, y);
    return filter_of(workspace)->status;
}

int ctl_get_estimate(const ctl_workspace *workspace, real *x, real *parameters, real *covariance) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    const filter *f = filter_of(workspace);
    if (x) {
        memcpy(x, f->now.z, CTL_NX * sizeof *x);
    }
    for (int i = 0; parameters && i < CTL_ESTIMATED; ++i) {
        parameters[i] = f->now.z[CTL_NX + i];
    }
    for (int i = 0; covariance && i < CTL_NE; ++i) {
        for (int j = 0; j <= i; ++j) {
            real sum = 0;
            for (int k = 0; k < CTL_NE; ++k) {
                sum += f->now.U[k][i] * f->now.U[k][j];
            }
            covariance[i * CTL_NE + j] = covariance[j * CTL_NE + i] = sum;
        }
    }
    return f->status;
}

int ctl_get_innovation(const ctl_workspace *workspace, real *innovation, int *outliers,
                       int *iterations) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    const filter *f = filter_of(workspace);
    for (int i = 0; innovation && i < CTL_NY; ++i) {
        innovation[i] = f->sensors[i].innovation;
    }
    for (int i = 0; outliers && i < CTL_NY; ++i) {
        outliers[i] = f->sensors[i].outlier;
    }
    if (iterations) {
        *iterations = f->iterations;
    }
    return CTL_OK;
}

const char *ctl_estimate_status_name(int status) {
    return status == CTL_ESTIMATE_OUTLIER      ? "outlier"
           : status == CTL_ESTIMATE_RECOVERING ? "recovering"
                                               : ctl_status_name(status);
}

/* Settings ------------------------------------------------------------------------------------ */

/* With each attitude of unit length. False if that cannot be, or they are not finite. */
static bool join(const real *x, const real *parameters, real *z) {
    const real no_turn[ROW] = {0};
    for (int i = 0; i < VALUES; ++i) {
        z[i] = i < CTL_NX ? (x ? x[i] : z[i]) : parameters ? parameters[i - CTL_NX] : z[i];
    }
    ctl_move_by(z, no_turn);
    return are_finite(z, VALUES);
}

int ctl_set_estimate(ctl_workspace *workspace, const real *x, const real *parameters,
                     const real *covariance) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    filter *f = filter_of(workspace);
    real z[VALUES];
    memcpy(z, f->now.z, sizeof z);
    if (!join(x, parameters, z) ||
        (covariance && !ctl_cholesky(covariance, CTL_NE, NULL, true, f->scratch[0], ROW))) {
        memset(f->scratch, 0, sizeof f->scratch);
        return CTL_BAD_ARGUMENT;
    }
    memcpy(f->now.z, z, sizeof z);
    join(x, parameters, f->start.z);
    if (covariance) {
        memcpy(f->now.U, f->scratch, sizeof f->scratch);
        memcpy(f->start.U, f->scratch, sizeof f->scratch);
    }
    if (x) {
        f->status = f->silence = f->doubt = 0;
    }
    ctl_clear_window(f);
    ctl_estimate_has_changed(workspace);
    return CTL_OK;
}

int ctl_set_noise(ctl_workspace *workspace, const real *noise, const real *process_noise) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    filter *f = filter_of(workspace);
    if ((noise && !ctl_cholesky(noise, CTL_NY, NULL, true, f->whitening[0], CTL_NY)) ||
        (process_noise && !ctl_cholesky(process_noise, CTL_NE, NULL, false, f->scratch[0], ROW))) {
        memset(f->scratch, 0, sizeof f->scratch);
        return CTL_BAD_ARGUMENT;
    }
    if (noise) {
        put_noise(f, noise);
    }
    if (process_noise) {
        memcpy(f->process, f->scratch, sizeof f->scratch);
    }
    ctl_clear_window(f); /* its samples were taken under the old ones */
    return CTL_OK;
}

/* The model ----------------------------------------------------------------------------------- */

static void give_rows(real *to, const real *rows, int count) {
    for (int i = 0; to && i < count; ++i) {
        memcpy(&to[i * CTL_NE], &rows[i * ROW], CTL_NE * sizeof *to);
    }
}

int ctl_propagate(ctl_workspace *workspace, const real *z, const real *u, real *next, real *A) {
    if (!ctl_is_initialised(workspace) || !z || !u || !next) {
        return refusal(workspace);
    }
    filter *f = filter_of(workspace);
    real known[KNOWN];
    memcpy(known, f->known, sizeof known);
    memcpy(known, u, CTL_NU * sizeof *u);
    ctl_find_motions(workspace, &(model_point){z, known}, 1, f->motions);
    memcpy(next, f->motions->z, VALUES * sizeof *next);
    give_rows(A, f->motions->A[0], CTL_NE);
    return CTL_OK;
}

int ctl_measure(ctl_workspace *workspace, const real *z, real *y, real *H) {
    if (!ctl_is_initialised(workspace) || !z || !y) {
        return refusal(workspace);
    }
    filter *f = filter_of(workspace);
    ctl_find_readings(workspace, &(model_point){z, f->known}, 1, f->readings);
    memcpy(y, f->readings->y, CTL_NY * sizeof *y);
    give_rows(H, f->readings->H[0], CTL_NY);
    return CTL_OK;
}
