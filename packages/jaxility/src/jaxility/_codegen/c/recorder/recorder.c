/* Writing the ring, and reading it out. */
#include "recorder.h"

#include <string.h>

/* @parts@ */

#define FORMAT_VERSION 1
#define HEAD 2 /* words of an entry before its arguments */

typedef char
    the_recorder_fits[CTL_RECORDER_OFFSET + sizeof(recorder) <= CTL_WORKSPACE_SIZE ? 1 : -1];

static recorder *place_in(const ctl_workspace *workspace) {
    const bool aligned = workspace && (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT == 0;
    return aligned ? (recorder *)((char *)workspace + CTL_RECORDER_OFFSET) : NULL;
}

/* NULL unless this build has started one there, whose counts are still within bounds. */
static recorder *recorder_of(const ctl_workspace *workspace) {
    recorder *r = place_in(workspace);
    const bool sound = r && r->magic == RECORDER_MAGIC && r->newest < SLOTS;
    return sound && r->slots[r->newest].used <= SLOT_WORDS ? r : NULL;
}

/* Fletcher's two sums. Each word gets an odd weight, so that a change to any one always shows. */
static uint32_t checksum(const uint32_t *words, uint32_t count) {
    uint32_t sum = 1, sum_of_sums = 0;
    for (uint32_t i = 0; i < count; ++i) {
        sum_of_sums += sum += words[i];
    }
    return sum + 2 * sum_of_sums;
}

static void seal(uint32_t *words, uint32_t count, int kind, int status) {
    words[0] = (uint32_t)kind + ((uint32_t)status << 16);
    words[1] = count - HEAD;
    words[count] = checksum(words, count);
}

static void put(entry *e, const void *content, size_t size) {
    const uint32_t count = (uint32_t)(size / sizeof(uint32_t));
    if (e->recorder && e->end + count >= SLOT_WORDS) {
        e->recorder->full = true;
        e->recorder = NULL;
    }
    if (e->recorder) {
        memcpy(&e->recorder->slots[e->recorder->newest].words[e->end], content, size);
        e->end += count;
    }
}

static void put_tag(entry *e, int form, int count) {
    const uint32_t tag = (uint32_t)form + ((uint32_t)count << 2);
    put(e, &tag, sizeof tag);
}

void ctl_put_number(entry *e, int number) {
    const int32_t word = number;
    put_tag(e, NUMBER, 1);
    put(e, &word, sizeof word);
}

void ctl_put_values(entry *e, const ctl_real *values, int count) {
    put_tag(e, values ? VALUES_GIVEN : NOTHING, count);
    if (values) {
        put(e, values, (size_t)count * sizeof *values);
    }
}

void ctl_put_room(entry *e, const ctl_real *room, int count) {
    put_tag(e, room ? ROOM_GIVEN : NOTHING, count);
}

int ctl_end_entry(entry *e, int kind, int status) {
    if (e->recorder) {
        slot *s = &e->recorder->slots[e->recorder->newest];
        seal(&s->words[s->used], e->end - s->used, kind, status);
        s->used = e->end + 1;
    }
    return status;
}

static entry next_entry(recorder *r) {
    const uint32_t head[HEAD] = {0};
    entry e = {r && !r->full ? r : NULL, r ? r->slots[r->newest].used : 0};
    put(&e, head, sizeof head);
    return e;
}

/* A slot that has no step is used again, so that no number of other calls pushes the steps out. */
static void open_slot(ctl_workspace *workspace, recorder *r) {
    const uint32_t moves = r->slots[r->newest].steps > 0, unnoted = r->full || !moves;
    r->newest = (r->newest + moves) % SLOTS;
    r->slots[r->newest].used = r->slots[r->newest].steps = 0;
    r->full = false;
    entry e = next_entry(r);
    put(&e, &r->steps, sizeof r->steps);
    put(&e, &unnoted, sizeof unnoted);
    put(&e, workspace, CTL_RECORDER_OFFSET);
    ctl_end_entry(&e, CHECKPOINT, CTL_OK);
}

entry ctl_begin_entry(ctl_workspace *workspace) {
    recorder *r = recorder_of(workspace);
    if (r && !r->slots[r->newest].used) {
        open_slot(workspace, r);
    }
    return next_entry(r);
}

/* At the end of ctl_init. */
void ctl_start_recorder(ctl_workspace *workspace) {
    if (recorder_of(workspace)) {
        entry e = ctl_begin_entry(workspace);
        ctl_end_entry(&e, INIT, CTL_OK);
    } else {
        memset(place_in(workspace), 0, sizeof(recorder));
        place_in(workspace)->magic = RECORDER_MAGIC;
    }
}

/* For the calls that make a sample, which must all be kept. */
static entry begin_sample(ctl_workspace *workspace) {
    recorder *r = recorder_of(workspace);
    const slot *s = r ? &r->slots[r->newest] : NULL;
    if (s && (r->full || s->steps >= STEPS_IN_A_SLOT || s->used + SAMPLE_WORDS > SLOT_WORDS)) {
        open_slot(workspace, r);
    }
    return ctl_begin_entry(workspace);
}

static int end_step(entry *e, int kind, int status) {
    ctl_end_entry(e, kind, status);
    if (e->recorder && status < CTL_BAD_ARGUMENT) {
        ++e->recorder->steps, ++e->recorder->slots[e->recorder->newest].steps;
    }
    return status;
}

int ctl_set_time(ctl_workspace *workspace, long long nanoseconds) {
    const int64_t time = nanoseconds;
    entry e = begin_sample(workspace);
    put(&e, &time, sizeof time);
    return ctl_end_entry(&e, TIME, e.recorder ? CTL_OK : CTL_NOT_INITIALISED);
}

#ifndef CTL_ESTIMATOR_ALONE
int ctl_unrecorded_prepare(ctl_workspace *workspace);
int ctl_unrecorded_feedback(ctl_workspace *workspace, const ctl_real *x, ctl_real *u);

int ctl_prepare(ctl_workspace *workspace) {
    entry e = begin_sample(workspace);
    return ctl_end_entry(&e, PREPARE, ctl_unrecorded_prepare(workspace));
}

int ctl_feedback(ctl_workspace *workspace, const ctl_real *x, ctl_real *u) {
    entry e = begin_sample(workspace);
    ctl_put_values(&e, x, CTL_NX);
    const int status = ctl_unrecorded_feedback(workspace, x, u);
    ctl_put_values(&e, status < CTL_BAD_ARGUMENT ? u : NULL, CTL_NU);
#ifdef CTL_COMPOSED
    int path, reason = CTL_REASON_STALE;
    ctl_get_path(workspace, &path, &reason);
    ctl_put_number(&e, reason);
#endif
    return end_step(&e, STEP, status);
}

int ctl_step(ctl_workspace *workspace, const ctl_real *x, ctl_real *u) {
    return ctl_feedback(workspace, x, u);
}
#endif

#ifdef CTL_NY
int ctl_unrecorded_observe(ctl_workspace *workspace, const ctl_real *y);

int ctl_observe(ctl_workspace *workspace, const ctl_real *y) {
    ctl_real z[CTL_NX + CTL_ESTIMATED] = {0};
    entry e = begin_sample(workspace);
    ctl_put_values(&e, y, CTL_NY);
    const int status = ctl_unrecorded_observe(workspace, y);
    ctl_get_estimate(workspace, z, z + CTL_NX, NULL);
    ctl_put_values(&e, z, CTL_NX + CTL_ESTIMATED);
#ifdef CTL_ESTIMATOR_ALONE
    return end_step(&e, OBSERVE, status);
#else
    return ctl_end_entry(&e, OBSERVE, status);
#endif
}
#endif

/* Reading ------------------------------------------------------------------------------------- */

typedef struct {
    size_t skipped, room, copied;
    unsigned char *bytes;
} window;

/* The part of these bytes that the window shows. */
static void pass(window *w, const void *bytes, size_t size) {
    const size_t skipped = size < w->skipped ? size : w->skipped, room = w->room - w->copied;
    const size_t copied = size - skipped < room ? size - skipped : room;
    memcpy(w->bytes + w->copied, (const unsigned char *)bytes + skipped, copied);
    w->skipped -= skipped, w->copied += copied;
}

static uint32_t words_in(const slot *s) {
    return s->used <= SLOT_WORDS ? s->used : 0;
}

int ctl_get_recording(const ctl_workspace *workspace, size_t offset, void *bytes, size_t room,
                      size_t *size) {
    const recorder *r = recorder_of(workspace);
    if (!r || !bytes || !size) {
        return r ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
    }
    /* A checkpoint is memory, so a replay must lay it out as this compiler does. */
    enum small { SMALL };
    struct {
        uint32_t words_that_follow, enum_size, layout;
        char name[64], code[64], sources[64];
    } about = {0, sizeof(enum small), LAYOUT, "@name@", {0}, {0}};
    memcpy(about.code, "@code@", sizeof about.code);
    memcpy(about.sources, ctl_source_hash(), *ctl_source_hash() ? sizeof about.sources : 0);
    for (uint32_t n = 0; n < SLOTS; ++n) {
        about.words_that_follow += words_in(&r->slots[n]);
    }
    uint32_t first[1 + HEAD + sizeof about / sizeof(uint32_t) + 1] = {FORMAT_VERSION};
    memcpy(&first[1 + HEAD], &about, sizeof about);
    seal(&first[1], HEAD + sizeof about / sizeof(uint32_t), ABOUT, CTL_OK);

    window w = {offset, room, 0, bytes};
    pass(&w, "\x89JXR\r\n\x1a\n", 8);
    pass(&w, first, sizeof first);
    for (uint32_t n = 1; n <= SLOTS; ++n) {
        const slot *s = &r->slots[(r->newest + n) % SLOTS];
        pass(&w, s->words, words_in(s) * sizeof(uint32_t));
    }
    *size = w.copied;
    return CTL_OK;
}
