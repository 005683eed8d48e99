/* What the model works out on the way and the terms read too, such as contact forces. Most often
 * the terms are wanted where the model has just been, so its last outputs are kept. */
#include "integrator.h"

#if OUTPUTS
enum { VALUES = NX + NU, SLOPES_OF_VALUES = VALUES + OUTPUTS };

void ctl_model_keeping_outputs(model_work *w, int first, const vec *x, const vec *u, const vec *p,
                               vec *f, bool derivatives) {
    vec results[MODEL_STATES + OUTPUTS];
    if (derivatives) {
        ctl_model_jacobian(x, u, p, results, w->jacobians, w->scratch);
    } else {
        ctl_model_value(x, u, p, results, w->scratch);
    }
    memcpy(f, results, MODEL_STATES * sizeof(vec));
    if (first == ONE_SAMPLE) {
        return;
    }
    kept_outputs *kept = &w->kept[first / LANES];
    memcpy(kept->z, x, MODEL_STATES * sizeof(vec));
    memcpy(&kept->z[NX], u, NU * sizeof(vec));
    memcpy(&kept->z[VALUES], &results[MODEL_STATES], OUTPUTS * sizeof(vec));
    if (derivatives) {
        memcpy(&kept->z[SLOPES_OF_VALUES], &w->jacobians[JACOBIAN_ENTRIES],
               OUTPUT_ENTRIES * sizeof(vec));
    }
    memcpy(kept->parameters, p, MODEL_PARAMETERS * sizeof(vec));
    kept->known = derivatives ? WITH_SLOPES : VALUES_ALONE;
}

static bool agree(const vec *a, const vec *b, int count, int lanes) {
    bool same = true;
    for (int i = 0; i < count; ++i) {
        same &= memcmp(&a[i], &b[i], (size_t)lanes * sizeof(real)) == 0;
    }
    return same;
}

/* The last stage has no input, and so no outputs. Its terms make no use of what they are given. */
const vec *ctl_with_outputs(model_work *w, int k, const vec *z, const vec *p, bool derivatives) {
    const int first = k - k % LANES, lanes = first < HORIZON ? intervals_from(first) : 0;
    kept_outputs *kept = &w->kept[first / LANES];
    const bool known = kept->known >= (derivatives ? WITH_SLOPES : VALUES_ALONE) &&
                       agree(kept->z, z, MODEL_STATES, lanes) &&
                       agree(&kept->z[NX], &z[NX], NU, lanes) &&
                       agree(kept->parameters, p, MODEL_PARAMETERS, lanes);
    if (lanes > 0 && !known) {
        vec unwanted[MODEL_STATES];
        ctl_model_keeping_outputs(w, first, z, &z[NX], p, unwanted, derivatives);
    }
    memcpy(kept->z, z, (NX + NU) * sizeof(vec));
    return kept->z;
}
#endif
