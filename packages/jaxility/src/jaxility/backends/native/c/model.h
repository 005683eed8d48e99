/* What is generated from the robot. Each lane is another stage of the horizon. */
#ifndef MODEL_H
#define MODEL_H

#include "vector.h"

/* f(x, u, p): the rate of change of the state or, if DISCRETE, the next state. */
void ctl_model_value(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                     vec *restrict f, vec *restrict scratch);

/* f, and the JACOBIAN_ENTRIES entries of df/d(x, u) that are not constant. */
void ctl_model_jacobian(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                        vec *restrict f, vec *restrict jacobian, vec *restrict scratch);

/* The chain rule through one sample: from the Jacobian at each of its SLOPES evaluations to the
 * entries of [A B] that `structure` marks, row by row. */
void ctl_model_chain(const vec *restrict jacobians, vec *restrict entries, vec *restrict scratch);

/* The settings that the controller starts with. */
typedef struct {
    real Q[NX * NX], R[NU * NU], Q_terminal[NX * NX];
    real x_min[NX], x_max[NX], u_min[NU], u_max[NU];
    real x_ref[NX], u_ref[NU];
    real parameters[NP + 1];
} settings;

extern const settings ctl_default_settings;

#endif
