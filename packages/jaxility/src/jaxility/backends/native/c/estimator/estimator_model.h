/* The memory of the estimator's model. To its copy of nlp/, the estimated parameters are the input,
 * so that [A B] has their slopes, and the KNOWN values are the parameters. */
#ifndef ESTIMATOR_MODEL_H
#define ESTIMATOR_MODEL_H

#include "../nlp/integrator.h"
#include "estimator.h"

typedef struct {
    model_work work;
    vec measured[CTL_NY + SENSOR_ENTRIES];
} estimator_model;

/* Generated: the measurement, and then its slopes at `sensor_places`. */
void ctl_model_sensor(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                      vec *restrict out, vec *restrict scratch);

#endif
