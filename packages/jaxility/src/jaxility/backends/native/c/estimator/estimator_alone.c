/* What the controller's front would otherwise give: the life cycle, the input, the parameters. */
#include "estimator_alone.h"

#include <math.h>
#include <string.h>

#define MAGIC 0x4a617845u

#ifdef CTL_RECORDER
#define OWN_SIZE CTL_RECORDER_OFFSET
void ctl_start_recorder(ctl_workspace *workspace);
#else
#define OWN_SIZE sizeof(ctl_workspace)
#define ctl_start_recorder(workspace) ((void)0)
#endif

static bool is_aligned(const ctl_workspace *workspace) {
    return workspace && (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT == 0;
}

bool ctl_is_initialised(const ctl_workspace *workspace) {
    return is_aligned(workspace) && ((const life *)workspace)->magic == MAGIC;
}

void ctl_estimate_has_changed(ctl_workspace *workspace) {
    (void)workspace;
}

int ctl_init(ctl_workspace *workspace) {
    if (!is_aligned(workspace)) {
        return CTL_BAD_ARGUMENT;
    }
    life *own = memset(workspace, 0, OWN_SIZE);
    own->magic = MAGIC;
    ctl_start_estimator(workspace);
    ctl_reset(workspace);
    ctl_start_recorder(workspace);
    return CTL_OK;
}

int ctl_reset(ctl_workspace *workspace) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    ctl_reset_estimator(workspace);
    return CTL_OK;
}

int ctl_destroy(ctl_workspace *workspace) {
    if (!ctl_is_initialised(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    ((life *)workspace)->magic = 0;
    return CTL_OK;
}

static int check(const ctl_workspace *workspace, const ctl_real *values, int count) {
    bool usable = values || count == 0;
    for (int i = 0; usable && i < count; ++i) {
        usable = isfinite(values[i]);
    }
    return !ctl_is_initialised(workspace) ? CTL_NOT_INITIALISED
           : usable                       ? CTL_OK
                                          : CTL_BAD_ARGUMENT;
}

int ctl_set_applied_input(ctl_workspace *workspace, const ctl_real *u) {
    const int status = check(workspace, u, CTL_NU);
    if (status == CTL_OK) {
        ctl_tell_input(workspace, u);
    }
    return status;
}

static int set_parameters(ctl_workspace *workspace, int stage, int offset, int count,
                          const ctl_real *values) {
    const int status = check(workspace, values, count);
    if (status != CTL_OK || (stage != CTL_ALL_STAGES && stage != 0)) {
        return status != CTL_OK ? status : CTL_BAD_ARGUMENT;
    }
    ctl_tell_parameters(workspace, values, offset, count);
    return CTL_OK;
}

int ctl_set_parameters(ctl_workspace *workspace, int stage, const ctl_real *parameters) {
    return set_parameters(workspace, stage, 0, CTL_NP, parameters);
}

int ctl_set_parameter(ctl_workspace *workspace, int stage, int offset, const ctl_real *values) {
    for (const int *start = parameter_starts; *start < CTL_NP; ++start) {
        if (start[0] == offset && start[1] > offset) {
            return set_parameters(workspace, stage, offset, start[1] - offset, values);
        }
    }
    return ctl_is_initialised(workspace) ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
}
