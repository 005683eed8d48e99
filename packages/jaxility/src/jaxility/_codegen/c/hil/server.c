/* Serves the controller to a host, one frame in answer to each:
 *
 *     0xA5 0x5A | kind u8 | sequence u8 | length u32 | payload | CRC-32 of kind to payload
 *
 * Numbers are little-endian, as on every target.
 */
#include <stdbool.h>
#include <string.h>

#include "../include/controller.h"
#include "port.h"

enum {
    HELLO = 1,
    INIT,
    STATE_REFERENCE,
    INPUT_REFERENCE,
    PARAMETERS,
    STEP,
    MEMORY,
    TUNE,
    ACTION,
    SENSE,
    RECORDING,
    REFUSED = 255
};

#define PROTOCOL_VERSION 1
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#ifdef CTL_ESTIMATOR_ALONE
#define SENSED (CTL_NY + CTL_NU) /* the measurement, and the input that led to it */
#elif defined(CTL_NY)
#define SENSED CTL_NY
#else
#define SENSED 0
#endif
#define MOST_VALUES LARGER(LARGER(CTL_NX, CTL_NU), LARGER(CTL_NP, SENSED))

/* The payload of every request: one number, then as many values as its kind takes. */
typedef struct {
    int64_t stage;
    ctl_real values[MOST_VALUES];
} request_payload;

typedef struct {
    uint8_t kind, sequence;
    uint32_t length;
    request_payload payload;
} request;

static uint32_t crc_update(uint32_t crc, uint8_t byte) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) {
        crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    return crc;
}

static bool take(void *to, size_t count, uint32_t *crc) {
    for (size_t i = 0; i < count; ++i) {
        const int byte = port_read();
        if (byte < 0) {
            return false;
        }
        *crc = crc_update(*crc, ((uint8_t *)to)[i] = (uint8_t)byte);
    }
    return true;
}

static void give(const void *from, size_t count, uint32_t *crc) {
    for (size_t i = 0; i < count; ++i) {
        port_write(((const uint8_t *)from)[i]);
        *crc = crc_update(*crc, ((const uint8_t *)from)[i]);
    }
}

/* Skip to the start of a frame. False if the line closes first. */
static bool find_frame(void) {
    for (int before = 0, byte; (byte = port_read()) >= 0; before = byte) {
        if (before == 0xA5 && byte == 0x5A) {
            return true;
        }
    }
    return false;
}

static bool read_request(request *r) {
    uint32_t crc = UINT32_MAX, claimed, unused = 0;
    return take(&r->kind, 1, &crc) && take(&r->sequence, 1, &crc) && take(&r->length, 4, &crc) &&
           r->length <= sizeof r->payload && take(&r->payload, r->length, &crc) &&
           take(&claimed, 4, &unused) && claimed == ~crc;
}

static bool holds(const request *r, size_t values) {
    return r->length == sizeof r->payload.stage + values * sizeof(ctl_real);
}

/* The payload of every answer: three numbers, then bytes. */
static void answer(const request *r, uint64_t a, uint64_t b, uint64_t c, const void *rest,
                   size_t size) {
    const uint64_t numbers[] = {a, b, c};
    const uint32_t length = (uint32_t)(sizeof numbers + size);
    uint32_t crc = UINT32_MAX;
    port_write(0xA5);
    port_write(0x5A);
    give(&r->kind, 1, &crc);
    give(&r->sequence, 1, &crc);
    give(&length, 4, &crc);
    give(numbers, sizeof numbers, &crc);
    give(rest, size, &crc);
    const uint32_t sum = ~crc;
    give(&sum, 4, &crc);
}

static void answer_status(const request *r, int status) {
    answer(r, (uint64_t)status, 0, 0, NULL, 0);
}

#ifndef CTL_ESTIMATOR_ALONE
static void answer_step(const request *r, ctl_workspace *workspace) {
    struct {
        ctl_real u[CTL_NU];
        uint8_t reason;
    } result = {{0}, 0};
    size_t size = sizeof result.u;
    const uint64_t start = port_nanoseconds();
    ctl_prepare(workspace);
    const uint64_t prepared = port_nanoseconds();
    const int status = ctl_feedback(workspace, r->payload.values, result.u);
    const uint64_t end = port_nanoseconds();
#ifdef CTL_COMPOSED
    int path, reason = CTL_REASON_STALE;
    ctl_get_path(workspace, &path, &reason);
    result.reason = (uint8_t)reason;
    size += sizeof result.reason;
#endif
    answer(r, (uint64_t)status, prepared - start, end - prepared, &result, size);
}

#endif

#ifdef CTL_NY
/* As a step's, but its bytes are the input, the estimate, any reason and the estimate's status. */
static void answer_sensing(const request *r, ctl_workspace *workspace) {
    struct {
        ctl_real u[CTL_NU], z[CTL_NX + CTL_ESTIMATED];
        uint8_t reason, status;
    } result = {{0}, {0}, 0, 0};
    const uint64_t start = port_nanoseconds();
#if !CTL_ESTIMATED && !CTL_ESTIMATOR_ALONE /* new parameters would undo it */
    ctl_prepare(workspace);
#endif
    const uint64_t prepared = port_nanoseconds();
#ifdef CTL_ESTIMATOR_ALONE
    const int status = ctl_set_applied_input(workspace, &r->payload.values[CTL_NY]);
    ctl_observe(workspace, r->payload.values);
#else
    ctl_observe(workspace, r->payload.values);
    const int status = ctl_feedback(workspace, NULL, result.u);
#endif
    const uint64_t end = port_nanoseconds();
    result.status = (uint8_t)ctl_get_estimate(workspace, result.z, result.z + CTL_NX, NULL);
#ifdef CTL_COMPOSED
    int path, reason = CTL_REASON_STALE;
    ctl_get_path(workspace, &path, &reason);
    result.reason = (uint8_t)reason;
#endif
    const size_t size = sizeof result.u + sizeof result.z + 2;
    answer(r, (uint64_t)status, prepared - start, end - prepared, &result, size);
}
#endif

void serve(void) {
    static ctl_workspace workspace;
    static request r;
    while (find_frame()) {
        const uint8_t kind = read_request(&r) ? r.kind : REFUSED;
        const int stage = (int)r.payload.stage;
        const ctl_real *values = r.payload.values;
        if (kind == HELLO) {
            const char *hash = ctl_source_hash();
            answer(&r, PROTOCOL_VERSION, (uint64_t)ctl_abi_version(), 0, hash, strlen(hash));
        } else if (kind == INIT) {
            ctl_destroy(&workspace);
            memset(&workspace, 0, sizeof workspace); /* which forgets any recording */
            answer_status(&r, ctl_init(&workspace));
        } else if (kind == PARAMETERS && holds(&r, CTL_NP)) {
            answer_status(&r, ctl_set_parameters(&workspace, stage, values));
#ifndef CTL_ESTIMATOR_ALONE
        } else if (kind == STATE_REFERENCE && holds(&r, CTL_NX)) {
            answer_status(&r, ctl_set_state_reference(&workspace, stage, values));
        } else if (kind == INPUT_REFERENCE && holds(&r, CTL_NU)) {
            answer_status(&r, ctl_set_input_reference(&workspace, stage, values));
        } else if (kind == STEP && holds(&r, CTL_NX)) {
            answer_step(&r, &workspace);
#endif
#ifdef CTL_NY
        } else if (kind == SENSE && holds(&r, SENSED)) {
            answer_sensing(&r, &workspace);
#endif
        } else if (kind == MEMORY) {
            answer(&r, ctl_workspace_size(), port_stack_used(), 0, NULL, 0);
#ifdef CTL_COMPOSED
        } else if (kind == ACTION && holds(&r, CTL_NU)) {
            answer_status(&r, ctl_set_action(&workspace, values, stage));
#endif
#ifdef CTL_RECORDER
        } else if (kind == RECORDING) {
            static uint8_t part[512];
            size_t size = 0;
            const int status =
                ctl_get_recording(&workspace, (size_t)stage, part, sizeof part, &size);
            answer(&r, (uint64_t)status, 0, 0, part, size);
#endif
#ifdef CTL_TUNE
        } else if (kind == TUNE) {
            answer_status(&r, CTL_TUNE(&workspace, stage));
#endif
        } else {
            r.kind = REFUSED;
            answer_status(&r, CTL_BAD_ARGUMENT);
        }
    }
}
