#include "core/repair/record.h"

DEFINE_NAMES(state_names, "idle", "waiting", "draining", "quiescing", "upgrading", "reloading", "rebooting",
             "validating", "restoring", "failed");
DEFINE_NAMES(result_names, "none", "repaired", "not-needed", "not-possible", "backed-out", "cancelled", "failed");
DEFINE_NAMES(undo_kind_names, "cordon", "annotation", "label", "service", "unit", "daemon-set", "pod", "container",
             "hooks");
DEFINE_NAMES(operation_names, "none", "refresh", "load", "reload", "reboot", "initramfs", "upgrade");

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
        const Undo *old = undo_find(record, undo.kind, undo.target);

        if (!old)
                APPEND(arena, record->undo, undo);
        else if (old->started)
                undo_replace(arena, record, undo);
}

void undo_replace(Arena *arena, Record *record, Undo undo) {
        /* Into a new list: the saved record shares the old one. */
        Undos list = {};

        FOREACH(old, record->undo)
                APPEND(arena, list, old->kind == undo.kind && streq(old->target, undo.target) ? undo : *old);
        record->undo = list;
}

const char *undo_name(Arena *arena, const Undo *undo) {
        switch (undo->kind) {
        case UNDO_SERVICE:
        case UNDO_UNIT:
                return undo->target;
        case UNDO_CONTAINER:
                return arena_printf(arena, "container %s", or_else(undo->previous, undo->target));
        case UNDO_HOOKS:
                return "the restore hooks";
        default:
                return NULL;
        }
}

void undo_drop(Arena *arena, Record *record, UndoKind kind, const char *target) {
        /* Into a new list: the saved record shares the old one. */
        Undos rest = {};

        FOREACH(other, record->undo)
                if (other->kind != kind || (target && !streq(other->target, target)))
                        APPEND(arena, rest, *other);
        record->undo = rest;
}
