#include "daemon/worker/transient.h"
#include "base/log.h"
#include "base/paths.h"
#include "daemon/worker/systemd.h"
#include "store/reply.h"

static const char *result_path(Arena *arena, const ActionUnit *unit) {
        return arena_printf(arena, "%s/%s-result", runtime_directory(), or_else(unit->result, unit->name));
}

static int read_result(Arena *arena, const ActionUnit *unit, const char *target, Reply *ret) {
        Bytes text;

        int r = file_read(arena, result_path(arena, unit), MEBIBYTE, &text);
        if (r < 0)
                return r;

        const char *rest = startswith(text.data, arena_printf(arena, "%s\n", target));
        if (!rest)
                return -ENOENT;
        return reply_parse(arena, rest, ret, &(Error){});
}

Reply transient_await(const ActionInfo *info, const Work *work) {
        Arena *arena = work->root->arena;
        const ActionUnit *unit = &info->unit;
        const Transient transient = {
                .unit = transient_name(arena, unit),
                .description = arena_printf(arena, "%s by gpu-lockstep", unit->description),
                .option = unit->option,
                .argument = work->target,
                .environment = unit->has_variables ? work->arguments : (Strings){},
                .spares_children = unit->spares_children,
        };
        Error error = {};
        Reply reply;

        if (!info->runs_once)
                unlink(result_path(arena, unit));
        else if (read_result(arena, unit, work->target, &reply) >= 0)
                return reply;

        int r = systemd_run(&transient, &error);
        if (read_result(arena, unit, work->target, &reply) >= 0)
                return reply;

        const char *detail = arena_printf(arena, "%s left no result", transient.unit);
        if (r < 0)
                detail = arena_printf(arena, "%s: %s", detail, error.message);
        return (Reply){ .status = info->runs_once ? STATUS_UNKNOWN : STATUS_FAILED, .detail = detail };
}

int transient_write_result(const ActionUnit *unit, const char *target, const Reply *reply) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path = result_path(arena, unit);

        int r = mkdir_parents(path);
        if (r < 0)
                return log_error(r, "Cannot make the folder of %s: %s.", path, strerror(-r));

        r = file_replace(path, arena_printf(arena, "%s\n%s\n", target, reply_format(arena, reply)), 0600);
        if (r < 0)
                return log_error(r, "Cannot write %s: %s.", path, strerror(-r));
        return 0;
}
