/* What lies first in the workspace of an estimator that has no controller. */
#ifndef ESTIMATOR_ALONE_H
#define ESTIMATOR_ALONE_H

#include <stdint.h>

#include "estimator.h"

typedef struct {
    uint32_t magic;
} life;

#endif
