/* The explicit methods, with their forward sensitivities, for LANES intervals at once. */
#include "integrator.h"

#if !IMPLICIT
/* What a substep keeps of its start. A DISCRETE model's result takes its place. */
INLINE vec kept(vec start, vec h) {
    return DISCRETE ? (1 - h) * start : start;
}

INLINE void slope(model_work *w, int index, const vec *x, const vec *u, const vec *p, vec *f,
                  bool derivatives) {
    if (derivatives) {
        vec *jacobian = &w->jacobians[index * JACOBIAN_ENTRIES];
        ctl_model_jacobian(x, u, p, f, jacobian, w->scratch);
    } else {
        ctl_model_value(x, u, p, f, w->scratch);
    }
}

/* `start` may be `end`. */
INLINE void take_substep(model_work *w, int substep, vec h, const vec *start, const vec *u,
                         const vec *p, vec *end, bool derivatives) {
    vec x[MODEL_STATES], f[MODEL_STATES], change[MODEL_STATES] = {0};
    UNROLL
    for (int index = 0; index < SLOPES; ++index) {
        slope(w, index, index ? x : start, u, p, f, derivatives);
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
    if (LOOPED_CHAIN && derivatives) {
        ctl_chain(w, substep, &h);
    }
}

void ctl_integrate(model_work *w, int first, bool near_plan, const vec *restrict z,
                   const vec *restrict parameters, vec *restrict next, bool derivatives) {
    (void)near_plan;
    const vec *u = z + NX;
    const span over = span_of(first);
    if (DISCRETE && !LOOPED_CHAIN) {
        slope(w, 0, z, u, parameters, next, derivatives);
    } else {
        for (int substep = 0; substep < over.most; ++substep) {
            take_substep(w, substep, step_at(&over, substep), substep ? next : z, u, parameters,
                         next, derivatives);
        }
    }
    remember_input(u, next);
#if !LOOPED_CHAIN
    if (derivatives) {
        ctl_model_chain(w->jacobians, &over.step, w->entries, w->scratch);
    }
#endif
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
