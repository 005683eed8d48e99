/* From sensors to inputs, with the estimator's own model in the place of the machine. */
#include <stdio.h>

#include "../include/controller.h"

static ctl_workspace controller;

int main(void) {
    ctl_real machine[CTL_NX + CTL_ESTIMATED] = {/* @machine@ */};
    ctl_real u[CTL_NU] = {/* @input@ */};
    ctl_real y[CTL_NY], x[CTL_NX];
    int failures = 0;

    if (ctl_init(&controller) != CTL_OK) {
        return 1;
    }
    for (int sample = 0; sample < 100; ++sample) {
        ctl_measure(&controller, machine, y, NULL);
        const int seen = ctl_observe(&controller, y);
        failures += seen >= CTL_ESTIMATE_DIVERGED;
#ifdef CTL_ESTIMATOR_ALONE
        ctl_set_applied_input(&controller, u);
#else
        failures += ctl_step(&controller, NULL, u) > CTL_MAX_ITERATIONS;
#endif
        if (sample % 10 == 0 || seen != CTL_ESTIMATE_OK) {
            ctl_get_estimate(&controller, x, NULL, NULL);
            printf("t = %6.3f  x[0] = %9.4f, estimated as %9.4f  %s\n", sample * CTL_DT,
                   (double)machine[0], (double)x[0], ctl_estimate_status_name(seen));
        }
        ctl_propagate(&controller, machine, u, machine, NULL);
    }
    ctl_destroy(&controller);
    return failures != 0;
}
