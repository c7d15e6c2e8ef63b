#include "core/record.h"

DEFINE_NAMES(state_names, "idle", "waiting", "draining", "quiescing", "upgrading", "reloading", "rebooting",
             "validating", "restoring", "failed");
DEFINE_NAMES(result_names, "none", "repaired", "not-needed", "not-possible", "backed-out", "cancelled", "failed");
DEFINE_NAMES(undo_kind_names, "cordon", "annotation", "label", "service", "unit", "daemon-set", "pod", "container",
             "hooks");
DEFINE_NAMES(task_names, "none", "refresh", "load", "reload", "reboot", "initramfs", "upgrade");

Record record_after_loss(const char *id, const char *cause, usec_t now) {
        return (Record){
                .state = STATE_FAILED,
                .since = now,
                .repair = { .id = id, .setback = cause },
                .attempt = { .id = id, .target = "unknown", .lost = true, .taken_apart = true },
        };
}

const Undo *undo_find(const Record *record, UndoKind kind, const char *target) {
        FOREACH(undo, record->undo)
                if (undo->kind == kind && streq(undo->target, target))
                        return undo;
        return NULL;
}

const Undo *undo_last(const Record *record, UndoKind kind) {
        const Undo *last = NULL;

        FOREACH(undo, record->undo)
                if (undo->kind == kind)
                        last = undo;
        return last;
}

void undo_add(Arena *arena, Record *record, Undo undo) {
        if (!undo_find(record, undo.kind, undo.target))
                APPEND(arena, record->undo, undo);
}

void undo_drop(Arena *arena, Record *record, UndoKind kind, const char *target) {
        /* Into a new list: the saved record shares the old one. */
        Undos rest = {};

        FOREACH(other, record->undo)
                if (other->kind != kind || (target && !streq(other->target, target)))
                        APPEND(arena, rest, *other);
        record->undo = rest;
}
