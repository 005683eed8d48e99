/* The gait. Each step is laid out from the state of the last, so that it can be prepared. */
#include "front.h"

/* A generated function's arguments. */
typedef struct {
    ctl_real memory[GAIT_MEMORY], x[CTL_NX], velocity[3], gait;
} observation;

typedef struct {
    ctl_real memory[GAIT_MEMORY], samples, posture[CTL_NX];
} moment;

typedef struct {
    ctl_real x_ref[CTL_NX], contact[CTL_FEET], feet[3 * CTL_FEET];
} targets_of_stage;

static targets_of_stage at_stage(const gait *g, const ctl_real *memory, int k) {
    moment when = {.samples = (ctl_real)stage_samples[k]};
    memcpy(when.memory, memory, sizeof when.memory);
    memcpy(when.posture, g->postures[k], sizeof when.posture);
    targets_of_stage made;
    ctl_model_gait_stage((const ctl_real *)&when, (ctl_real *)&made);
    return made;
}

void ctl_set_posture(gait *g, stages at, const ctl_real *x_ref) {
    for (int k = at.first; k < at.end; ++k) {
        memcpy(g->postures[k], x_ref, sizeof g->postures[k]);
    }
    g->laid_out = false;
}

void ctl_lay_out_gait(ctl_workspace *workspace) {
    gait *g = &front_of(workspace)->gait;
    for (int k = 0; !g->laid_out && k <= CTL_HORIZON; ++k) {
        const targets_of_stage made = at_stage(g, g->memory, k);
        const stages at = {k, k + 1};
        ctl_solver_set_state_reference(workspace, at, made.x_ref);
        ctl_solver_set_parameters(workspace, at, made.contact, GAIT_CONTACT, CTL_FEET);
        ctl_solver_set_parameters(workspace, at, made.feet, GAIT_FEET, 3 * CTL_FEET);
    }
    g->laid_out = true;
}

/* A state so wild that the memory would overflow leaves it as it is. */
static void remember(gait *g, const ctl_real *memory) {
    if (all_finite(memory, GAIT_MEMORY) && memcmp(g->memory, memory, sizeof g->memory) != 0) {
        memcpy(g->memory, memory, sizeof g->memory);
        g->laid_out = false;
    }
}

static observation observe(const ctl_workspace *workspace, const ctl_real *x) {
    observation seen = {.gait = *ctl_solver_shared_parameters(workspace, GAIT_CHOICE)};
    memcpy(seen.memory, front_of(workspace)->gait.memory, sizeof seen.memory);
    memcpy(seen.x, x, sizeof seen.x);
    memcpy(seen.velocity, ctl_solver_shared_parameters(workspace, GAIT_VELOCITY),
           sizeof seen.velocity);
    return seen;
}

void ctl_settle_gait(ctl_workspace *workspace, const ctl_real *x) {
    const observation seen = observe(workspace, x);
    ctl_real memory[GAIT_MEMORY];
    ctl_model_gait_settle((const ctl_real *)&seen, memory);
    remember(&front_of(workspace)->gait, memory);
    ctl_lay_out_gait(workspace);
}

void ctl_advance_gait(ctl_workspace *workspace, const ctl_real *x) {
    gait *g = &front_of(workspace)->gait;
    observation seen = observe(workspace, x);
    if (!all_finite(x, CTL_NX)) {
        ctl_solver_predicted_state(workspace, 0, seen.x);
    }
    ctl_real memory[GAIT_MEMORY];
    ctl_model_gait_advance((const ctl_real *)&seen, memory);
    memcpy(g->last, g->memory, sizeof g->last);
    remember(g, memory);
}

int ctl_get_gait(const ctl_workspace *workspace, int stage, ctl_real *x_ref, ctl_real *contact,
                 ctl_real *feet) {
    const front *f = front_of(workspace);
    if (!f || !f->gait.last[0] || stage < 0 || stage > CTL_HORIZON || !x_ref || !contact || !feet) {
        return refusal(workspace);
    }
    const targets_of_stage made = at_stage(&f->gait, f->gait.last, stage);
    memcpy(x_ref, made.x_ref, sizeof made.x_ref);
    memcpy(contact, made.contact, sizeof made.contact);
    memcpy(feet, made.feet, sizeof made.feet);
    return CTL_OK;
}
