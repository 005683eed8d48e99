/* One sample of the dynamics and its derivatives, for LANES intervals at once. */
#include "solver.h"

#define STEP (CTL_DT / SUBSTEPS)

#if !DISCRETE
/* Classical Runge-Kutta: how far each slope moves the next evaluation, and the result. */
static const real reach[] = {(real)(STEP / 2), (real)(STEP / 2), (real)STEP, 0};
static const real share[] = {(real)(STEP / 6), (real)(STEP / 3), (real)(STEP / 3),
                             (real)(STEP / 6)};
#endif

#if LOOPED_CHAIN
typedef vec sensitivity[CHAIN_WIDTH];

/* Row i of a slope's sensitivity, from that of the point `at`; NULL stands for the identity. */
INLINE void slope_row(const solver *s, int i, sensitivity *at, vec *row) {
    const vec *J = s->jacobians;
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
static void chain(solver *s, int substep, int index) {
    sensitivity *start = s->sensitivities[0], *end = s->sensitivities[1];
    sensitivity *at = index ? s->sensitivities[2 + index % 2] : substep ? start : NULL;
    sensitivity *next = s->sensitivities[3 - index % 2];
    if (index == 0 && substep == 0) {
        memset(start, 0, sizeof s->sensitivities[0]);
        for (int i = 0; i < CTL_NX; ++i) {
            start[i][i] = splat(1);
        }
    } else if (index == 0) {
        memcpy(start, end, sizeof s->sensitivities[0]);
    }
    sensitivity *so_far = index ? end : start;
    for (int i = 0; i < CTL_NX; ++i) {
        sensitivity row;
        slope_row(s, i, at, row);
        UNROLL_SMALL
        for (int j = 0; j < CTL_NX + NU; ++j) {
            next[i][j] = start[i][j] + reach[index] * row[j];
            end[i][j] = so_far[i][j] + share[index] * row[j];
        }
    }
}

static void finish_chain(solver *s) {
    vec *entry = s->entries;
    for (int i = 0; i < CTL_NX; ++i) {
        for (int j = 0; j < CTL_NX + NU; ++j) {
            if (structure[i][j < CTL_NX ? j : j - CTL_NX + NX]) {
                *entry++ = s->sensitivities[1][i][j];
            }
        }
    }
}
#else
#define chain(s, substep, index) ((void)0)
#define finish_chain(s) ctl_model_chain((s)->jacobians, (s)->entries, (s)->scratch)
#endif

INLINE void slope(solver *s, int index, const vec *x, const vec *u, const vec *p, vec *f,
                  bool derivatives) {
    if (derivatives) {
        vec *jacobian = &s->jacobians[index % SLOPES * JACOBIAN_ENTRIES];
        ctl_model_jacobian(x, u, p, f, jacobian, s->scratch);
    } else {
        ctl_model_value(x, u, p, f, s->scratch);
    }
}

/* From z = (x, u). With `derivatives`, [A B] is left in s->entries. */
void ctl_integrate(solver *s, const vec *restrict z, const vec *restrict parameters,
                   vec *restrict next, bool derivatives) {
    const vec *u = z + NX;
#if DISCRETE
    slope(s, 0, z, u, parameters, next, derivatives);
#else
    for (int substep = 0; substep < SUBSTEPS; ++substep) {
        const vec *start = substep ? next : z;
        vec x[CTL_NX], f[CTL_NX], change[CTL_NX] = {0};
        UNROLL
        for (int index = 0; index < 4; ++index) {
            slope(s, index, index ? x : start, u, parameters, f, derivatives);
            if (derivatives) {
                chain(s, substep, index);
            }
            UNROLL_SMALL
            for (int i = 0; i < CTL_NX; ++i) {
                x[i] = start[i] + reach[index] * f[i];
                change[i] += share[index] * f[i];
            }
        }
        UNROLL_SMALL
        for (int i = 0; i < CTL_NX; ++i) {
            next[i] = start[i] + change[i];
        }
    }
#endif
    for (int i = CTL_NX; i < NX; ++i) {
        next[i] = u[i - CTL_NX];
    }
    if (derivatives) {
        finish_chain(s);
    }
}
