#include "daemon/status/exports.h"
#include "base/paths.h"
#include "core/repair/notice.h"
#include "daemon/status/metrics.h"
#include "store/story.h"

static void withdraw(Export *export) {
        if (export->path)
                unlink(export->path);
        free(export->path);
        free(export->text);
        *export = (Export){};
}

static void keep(Export *export, const char *path, const char *text, mode_t mode) {
        if (!streq(path, export->path))
                withdraw(export);
        if (streq(text, export->text))
                return;

        if (!export->path)
                export->path = must(strdup(path));
        free(TAKE_PTR(export->text));

        export->error = file_publish(path, text, mode);
        /* No file is better than one that is out of date, and its blocks may be all that the new one needs. */
        if (export->error < 0 && unlink(path) == 0)
                export->error = file_publish(path, text, mode);
        if (export->error >= 0)
                export->text = must(strdup(text));
}

static const char *textfile_directory(const Settings *settings) {
        static const char *const usual[] = { "/var/lib/prometheus/node-exporter",
                                             "/var/lib/node_exporter/textfile_collector" };

        FOREACH_ELEMENT(folder, usual)
                if (!settings->textfile_directory && access(*folder, F_OK) == 0)
                        return *folder;
        return settings->textfile_directory;
}

static const char *story_of(Arena *arena, const View *view) {
        Story story = {
                .state = view->state,
                .verdict = view->known_verdict,
                .standing = { view->repair_command, state_has_steps(view->state), view->blockers },
        };

        return story_format(arena, &story);
}

void exports_update(Exports *e, const View *view, const View *public_view, const History *history,
                    const Settings *settings) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *folder = textfile_directory(settings);
        usec_t now = clock_now(CLOCK_REALTIME);

        if (!view->diagnosed)
                return;

        if (folder)
                keep(&e->metrics, arena_printf(arena, "%s/gpu-lockstep.prom", folder),
                     metrics_format(arena, public_view, history, now - now % HEARTBEAT), 0644);
        else
                withdraw(&e->metrics);

        /* Through a package run, what was wrong before it stands. */
        if (view->diagnosis.verdict != VERDICT_UNKNOWN || view->state == STATE_FAILED)
                keep(&e->notice, arena_printf(arena, "%s/notice", runtime_directory()),
                     or_else(notice_for(arena, &view->diagnosis, view->state, view->repair_command), ""), 0644);

        keep(&e->private_story, private_story_path(arena), story_of(arena, view), 0600);
        keep(&e->story, story_path(arena), story_of(arena, public_view), 0644);
}

void exports_done(Exports *e) {
        withdraw(&e->metrics);
        withdraw(&e->notice);
        withdraw(&e->story);
        withdraw(&e->private_story);
}
