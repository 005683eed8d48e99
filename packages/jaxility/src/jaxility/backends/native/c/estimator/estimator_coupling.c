/* What passes between the estimator and the controller. */
#include "estimator.h"
#include "solver.h"

typedef char the_solver_fits_its_place[sizeof(solver) <= CTL_FILTER_OFFSET ? 1 : -1];

bool ctl_is_initialised(const ctl_workspace *workspace) {
    return front_of(workspace) != NULL;
}

#if CTL_ESTIMATED
#define COUPLING(workspace) (&((solver *)(workspace))->coupling)

void ctl_estimate_has_changed(ctl_workspace *workspace) {
    coupling *c = COUPLING(workspace);
    const real *z = ctl_sound_estimate(workspace);
    if (z) {
        memcpy(c->parameters, &z[CTL_NX], sizeof c->parameters);
    }
    c->current = false;
}

/* The built values, if there is no estimate. */
static void put_estimated(ctl_workspace *workspace, stages at, const real *values) {
    for (int n = 0, done = 0; n < ESTIMATED_PARAMETERS; done += estimated[n++].size) {
        const int offset = estimated[n].offset;
        const real *own = values ? &values[done] : &ctl_default_settings.parameters[offset];
        ctl_solver_set_parameters(workspace, at, own, offset, estimated[n].size);
    }
}

/* The solver gets the parameters, and references that suit them. */
void ctl_hand_over(ctl_workspace *workspace) {
    coupling *c = COUPLING(workspace);
    nlp_solver *nlp = nlp_of(workspace);
    if (c->current) {
        return;
    }
    real of_input[NU] = {0};
#if DISTURBED
    for (int i = 0; i < NU; ++i) {
        of_input[i] = -c->parameters[CTL_ESTIMATED - NU + i];
    }
#endif
#if RETARGETED
    real wanted[CTL_NX], of_state[CTL_NE] = {0};
    ctl_put_reference(nlp, 0, 1, c->x_ref[0], 0, CTL_NX); /* which LQR's model may follow */
    ctl_put_reference(nlp, 0, 1, c->u_ref[0], U0, NU);
    put_estimated(workspace, (stages){0, 1}, NULL);
    ctl_solver_predict(workspace, c->x_ref[0], c->u_ref[0], wanted, NULL, NULL);
#endif
    put_estimated(workspace, (stages){0, HORIZON + 1}, c->parameters);
#if RETARGETED
    const bool moved =
        ctl_find_target(workspace, c->x_ref[0], c->u_ref[0], wanted, of_input, of_state);
    for (int k = 0; (moved || c->moved) && k <= HORIZON; ++k) {
        real shifted[CTL_NX];
        ctl_shift_state(c->x_ref[k], of_state, shifted);
        ctl_put_reference(nlp, k, k + 1,
                          moved && all_finite(shifted, CTL_NX) ? shifted : c->x_ref[k], 0, CTL_NX);
    }
    c->moved = moved;
#endif
    for (int k = 0; k < HORIZON; ++k) {
        real shifted[NU];
        for (int i = 0; i < NU; ++i) {
            shifted[i] = c->u_ref[k][i] + of_input[i];
        }
        ctl_put_reference(nlp, k, k + 1, shifted, U0, NU);
    }
    c->current = true;
}

void ctl_note_state_reference(ctl_workspace *workspace, stages at, const real *x_ref) {
    for (int k = at.first; k < at.end; ++k) {
        memcpy(COUPLING(workspace)->x_ref[k], x_ref, CTL_NX * sizeof(real));
    }
    COUPLING(workspace)->current = false;
}

void ctl_note_input_reference(ctl_workspace *workspace, stages at, const real *u_ref) {
    for (int k = at.first; k < at.end; ++k) {
        memcpy(COUPLING(workspace)->u_ref[k], u_ref, NU * sizeof(real));
    }
    COUPLING(workspace)->current = false;
}
#else
void ctl_estimate_has_changed(ctl_workspace *workspace) {
    (void)workspace;
}
#endif

void ctl_note_parameters(ctl_workspace *workspace, stages at, const real *values, int offset,
                         int count) {
    if (at.first == 0) {
        ctl_tell_parameters(workspace, values, offset, count);
    }
#if CTL_ESTIMATED
    COUPLING(workspace)->current = false;
#endif
}

const real *ctl_state_for_step(ctl_workspace *workspace, const real *x, real *room) {
    const real *z = ctl_take_estimate(workspace, !x);
    for (int i = 0; !x && i < CTL_NX; ++i) {
        room[i] = z ? z[i] : (real)NAN;
    }
    ctl_hand_over(workspace);
    return x ? x : room;
}

void ctl_note_input(ctl_workspace *workspace, const real *u) {
#if CTL_DELAY
    u = front_of(workspace)->sent[0];
#endif
    ctl_tell_input(workspace, u);
}
