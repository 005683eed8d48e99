/* XLA's way into a controller. A script is a list of calls on one workspace, and the handler makes
 * them for each member of a batch, on as many threads as XLA has. It knows no build: _script.py
 * gives it the functions' addresses.
 *
 * A buffer's last axis is one member's, and each axis before that is the batch's or of length 1.
 */
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "c_api.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIGNMENT 64
#define ARGUMENTS 5
#define BAD_ARGUMENT 8
/* Of the workspaces together, which stand for the work. Less is done before a thread has woken. */
#define WORTH_A_THREAD (1 << 19)

/* An argument is an offset from one of these: nothing, the workspace, the operands, the results. */
enum { FROM_ZERO, FROM_WORKSPACE, FROM_BUFFERS };
/* While a setting stands refused, only setters are called. */
enum { SETTER, STEP, GETTER };

/* Numbers and pointers travel in the same registers, on every machine that we run on. */
typedef int function(void *workspace, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);

typedef struct {
    function *function;
    int64_t role, setting;
    struct {
        int64_t base, offset;
    } arguments[ARGUMENTS];
} call;

typedef struct {
    int64_t key, real_size, workspace_size, settings;
    /* With one, the workspace is the handler's own, and this prepares it. With none it is the first
     * operand and the first result, and ends with whether each setting stands refused. */
    void (*start)(void *workspace);
    int64_t keeps_zero; /* whether the results are zero if the last operand is, whatever the rest */
    int64_t threaded, count;
    call calls[];
} script;

/* A workspace of the handler's own follows each of these. */
typedef struct spare {
    _Alignas(ALIGNMENT) struct spare *next;
} spare;

typedef struct entry {
    const script *script;
    struct entry *next;
    spare *spares;
    pthread_mutex_t lock;
} entry;

static entry *_Atomic entries;

EXPORT bool add_script(const script *s) {
    entry *e = calloc(1, sizeof *e);
    if (e) {
        pthread_mutex_init(&e->lock, NULL);
        e->script = s;
        e->next = entries;
        while (!atomic_compare_exchange_weak(&entries, &e->next, e)) {
        }
    }
    return e;
}

/* A call for scripts, which keep the halves of a setting that they are not given. */
EXPORT int copy_bytes(void *workspace, void *to, const void *from, intptr_t count) {
    (void)workspace;
    memcpy(to, from, (size_t)count);
    return 0;
}

/* One member ---------------------------------------------------------------------------------- */

static size_t entry_size(const XLA_FFI_Buffer *b) {
    return b->dtype == XLA_FFI_DataType_F64 ? 8 : 4;
}

static size_t length(const XLA_FFI_Buffer *b) {
    return (size_t)b->dims[b->rank - 1];
}

static bool needs_converting(const script *s, const XLA_FFI_Buffer *b) {
    return b->dtype == (s->real_size == 8 ? XLA_FFI_DataType_F32 : XLA_FFI_DataType_F64);
}

static void convert(void *to, const void *from, size_t count, bool widen) {
    for (size_t i = 0; widen && i < count; ++i) {
        ((double *)to)[i] = ((const float *)from)[i];
    }
    for (size_t i = 0; !widen && i < count; ++i) {
        ((float *)to)[i] = (float)((const double *)from)[i];
    }
}

static bool is_zero(const script *s, const void *values, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        if (s->real_size == 8 ? ((const double *)values)[i] != 0
                              : ((const float *)values)[i] != 0) {
            return false;
        }
    }
    return true;
}

static char *part_of(const XLA_FFI_Buffer *b, const XLA_FFI_Buffer *batch, int64_t member) {
    size_t offset = 0, stride = length(b) * entry_size(b);
    for (int64_t axis = b->rank - 2; axis >= 0; --axis) {
        offset += b->dims[axis] > 1 ? (size_t)(member % batch->dims[axis]) * stride : 0;
        member /= batch->dims[axis];
        stride *= (size_t)b->dims[axis];
    }
    return (char *)b->data + offset;
}

/* False if any call refused. A step's status goes first in the last buffer. */
static bool make_calls(const script *s, char **bases, bool *refused, int *status) {
    const call *const end = s->calls + s->count;
    for (const call *c = s->calls; c < end && c->role == SETTER; ++c) {
        refused[c->setting] = false;
    }
    bool clean = true;
    for (const call *c = s->calls; c < end; ++c) {
        if (c->role != SETTER && memchr(refused, true, (size_t)s->settings)) {
            if (c->role == STEP) {
                *status = BAD_ARGUMENT;
            }
            return false;
        }
        intptr_t a[ARGUMENTS];
        for (int i = 0; i < ARGUMENTS; ++i) {
            a[i] = (intptr_t)bases[c->arguments[i].base] + c->arguments[i].offset;
        }
        const int answer = c->function(bases[FROM_WORKSPACE], a[0], a[1], a[2], a[3], a[4]);
        refused[c->setting] |= c->role == SETTER && answer;
        clean &= !answer;
        if (c->role == STEP) {
            *status = answer;
        }
    }
    return clean;
}

/* A batch ------------------------------------------------------------------------------------- */

/* It outlives the handler, if a thread that was asked to help comes late. */
typedef struct {
    entry *entry;
    int64_t members, operands, count;
    _Atomic int64_t claimed, finished, holders;
    _Atomic bool out_of_memory;
    const XLA_FFI_Buffer *buffers[];
} job;

/* `room` is for what must be converted, and `own` a workspace that is aligned. */
static void run_member(const job *j, int64_t member, char *room, char *own) {
    const script *s = j->entry->script;
    const int64_t first_result = j->operands;
    char *parts[j->count], *bases[FROM_BUFFERS + j->count], **buffers = &bases[FROM_BUFFERS];
    for (int64_t i = 0; i < j->count; ++i) {
        const XLA_FFI_Buffer *b = j->buffers[i];
        buffers[i] = parts[i] = part_of(b, j->buffers[first_result], member);
        if (needs_converting(s, b)) {
            buffers[i] = room;
            room += length(b) * 8;
            if (i < first_result) {
                convert(buffers[i], parts[i], length(b), s->real_size == 8);
            }
        }
    }
    const size_t last_length = length(j->buffers[first_result - 1]);
    const bool idle = s->keeps_zero && is_zero(s, buffers[first_result - 1], last_length);
    /* What no call writes is NaN, or -1. */
    for (int64_t i = first_result + !s->start; i < j->count; ++i) {
        const XLA_FFI_Buffer *b = j->buffers[i];
        const size_t size = buffers[i] == parts[i] ? entry_size(b) : (size_t)s->real_size;
        memset(buffers[i], idle ? 0 : 0xff, length(b) * size);
    }

    char *workspace = own ? own : parts[first_result];
    bool refused = false;
    int *status = (int *)buffers[j->count - 1];
    bases[FROM_ZERO] = NULL, bases[FROM_WORKSPACE] = workspace;
    if (!s->start) {
        if (workspace != parts[0]) {
            memcpy(workspace, parts[0], (size_t)s->workspace_size);
        }
        make_calls(s, bases, (bool *)workspace + s->workspace_size - s->settings, status);
        if (own) {
            memcpy(parts[first_result], own, (size_t)s->workspace_size);
        }
    } else if (!idle && !make_calls(s, bases, &refused, status)) {
        s->start(workspace); /* so that no NaN stays for the next member */
    }
    for (int64_t i = first_result; i < j->count; ++i) {
        if (buffers[i] != parts[i]) {
            convert(parts[i], buffers[i], length(j->buffers[i]), s->real_size == 4);
        }
    }
}

static spare *borrow(entry *e) {
    pthread_mutex_lock(&e->lock);
    spare *found = e->spares;
    e->spares = found ? found->next : NULL;
    pthread_mutex_unlock(&e->lock);
    if (!found) {
        found = aligned_alloc(ALIGNMENT, sizeof *found + (size_t)e->script->workspace_size);
        if (found && e->script->start) {
            e->script->start(found + 1);
        }
    }
    return found;
}

static void give_back(entry *e, spare *used) {
    pthread_mutex_lock(&e->lock);
    used->next = e->spares;
    e->spares = used;
    pthread_mutex_unlock(&e->lock);
}

static void take_members(job *j) {
    int64_t member = j->claimed++, done = 0;
    if (member >= j->members) {
        return;
    }
    const script *s = j->entry->script;
    size_t size = 0;
    for (int64_t i = 0; i < j->count; ++i) {
        size += needs_converting(s, j->buffers[i]) ? length(j->buffers[i]) * 8 : 0;
    }
    const bool needs_own = s->start || (uintptr_t)j->buffers[j->operands]->data % ALIGNMENT;
    char *room = size ? malloc(size) : NULL;
    spare *own = needs_own ? borrow(j->entry) : NULL;

    /* XLA's threads flush tiny numbers to zero, which a robot does not. */
    fenv_t theirs;
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    for (; member < j->members; member = j->claimed++, ++done) {
        if ((size && !room) || (needs_own && !own)) {
            j->out_of_memory = true;
        } else {
            run_member(j, member, room, own ? (char *)(own + 1) : NULL);
        }
    }
    fesetenv(&theirs);
    if (own) {
        give_back(j->entry, own);
    }
    free(room);
    j->finished += done;
}

static void let_go(job *j) {
    if (--j->holders == 0) {
        free(j);
    }
}

static void help(void *j) {
    take_members(j);
    let_go(j);
}

static bool succeeded(const XLA_FFI_CallFrame *frame, XLA_FFI_Error *error) {
    if (error) {
        XLA_FFI_Error_Destroy_Args args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, NULL, error};
        frame->api->XLA_FFI_Error_Destroy(&args);
    }
    return !error;
}

/* This thread works too, and waits only for members that are under way. So it cannot deadlock, even
 * if all the pool's threads are in this handler. */
static void ask_for_help(const XLA_FFI_CallFrame *frame, job *j) {
    const script *s = j->entry->script;
    int64_t threads = 1, wanted = j->members * s->workspace_size / WORTH_A_THREAD * 2;
    wanted = wanted < j->members ? wanted : j->members;
    XLA_FFI_ThreadPool_NumThreads_Args count = {XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
                                                NULL, frame->ctx, &threads};
    if (!s->threaded || wanted < 2 ||
        !succeeded(frame, frame->api->XLA_FFI_ThreadPool_NumThreads(&count))) {
        return;
    }
    for (int64_t n = 1; n < threads && n < wanted; ++n) {
        XLA_FFI_ThreadPool_Schedule_Args task = {XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, NULL,
                                                 frame->ctx, help, j};
        ++j->holders;
        j->holders -= !succeeded(frame, frame->api->XLA_FFI_ThreadPool_Schedule(&task));
    }
}

static XLA_FFI_Error *failure(const XLA_FFI_CallFrame *frame, const char *message) {
    XLA_FFI_Error_Create_Args args = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message,
                                      XLA_FFI_Error_Code_FAILED_PRECONDITION};
    return frame->api->XLA_FFI_Error_Create(&args);
}

EXPORT XLA_FFI_Error *handle(XLA_FFI_CallFrame *frame) {
    if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
        about->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                   XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        about->traits = 0;
        return NULL;
    }
    const int64_t key = *(int64_t *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value;
    entry *e = entries;
    while (e && e->script->key != key) {
        e = e->next;
    }
    if (!e) {
        return failure(frame, "this program calls a controller that another process loaded");
    }
    const int64_t operands = frame->args.size, count = operands + frame->rets.size;
    job *j = malloc(sizeof *j + (size_t)count * sizeof j->buffers[0]);
    if (!j) {
        return failure(frame, "there is no memory left for the controller");
    }
    *j = (job){.entry = e, .members = 1, .operands = operands, .count = count, .holders = 1};
    for (int64_t i = 0; i < count; ++i) {
        j->buffers[i] = i < operands ? frame->args.args[i] : frame->rets.rets[i - operands];
    }
    for (int64_t axis = 0; axis < j->buffers[operands]->rank - 1; ++axis) {
        j->members *= j->buffers[operands]->dims[axis];
    }
    ask_for_help(frame, j);
    take_members(j);
    while (j->finished < j->members) {
        sched_yield();
    }
    const bool out_of_memory = j->out_of_memory;
    let_go(j);
    return out_of_memory ? failure(frame, "there is no memory left for the controller") : NULL;
}
