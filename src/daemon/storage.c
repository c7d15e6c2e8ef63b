#include "daemon/storage.h"
#include "base/log.h"
#include "store/record-file.h"

/* From the record, so that a crash between the two writes loses nothing. */
static void note_ending(Storage *l) {
        _cleanup_(arena_freep) Arena *scratch = arena_new();

        if (!l->record.last.id || history_has(&l->history, &l->record.last))
                return;

        History next = history_with(scratch, &l->history, &l->record.last);
        const char *text = history_format(scratch, &next);
        Arena *arena = arena_new();

        if (history_parse(arena, (Bytes){ text, strlen(text) }, &l->history, &(Error){}) < 0)
                abort();
        arena_replace(&l->history_arena, arena);
        l->history_saved = false;
}

Arena *storage_adopt(Storage *l, const Record *record) {
        Arena *arena = arena_new();
        const char *text = record_format(arena, record);
        Cache cache = record->cache;
        Error error;

        l->record.cache = cache;
        if (streq(text, l->record_text))
                return arena;

        /* Through its text, so that what runs is exactly what a restart would find. */
        if (record_parse(arena, (Bytes){ text, strlen(text) }, &l->record, &error) < 0) {
                log_at(LOG_CRIT, "The new record does not read back: %s.", error.message);
                abort();
        }

        l->record.cache = cache;
        free(l->record_text);
        l->record_text = must(strdup(text));
        l->record_saved = false;
        note_ending(l);
        return TAKE(l->record_arena, arena);
}

int storage_flush(Storage *l) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        if (!l->record_saved) {
                l->record_error = file_replace(record_path(arena), l->record_text, 0600);
                l->record_saved = l->record_error >= 0;
        }
        if (!l->record_saved)
                return l->record_error;

        /* Nothing depends on it, so its failure holds nothing back. */
        if (!l->history_saved) {
                l->history_error = file_replace(history_path(arena), history_format(arena, &l->history), 0600);
                l->history_saved = l->history_error >= 0;
        }
        return 0;
}

/* A link and not a rename: with no record at all, a crash now would look like a fresh start. */
static int set_aside(const char *path, const char *aside, const Error *cause) {
        if (link(path, aside) < 0)
                return log_error(negative_errno(), "Cannot read %s (%s), nor keep it aside: %m.", path, cause->message);
        return 0;
}

int storage_load(Storage *l, const char *fresh_id) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Record record;
        Error error;

        l->history_arena = arena_new();
        l->history_saved = true;
        if (history_load(l->history_arena, &l->history, &error) < 0) {
                const char *aside = arena_printf(arena, "%s.%s", history_path(arena), fresh_id);

                int r = set_aside(history_path(arena), aside, &error);
                if (r < 0)
                        return r;
                log_warning("The history could not be read (%s), and starts again. It is kept as %s.", error.message,
                            aside);
                l->history_saved = false;
        }

        if (record_load(&(Root){ .arena = arena }, &record, &error) < 0) {
                const char *aside = arena_printf(arena, "%s.%s", record_path(arena), fresh_id);

                int r = set_aside(record_path(arena), aside, &error);
                if (r < 0)
                        return r;
                record = record_after_loss(fresh_id,
                                           arena_printf(arena,
                                                        "The record could not be read (%s), so a repair may have been "
                                                        "cut off. It is kept as %s.",
                                                        error.message, aside),
                                           clock_now(CLOCK_REALTIME));
        }

        arena_free(storage_adopt(l, &record));
        return 0;
}

void storage_done(Storage *l) {
        arena_free(l->record_arena);
        arena_free(l->history_arena);
        free(l->record_text);
}
