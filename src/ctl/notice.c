#include <stdio.h>

#include "base/paths.h"
#include "core/diagnose/bridge.h"
#include "core/repair/notice.h"
#include "ctl/ctl.h"
#include "host/observe.h"

/* Stands for a version in a notice. It occurs nowhere else in one. */
#define VERSION_PLACEHOLDER "@VERSION@"

static bool is_failure_notice(Arena *arena, const char *text) {
        const char *expected = notice_for(arena, &(Diagnosis){}, STATE_FAILED);

        assert(expected);
        return streq(text_trim(arena, text), text_trim(arena, expected));
}

static Diagnosis mismatch_of(Versions versions, bool bridged) {
        return (Diagnosis){ .verdict = bridged ? VERDICT_OK : VERDICT_MISMATCH,
                            .versions = versions,
                            .bridged = bridged };
}

/* A stored notice may name other versions than today's, so only the text before the first version is compared. */
static bool is_mismatch_notice(Arena *arena, const char *text, bool bridged) {
        Diagnosis sample = mismatch_of((Versions){ VERSION_PLACEHOLDER, NULL, VERSION_PLACEHOLDER }, bridged);
        const char *expected = notice_for(arena, &sample, STATE_IDLE);
        assert(expected);

        const char *first_version = strstr(expected, VERSION_PLACEHOLDER);
        assert(first_version);

        return strncmp(text, expected, (size_t) (first_version - expected)) == 0;
}

/* What the daemon last wrote, or "". */
static const char *read_stored_notice(const Invocation *in) {
        const char *path = arena_printf(in->arena, "%s/notice", runtime_directory());
        Bytes text;

        int r = root_read(&in->root, path, MEBIBYTE, &text);
        if (r < 0)
                return "";
        return text.data;
}

/* At the end of an apt run the daemon still waits for the lock, so its notice may be out of date. The versions that
 * are read now decide whether there is a mismatch. */
static const char *current_notice(Arena *arena, const char *stored, const DriverFacts *driver) {
        Versions versions = { .loaded = driver->loaded, .libraries = driver_library_version(driver) };

        if (is_failure_notice(arena, stored))
                return stored;

        if (driver_incoming_version(driver)) {
                Diagnosis diagnosis = mismatch_of(versions, bridge_is_in_use(driver));

                return notice_for(arena, &diagnosis, STATE_IDLE);
        }

        if (is_mismatch_notice(arena, stored, /* bridged= */ false) ||
            is_mismatch_notice(arena, stored, /* bridged= */ true))
                return "";
        return stored;
}

int command_notice(const Invocation *in) {
        DriverFacts driver = observe_versions(&in->root);
        const char *stored = read_stored_notice(in);

        fputs(current_notice(in->arena, stored, &driver), stdout);
        return EXIT_SUCCESS;
}
