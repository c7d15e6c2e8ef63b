#include "core/repair/rejection.h"

const Rejection *rejection_find(const Record *record, const char *version) {
        FOREACH(rejection, record->rejections)
                if (streq(rejection->version, version))
                        return rejection;
        return NULL;
}

const Rejection *rejection_of_pending(const Record *record, const DriverFacts *driver) {
        const Pending *pending = &driver->pending;

        /* Packages of the version that is installed, such as its module for a new kernel, bring no other driver. */
        if (!pending_waits(pending) || streq(pending->version, driver_library_version(driver)))
                return NULL;
        return rejection_find(record, pending->version);
}

const char *rejection_explain(Arena *arena, const Rejection *rejection) {
        return arena_printf(arena,
                            "Driver %s stays behind the gate, because it is rejected on this host (%s). To install it: "
                            "lockstepctl approve %s",
                            rejection->version, rejection->reason, rejection->version);
}

void rejection_add(Arena *arena, Record *record, Rejection rejection) {
        if (rejection_find(record, rejection.version) && !rejection.by_request)
                return;

        rejection_drop(arena, record, rejection.version);
        APPEND(arena, record->rejections, rejection);
}

void rejection_drop(Arena *arena, Record *record, const char *version) {
        /* Into a new list: the saved record shares the old one. */
        Rejections rest = {};

        FOREACH(rejection, record->rejections)
                if (!streq(rejection->version, version))
                        APPEND(arena, rest, *rejection);
        record->rejections = rest;
}

void rejection_note_validated(Arena *arena, Record *record, const char *version) {
        const Rejection *rejection = rejection_find(record, version);

        if (rejection && !rejection->by_request)
                rejection_drop(arena, record, version);
}

void rejection_note_installed(Arena *arena, Record *record, const Diagnosis *diagnosis) {
        const char *before = record->installed, *now = diagnosis->versions.libraries;

        if (diagnosis->verdict == VERDICT_UNKNOWN || !now || streq(now, before))
                return;

        if (before && strverscmp(now, before) < 0)
                rejection_add(arena, record,
                              (Rejection){ before, .reason = arena_printf(arena, "somebody went back to %s", now) });
        record->installed = now;
}
