#include "daemon/storage.h"
#include "base/log.h"
#include "base/sentence.h"
#include "store/record-file.h"

/* From the record, so that a crash between the two writes loses nothing. */
static void note_ending(Storage *s) {
        _cleanup_(arena_freep) Arena *scratch = arena_new();

        if (!s->record.last.id || history_has(&s->history, &s->record.last))
                return;

        History next = history_with(scratch, &s->history, &s->record.last);
        const char *text = history_format(scratch, &next);
        Arena *arena = arena_new();

        if (history_parse(arena, (Bytes){ text, strlen(text) }, &s->history, &(Error){}) < 0)
                abort();
        arena_replace(&s->history_arena, arena);
        s->history_saved = false;
}

Arena *storage_adopt(Storage *s, const Record *record) {
        Arena *arena = arena_new();
        const char *text = record_format(arena, record);
        Cache cache = record->cache;
        Error error;

        s->record.cache = cache;
        if (streq(text, s->record_text))
                return arena;

        /* Through its text, so that what runs is exactly what a restart would find. */
        if (record_parse(arena, (Bytes){ text, strlen(text) }, &s->record, &error) < 0) {
                log_at(LOG_CRIT, "The new record does not read back: %s.", error.message);
                abort();
        }

        s->record.cache = cache;
        free(s->record_text);
        s->record_text = must(strdup(text));
        s->record_saved = false;
        note_ending(s);
        return TAKE(s->record_arena, arena);
}

/* Before the record, so that the copy lacks no rejection that the record has. */
static int save_rejections(Storage *s, Arena *arena) {
        const char *text = rejections_format(arena, &s->record);
        uint64_t hash = text_hash(text);

        if (hash == s->rejections_hash)
                return 0;

        int r = file_replace(rejections_path(arena), text, 0600);
        if (r >= 0)
                s->rejections_hash = hash;
        return r;
}

static int save_record(Storage *s, Arena *arena) {
        /* The next start would take it for damaged. */
        if (strlen(s->record_text) > RECORD_MAX)
                return -EFBIG;

        int r = save_rejections(s, arena);
        if (r < 0)
                return r;

        return file_replace(record_path(arena), s->record_text, 0600);
}

int storage_flush(Storage *s) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        if (!s->record_saved) {
                s->record_error = save_record(s, arena);
                s->record_saved = s->record_error >= 0;
        }
        if (!s->record_saved)
                return s->record_error;

        /* Nothing depends on it, so its failure holds nothing back. */
        if (!s->history_saved) {
                s->history_error = file_replace(history_path(arena), history_format(arena, &s->history), 0600);
                s->history_saved = s->history_error >= 0;
        }
        return 0;
}

/* A link and not a rename: with no record at all, a crash now would look like a fresh start. */
static int set_aside(const char *path, const char *aside, const Error *cause) {
        if (link(path, aside) < 0)
                return log_error(negative_errno(), "Cannot read %s (%s), nor keep it aside: %m.", path, cause->message);
        return 0;
}

static int load_history(Storage *s, Arena *arena, const char *fresh_id) {
        Error error;

        s->history_arena = arena_new();
        s->history_saved = history_load(s->history_arena, &s->history, &error) >= 0;
        if (s->history_saved)
                return 0;

        const char *aside = arena_printf(arena, "%s.%s", history_path(arena), fresh_id);
        int r = set_aside(history_path(arena), aside, &error);
        if (r < 0)
                return r;

        log_warning("The history could not be read (%s), and starts again. It is kept as %s.", error.message, aside);
        return 0;
}

static int recover_rejections(Arena *arena, const char *fresh_id, Record *record) {
        Error error;

        if (rejections_load(&(Root){ .arena = arena }, record, &error) >= 0)
                return 0;

        const char *aside = arena_printf(arena, "%s.%s", rejections_path(arena), fresh_id);
        int r = set_aside(rejections_path(arena), aside, &error);
        if (r < 0)
                return r;

        const char *loss = arena_printf(arena,
                                        "The rejected versions could not be read (%s), so reject them again before you "
                                        "go on. Their file is kept as %s.",
                                        error.message, aside);
        *record = record_after_loss(fresh_id, SENTENCES(arena, or_else(record->repair.error.text, ""), loss),
                                    clock_now(CLOCK_REALTIME));
        return 0;
}

static int load_record(Arena *arena, const char *fresh_id, Record *ret) {
        Error error;

        if (record_load(&(Root){ .arena = arena }, ret, &error) >= 0) {
                /* A person may have deleted it. */
                if (access(record_path(arena), F_OK) < 0)
                        return recover_rejections(arena, fresh_id, ret);
                return 0;
        }

        const char *aside = arena_printf(arena, "%s.%s", record_path(arena), fresh_id);
        int r = set_aside(record_path(arena), aside, &error);
        if (r < 0)
                return r;

        const char *cause = arena_printf(
                arena, "The record could not be read (%s), so a repair may have been cut off. It is kept as %s.",
                error.message, aside);
        *ret = record_after_loss(fresh_id, cause, clock_now(CLOCK_REALTIME));
        return recover_rejections(arena, fresh_id, ret);
}

int storage_load(Storage *s, const char *fresh_id) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Record record;

        int r = load_history(s, arena, fresh_id);
        if (r < 0)
                return r;

        r = load_record(arena, fresh_id, &record);
        if (r < 0)
                return r;

        arena_free(storage_adopt(s, &record));
        return 0;
}

void storage_done(Storage *s) {
        arena_free(s->record_arena);
        arena_free(s->history_arena);
        free(s->record_text);
}
