/* The guard as firmware calls it. Prints the reasons' names. */
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "cartpole.h"

static cartpole_workspace first, second;

static int reason_of(const cartpole_workspace *workspace) {
    int path, reason;
    assert(cartpole_get_path(workspace, &path, &reason) == CARTPOLE_OK);
    assert((path == CARTPOLE_PATH_POLICY) == (reason == CARTPOLE_REASON_ACCEPTED));
    return reason;
}

int main(void) {
    double x[4] = {0, 0.02, 0, 0}, u, again, action = 1;
    float observation[CARTPOLE_OBSERVATIONS] = {0, 0.02f};
    assert(cartpole_step(&first, x, &u) == CARTPOLE_NOT_INITIALISED);
    assert(cartpole_set_action(&first, &action, 0) == CARTPOLE_NOT_INITIALISED);
    assert(cartpole_reset(NULL) == CARTPOLE_NOT_INITIALISED);

    assert(cartpole_init(&first) == CARTPOLE_OK);
    assert(cartpole_set_action(&first, NULL, 0) == CARTPOLE_BAD_ARGUMENT);
    assert(cartpole_set_action(&first, &action, -1) == CARTPOLE_BAD_ARGUMENT);
    assert(cartpole_set_input_bounds(&first, &action, NULL) == CARTPOLE_BAD_ARGUMENT);
    assert(cartpole_feedback(&first, NULL, &u) == CARTPOLE_BAD_ARGUMENT);
    assert(cartpole_step(&first, x, &u) == CARTPOLE_OK);
    assert(reason_of(&first) == CARTPOLE_REASON_ACCEPTED);
    assert(cartpole_evaluate_policy(&first, observation, observation) == CARTPOLE_OK);
    assert(observation[0] == u);

    /* A copy of the workspace is a clone, with its fallback. */
    assert(cartpole_set_action(&first, &action, INT_MAX) == CARTPOLE_OK);
    assert(cartpole_step(&first, x, &u) == CARTPOLE_OK);
    assert(reason_of(&first) == CARTPOLE_REASON_STALE);
    second = first;
    assert(!cartpole_set_action(&first, &action, 0) && !cartpole_step(&first, x, &u));
    assert(!cartpole_prepare(&second) && !cartpole_set_action(&second, &action, 0));
    assert(cartpole_feedback(&second, x, &again) == CARTPOLE_OK);
    assert(reason_of(&second) == CARTPOLE_REASON_RECOVERING && again == u);

    assert(cartpole_destroy(&first) == CARTPOLE_OK);
    assert(cartpole_step(&first, x, &u) == CARTPOLE_NOT_INITIALISED);
    for (int reason = 0; reason <= CARTPOLE_REASON_RECOVERING + 1; ++reason) {
        puts(cartpole_reason_name(reason));
    }
    return 0;
}
