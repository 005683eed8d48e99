/* The native back end. Its solver has three floors: kernels/, qp/ and nlp/. */
#ifndef SOLVER_H
#define SOLVER_H

#include "front.h"
#include "nlp/nlp.h"

#if CTL_ESTIMATED
/* See estimator_coupling.c. */
typedef struct {
    real parameters[CTL_ESTIMATED];                      /* the last that were sound */
    real x_ref[HORIZON + 1][CTL_NX], u_ref[HORIZON][NU]; /* as they were set */
    bool current; /* whether the solver has what comes of these */
    bool moved;   /* whether that has another x_ref */
} coupling;
void ctl_note_state_reference(ctl_workspace *workspace, stages at, const real *x_ref);
void ctl_note_input_reference(ctl_workspace *workspace, stages at, const real *u_ref);
#else
#define ctl_note_state_reference(...) ((void)0)
#define ctl_note_input_reference(...) ((void)0)
#endif

typedef struct {
    front front;
    nlp_solver nlp;
#if STAGE_HESSIANS
    real floors[BLOCKS][2]; /* each weight's part of the cost's floor, running and terminal */
#endif
#if CTL_ESTIMATED
    coupling coupling;
#endif
} solver;

INLINE nlp_solver *nlp_of(const ctl_workspace *workspace) {
    return &((solver *)workspace)->nlp;
}

/* The solver's slot for one of the LIMITS. */
INLINE int slot_of(int at) {
    return at < ON_INPUTS ? at : at < ON_ROWS ? at - ON_INPUTS + U0 : at - ON_ROWS + NZ;
}

/* The solver's state, from the machine's. */
INLINE void whole_state(const ctl_workspace *workspace, const real *x, real *whole) {
    memcpy(whole, x, CTL_NX * sizeof(real));
    if (NX > CTL_NX) {
        last_input(workspace, &whole[CTL_NX]);
    }
}

#endif
