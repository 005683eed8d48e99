/* What the runner needs from the machine. Write your own, and `make HOOKS=/path/to/hooks.c`.
 * A hook that returns an int ends the run by returning anything but zero. */
#ifndef HOOKS_H
#define HOOKS_H

#include "../include/controller.h"

/* Once, before the first cycle. */
int hook_start(ctl_workspace *controller);

#ifdef CTL_NY
/* At the start of each cycle: read the sensors into the CTL_NY entries, which are NaN until you do.
 * References may be set here too. */
int hook_sense(ctl_workspace *controller, ctl_real *y);
#else
/* At the start of each cycle: measure the state. References may be set here too. */
int hook_sense(ctl_workspace *controller, ctl_real *x);
#endif

#ifdef CTL_ESTIMATOR_ALONE
/* Then use the estimate, which has this status, and tell ctl_set_applied_input of any new input. */
int hook_act(ctl_workspace *controller, const ctl_real *x, int status);
#else
/* Then apply the input, which is finite and within its bounds whatever the status. */
int hook_act(ctl_workspace *controller, const ctl_real *u, int status);
#endif

/* Once, however the run ends, if it started: make the machine safe. After a crash this runs in a
 * signal handler, so do that first, and take no lock. Only SIGKILL, SIGSTOP and _exit get past. */
void hook_stop(void);

#endif
