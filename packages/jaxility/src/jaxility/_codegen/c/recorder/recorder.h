/* The flight recorder. It lies last in the workspace, and is a ring of slots. Each slot starts with
 * a checkpoint, and goes on with an entry for each call. A checkpoint is the next step's number,
 * whether any call before it went unnoted, and a copy of the rest of the workspace. An entry is in
 * 32-bit words:
 *
 *     kind + (status << 16) | length of the arguments | arguments | checksum
 *
 * An argument is a tag, which is its form + (count << 2), and then any content. A recording is a
 * mark, the format's version, an ABOUT entry, and the slots from the oldest on.
 */
#ifndef RECORDER_H
#define RECORDER_H

#include <stdbool.h>
#include <stdint.h>

#include "../include/controller.h"

/* @sizes@ */

enum { ABOUT, CHECKPOINT, TIME, INIT, PREPARE, STEP, OBSERVE };
enum { NOTHING, NUMBER, VALUES_GIVEN, ROOM_GIVEN };

typedef struct {
    uint32_t used, steps;
    uint32_t words[SLOT_WORDS];
} slot;

/* It has a life of its own, so that no fault or recovery of the controller's takes it along. */
typedef struct {
    uint64_t magic, steps;
    uint32_t newest;
    uint32_t full; /* since a call found no room. The next checkpoint has what it did. */
    slot slots[SLOTS];
} recorder;

/* One that is being written. Nothing is, without a recorder. */
typedef struct {
    recorder *recorder;
    uint32_t end;
} entry;

entry ctl_begin_entry(ctl_workspace *workspace);
void ctl_put_number(entry *e, int number);
void ctl_put_values(entry *e, const ctl_real *values, int count);
void ctl_put_room(entry *e, const ctl_real *room, int count);
/* Returns the status. */
int ctl_end_entry(entry *e, int kind, int status);

#endif
