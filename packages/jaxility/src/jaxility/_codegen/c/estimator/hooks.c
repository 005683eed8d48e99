/* Hooks with the estimator's own model in the place of the machine. */
#include "hooks.h"

static ctl_real machine[CTL_NX + CTL_ESTIMATED] = {/* @machine@ */};

int hook_start(ctl_workspace *controller) {
    (void)controller;
    return 0;
}

int hook_sense(ctl_workspace *controller, ctl_real *y) {
    return ctl_measure(controller, machine, y, NULL);
}

#ifdef CTL_ESTIMATOR_ALONE
int hook_act(ctl_workspace *controller, const ctl_real *x, int status) {
    static const ctl_real u[CTL_NU] = {/* @input@ */};
    (void)x, (void)status;
    return ctl_set_applied_input(controller, u) ||
           ctl_propagate(controller, machine, u, machine, NULL);
}
#else
int hook_act(ctl_workspace *controller, const ctl_real *u, int status) {
    (void)status;
    return ctl_propagate(controller, machine, u, machine, NULL);
}
#endif

void hook_stop(void) {
}
