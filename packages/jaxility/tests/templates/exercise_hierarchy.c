/* HierarchicalWBC through calm and wild states and every set of contacts, for the sanitisers. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "dog.h"

int main(void) {
    static dog_workspace w;
    const double spreads[] = {0, 0.05, 0.3, 2, 1e3, 1e200, NAN};
    double rest[DOG_NX], x[DOG_NX], u[DOG_NU], h[DOG_NH], violation;
    assert(!dog_init(&w) && !dog_get_predicted_state(&w, 0, rest));
    assert(dog_predict(&w, rest, rest, x, NULL, NULL) == DOG_BAD_ARGUMENT);
    assert(dog_set_plan(&w, NULL, rest) == DOG_BAD_ARGUMENT);

    for (int k = 0; k < 16 * 7 * 4; ++k) {
        const double contact[] = {k & 1, k >> 1 & 1, k >> 2 & 1, k >> 3 & 1};
        for (int i = 0; i < DOG_NX; ++i) {
            x[i] = rest[i] + spreads[k % 7] * (2.0 * rand() / RAND_MAX - 1);
        }
        assert(!dog_set_parameter(&w, DOG_ALL_STAGES, DOG_PARAMETER_CONTACT, contact));
        puts(dog_status_name(dog_step(&w, x, u)));
        for (int i = 0; i < DOG_NU; ++i) {
            assert(fabs(u[i]) <= 22);
        }
        assert(k < 16 * 7 * 2 || !dog_set_input_reference(&w, DOG_ALL_STAGES, u));
        assert(!dog_get_predicted_constraints(&w, 1, h) && !dog_get_violation(&w, &violation));
    }
    return dog_destroy(&w);
}
