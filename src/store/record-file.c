#include <stdio.h>

#include "base/codec.h"
#include "base/paths.h"
#include "store/record-file.h"

#define FORMAT 1
#define RECORD_MAX (4 * MEBIBYTE)

/* A member's name here is part of the stored format: see docs/formats.md. */
#define SELF Undo
static const Schema undo_schema =
        SCHEMA(ENUM(kind, undo_kind_names), STRING(target), STRING(previous), STRING(ours), BOOL(started));
#undef SELF

#define SELF Options
static const Schema options_schema =
        SCHEMA(BOOL(disable_eviction), BOOL(evict_bare_pods), BOOL(delete_empty_dir_data), BOOL(evict_jobs), BOOL(now),
               BOOL(reboot), BOOL(stop_users), BOOL(users_listed), STRINGS(users));
#undef SELF

#define SELF Attempt
static const Schema attempt_schema =
        SCHEMA(STRING(id), ENUM(remedy, remedy_names), STRING(from), STRING(target), NUMBER(gpus), STRINGS(modules),
               STRING(node_uid), STRING(slot_name), STRING(slot_uid), BOOL(cordon_seen), BOOL(counted), STRING(order),
               ENUM_AS("order_remedy", task, operation_names), NUMBER(orders), BOOL(lost), BOOL(taken_apart),
               BOOL(recreation_planned), ENUM(ending, result_names), BOOL(upgrade), NUMBER(partitions), BOOL(drained),
               BOOL(lingering), BOOL(reboot_asked));
#undef SELF

#define SELF Repair
static const Schema repair_schema =
        SCHEMA(STRING(id), BOOL(requested), BOOL(cancel), BOOL(retry), OBJECT(options, options_schema), STRING(setback),
               NUMBER(setbacks), NUMBER(not_before), BOOL(pinned));
#undef SELF

#define SELF StateTime
const Schema state_time_schema = SCHEMA(ENUM(state, state_names), NUMBER(length));
#undef SELF

#define SELF Moved
static const Schema moved_schema = SCHEMA(STRING(uid), STRING(name));
#undef SELF

#define SELF Statistics
static const Schema tally_schema = SCHEMA(STRING(cause), ENUM(remedy, remedy_names), STRING(from), STRING(to),
                                          OBJECTS(pods, moved_schema), OBJECTS(stays, state_time_schema));
#undef SELF

#define SELF RepairResult
static const Schema ending_schema = SCHEMA(NUMBER(serial), STRING(id), ENUM(result, result_names), STRING(message),
                                           NUMBER(time), OBJECT(tally, tally_schema));
#undef SELF

#define SELF Rejection
static const Schema rejection_schema = SCHEMA(STRING(version), STRING(reason), BOOL(by_request));
#undef SELF

#define SELF Record
static const Schema record_schema =
        SCHEMA(ENUM(state, state_names), NUMBER(since), STRING(boot_id), NUMBER(entered), OBJECT(repair, repair_schema),
               OBJECT(attempt, attempt_schema), OBJECTS(undo, undo_schema), OBJECT(last, ending_schema),
               STRING(attempts_target), NUMBER(attempts), BOOL(paused), STRING(pause_reason), NUMBER(paused_until),
               NUMBER(gpus_offered), STRING(request_taken), OBJECT(tally, tally_schema), STRING(reboot_target),
               STRING(reboot_boot_id), BOOL(reboot_was_required), BOOL(fenced), BOOL(fence_lifted),
               NUMBER(gpus_working), OBJECTS(rejections, rejection_schema), STRING(installed));
#undef SELF

const char *record_path(Arena *arena) {
        return arena_printf(arena, "%s/record.json", state_directory());
}

const char *record_format(Arena *arena, const Record *record) {
        return codec_format(arena, &record_schema, FORMAT, record);
}

static bool is_coherent(const Record *r) {
        bool attempting = r->state >= STATE_DRAINING && r->state <= STATE_VALIDATING;

        FOREACH(undo, r->undo)
                if (undo->kind != UNDO_CORDON && !undo->target)
                        return false;
        FOREACH(rejection, r->rejections)
                if (!rejection->version || !rejection->reason)
                        return false;

        return (r->state == STATE_IDLE || r->repair.id) && (!attempting || (r->attempt.id && r->attempt.target)) &&
               (!r->attempt.order || r->state == STATE_WAITING ||
                (r->state >= STATE_UPGRADING && r->state <= STATE_VALIDATING));
}

int record_parse(Arena *arena, Bytes text, Record *ret, Error *error) {
        Record record = {};

        int r = codec_parse(arena, &record_schema, FORMAT, text, &record, error);
        if (r < 0)
                return r;
        if (!is_coherent(&record))
                return fail(error, -EBADMSG, "its parts contradict each other");

        *ret = record;
        return 0;
}

int record_load(const Root *root, Record *ret, Error *error) {
        Arena *arena = root->arena;
        Bytes text;

        int r = root_read(root, record_path(arena), RECORD_MAX, &text);
        if (r == -ENOENT) {
                *ret = (Record){};
                return 0;
        }
        if (r < 0)
                return fail(error, r, "%s", describe_errno(r));

        return record_parse(arena, text, ret, error);
}
