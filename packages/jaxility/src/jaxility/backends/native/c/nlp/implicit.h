/* What implicit.c and newton.c share. */
#ifndef NLP_IMPLICIT_H
#define NLP_IMPLICIT_H

#include "integrator.h"

#if IMPLICIT
#define MAX_NEWTON 60

#if JACOBIAN_ENTRIES <= 48
#define UNROLL_TINY UNROLL
#else
#define UNROLL_TINY
#endif

typedef struct {
    const vec *start, *u, *p;
    vec rate;   /* one over the step */
    vec active; /* one, or zero in a lane whose interval has ended or failed */
} substep;

/* The model's variables are x, its rate, z, and then u. The first three go with unknowns. */
INLINE bool is_rate(int column) {
    return column >= MODEL_STATES && column < 2 * MODEL_STATES;
}

INLINE int unknown_of(int column) {
    return column < MODEL_STATES ? column : column - MODEL_STATES;
}

/* The weighted sum of one value at each node, `stride` apart. */
INLINE vec combined(const real *weights, const vec *values, int stride) {
    vec sum = weights[0] * values[0];
    for (int node = 1; node < NODES; ++node) {
        sum += weights[node] * values[node * stride];
    }
    return sum;
}

INLINE lanes_lu factors(newton_work *w) {
    return (lanes_lu){(vec *)w->matrix, w->exchanges, UNKNOWNS, w->filled, w->columns};
}

/* Solve for the unknowns, from the guess that they hold, in at `most` factorisations. Returns one
 * in each lane that fails. With `derivatives`, the Jacobians and factors are the solution's. */
vec ctl_newton(model_work *model, const substep *s, int most, bool derivatives);
#endif

#endif
