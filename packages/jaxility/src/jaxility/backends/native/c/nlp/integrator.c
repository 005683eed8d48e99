/* The explicit methods, with their forward sensitivities, for LANES intervals at once. */
#include "integrator.h"

#if !IMPLICIT
/* In steps, how far each slope moves the next evaluation, and the result. */
#if SLOPES == 4
static const real reach[] = {(real)0.5, (real)0.5, 1, 0};
static const real share[] = {(real)(1. / 6), (real)(1. / 3), (real)(1. / 3), (real)(1. / 6)};
#else
static const real reach[] = {0}, share[] = {1};
#endif

/* What a substep keeps of its start. A DISCRETE model's result takes its place. */
INLINE vec kept(vec start, vec h) {
    return DISCRETE ? (1 - h) * start : start;
}

#if LOOPED_CHAIN
typedef vec sensitivity[CHAIN_WIDTH];

/* Row i of a slope's sensitivity, from that of the point `at`; NULL stands for the identity. */
INLINE void slope_row(const model_work *w, int i, sensitivity *at, vec *row) {
    const vec *J = w->jacobians;
    int rest = jacobian_start[i];
    for (int c = 0; c < CHAIN_WIDTH; c += CHAIN_BLOCK) {
        vec sum[CHAIN_BLOCK] = {0};
        for (rest = jacobian_start[i]; at && rest < jacobian_inputs[i]; ++rest) {
            const vec *from = &at[jacobian_column[rest]][c];
            UNROLL
            for (int j = 0; j < CHAIN_BLOCK; ++j) {
                sum[j] += J[rest] * from[j];
            }
        }
        UNROLL
        for (int j = 0; j < CHAIN_BLOCK; ++j) {
            row[c + j] = sum[j];
        }
    }
    for (; rest < jacobian_start[i + 1]; ++rest) {
        row[jacobian_column[rest]] += J[rest];
    }
}

/* The chain rule as loops: as straight-line code, a large model's would overflow the cache. */
static void chain(model_work *w, int substep, int index, const vec *step) {
    const vec h = NON_UNIFORM ? *step : splat(SAMPLE_STEP);
    sensitivity *start = w->sensitivities[0], *end = w->sensitivities[1];
    sensitivity *at = index ? w->sensitivities[2 + index % 2] : substep ? start : NULL;
    sensitivity *next = w->sensitivities[3 - index % 2];
    if (index == 0 && substep == 0) {
        memset(start, 0, sizeof w->sensitivities[0]);
        for (int i = 0; i < MODEL_STATES; ++i) {
            start[i][i] = splat(1);
        }
    } else if (index == 0) {
        memcpy(start, end, sizeof w->sensitivities[0]);
    }
    sensitivity *so_far = index ? end : start;
    for (int i = 0; i < MODEL_STATES; ++i) {
        sensitivity row;
        slope_row(w, i, at, row);
        UNROLL_SMALL
        for (int j = 0; j < MODEL_STATES + NU; ++j) {
            next[i][j] = start[i][j] + reach[index] * h * row[j];
            end[i][j] = kept(so_far[i][j], h) + share[index] * h * row[j];
        }
    }
}

#define finish_chain(w, step) ((void)0)
#else
#define chain(w, substep, index, step) ((void)0)
#define finish_chain(w, step) ctl_model_chain((w)->jacobians, step, (w)->entries, (w)->scratch)
#endif

INLINE void slope(model_work *w, int first, int index, const vec *x, const vec *u, const vec *p,
                  vec *f, bool derivatives) {
    if (OUTPUTS) {
        ctl_model_keeping_outputs(w, first, x, u, p, f, derivatives);
    } else if (derivatives) {
        vec *jacobian = &w->jacobians[index % STORED_SLOPES * JACOBIAN_ENTRIES];
        ctl_model_jacobian(x, u, p, f, jacobian, w->scratch);
    } else {
        ctl_model_value(x, u, p, f, w->scratch);
    }
}

/* `start` may be `end`. */
INLINE void take_substep(model_work *w, int substep, vec h, const vec *start, const vec *u,
                         const vec *p, vec *end, bool derivatives) {
    (void)substep;
    vec x[MODEL_STATES], f[MODEL_STATES], change[MODEL_STATES] = {0};
    UNROLL
    for (int index = 0; index < SLOPES; ++index) {
        slope(w, ONE_SAMPLE, index, index ? x : start, u, p, f, derivatives);
        if (derivatives) {
            chain(w, substep, index, &h);
        }
        UNROLL_SMALL
        for (int i = 0; i < MODEL_STATES; ++i) {
            x[i] = start[i] + reach[index] * h * f[i];
            change[i] += share[index] * h * f[i];
        }
    }
    UNROLL_SMALL
    for (int i = 0; i < MODEL_STATES; ++i) {
        end[i] = kept(start[i], h) + change[i];
    }
}

void ctl_integrate(model_work *w, int first, bool near_plan, const vec *restrict z,
                   const vec *restrict parameters, vec *restrict next, bool derivatives) {
    (void)near_plan;
    const vec *u = z + NX;
    const span over = span_of(first);
    if (DISCRETE && MOST_SUBSTEPS == 1) {
        slope(w, first, 0, z, u, parameters, next, derivatives);
    } else {
        for (int substep = 0; substep < over.most; ++substep) {
            take_substep(w, substep, step_at(&over, substep), substep ? next : z, u, parameters,
                         next, derivatives);
        }
    }
    remember_input(u, next);
    if (derivatives) {
        finish_chain(w, &over.step);
    }
}

#if MAY_STIFFEN
void ctl_integrate_finely(model_work *w, int first, const vec *z, const vec *parameters,
                          vec *next) {
    const span over = span_of(first);
    for (int half = 0; half < 2 * over.most; ++half) {
        take_substep(w, half, step_at(&over, half / 2) / 2, half ? next : z, z + NX, parameters,
                     next, false);
    }
}
#endif

#if STEP_CURVATURES
void ctl_substep(model_work *w, const span *over, int substep, const vec *start, const vec *u,
                 const vec *p, vec *end) {
    take_substep(w, substep, step_at(over, substep), start, u, p, end, false);
}

/* Move `at` to the next evaluation, and add this one's share to `slopes`. */
static void pass_slope(curvature_work *w, int index, vec h) {
    for (int i = 0; i < MODEL_STATES; ++i) {
        vec row[MODEL_VARIABLES] = {0};
        for (int e = jacobian_start[i]; e < jacobian_start[i + 1]; ++e) {
            add_multiple(row, h * w->jacobians[index][e], w->at[jacobian_column[e]],
                         MODEL_VARIABLES);
        }
        UNROLL_SMALL
        for (int j = 0; j < MODEL_VARIABLES; ++j) {
            w->product[i][j] = reach[index] * row[j];
            w->slopes[i][j] += share[index] * row[j];
        }
        w->product[i][i] += 1;
    }
    memcpy(w->at, w->product, sizeof w->slopes);
}

void ctl_substep_curvature(model_work *model, const span *over, int substep, const vec *start,
                           const vec *u, const vec *p, const vec *costate) {
    curvature_work *w = &model->curvature;
    const vec h = step_at(over, substep);
    vec x[SLOPES][MODEL_STATES], adjoints[SLOPES][MODEL_STATES], f[MODEL_STATES];
    for (int index = 0; index < SLOPES; ++index) {
        for (int i = 0; i < MODEL_STATES; ++i) {
            x[index][i] = index ? start[i] + reach[index - 1] * h * f[i] : start[i];
            adjoints[index][i] = share[index] * h * costate[i];
        }
        ctl_model_jacobian(x[index], u, p, f, w->jacobians[index], model->scratch);
    }
    for (int index = SLOPES - 1; index > 0; --index) {
        for (int i = 0; i < MODEL_STATES; ++i) {
            const vec adjoint = reach[index - 1] * h * adjoints[index][i];
            for (int e = jacobian_start[i]; e < jacobian_inputs[i]; ++e) {
                adjoints[index - 1][jacobian_column[e]] += adjoint * w->jacobians[index][e];
            }
        }
    }
    set_identity(w->at, 0, MODEL_VARIABLES);
    set_identity(w->slopes, 0, MODEL_STATES);
    for (int i = 0; i < MODEL_STATES; ++i) {
        w->slopes[i][i] = kept(splat(1), h);
    }
    for (int index = 0; index < SLOPES; ++index) {
        ctl_add_model_curvature(model, x[index], u, p, adjoints[index]);
        if (MOST_SUBSTEPS > 1 || index + 1 < SLOPES) {
            pass_slope(w, index, h);
        }
    }
}
#endif
#endif
