#include <fcntl.h>

#include "base/paths.h"
#include "host/upgrade/package-run.h"

#define LOG_MAX (16 * MEBIBYTE)

int package_run_prepare(Arena *arena, const char *name, PackageRun *ret, Error *error) {
        const char *log = arena_printf(arena, "%s/%s.log", state_directory(), name);
        char *folder = arena_printf(arena, "%s/%s-XXXXXX", runtime_directory(), name);

        _cleanup_(closep) int fd = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (fd < 0)
                return fail(error, negative_errno(), "cannot write %s: %m", log);

        int r = mkdir_parents(folder);
        if (r >= 0 && !mkdtemp(folder))
                r = negative_errno();
        if (r < 0)
                return fail(error, r, "cannot make a folder in %s: %s", runtime_directory(), describe_errno(r));

        *ret = (PackageRun){ .log = log, .folder = folder, .marker = arena_printf(arena, "%s/begun", folder) };
        return 0;
}

/* The package manager only says that it failed. The cause is in what the packages' scripts printed. */
static const char *add_complaint(Arena *arena, const PackageRun *run, const char *cause) {
        Bytes output = { "", 0 };

        file_read(arena, run->log, LOG_MAX, &output);
        if (output.size == 0)
                return cause;

        return arena_printf(arena, "%s, after \"%s\"; all of the output is in %s", cause,
                            package_complaint(arena, output.data), run->log);
}

Status package_run_finish(Arena *arena, const PackageRun *run, HelperOutcome outcome, const char *cause, Error *error) {
        bool has_begun = rmdir(run->folder) < 0;

        tree_remove(run->folder);

        switch (outcome) {
        case HELPER_DONE:
                return STATUS_DONE;
        case HELPER_LOCKED:
                return fail(error, STATUS_DEFERRED, "%s", cause);
        case HELPER_REFUSED:
                return fail(error, STATUS_REFUSED, "%s", cause);
        case HELPER_FAILED:
                return fail(error, has_begun ? STATUS_FAILED : STATUS_REFUSED, "%s", add_complaint(arena, run, cause));
        case HELPER_UNKNOWN:
                break;
        }
        return fail(error, has_begun ? STATUS_UNKNOWN : STATUS_REFUSED, "%s", add_complaint(arena, run, cause));
}
