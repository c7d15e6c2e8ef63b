#include "store/history.h"
#include "base/paths.h"
#include "store/record-file.h"

#define FORMAT 1
#define FILE_MAX (16 * MEBIBYTE)
#define TEXT_MAX 2000

/* A member's name here is part of the stored format: see docs/formats.md. */

#define SELF HistoryEntry
static const Schema entry_schema =
        SCHEMA(NUMBER(serial), STRING(id), NUMBER(time), ENUM(result, result_names), STRING(message), STRING(cause),
               ENUM(remedy, remedy_names), STRING(from), STRING(to), NUMBER(pods_moved), STRINGS(pods),
               OBJECTS(stays, state_time_schema));
#undef SELF

#define SELF Total
static const Schema total_schema = SCHEMA(ENUM(result, result_names), NUMBER(count), NUMBER(length));
#undef SELF

#define SELF History
static const Schema history_schema = SCHEMA(OBJECTS(entries, entry_schema), OBJECTS(totals, total_schema));
#undef SELF

const char *history_path(Arena *arena) {
        return arena_printf(arena, "%s/history.json", state_directory());
}

const char *history_format(Arena *arena, const History *history) {
        return codec_format(arena, &history_schema, FORMAT, history);
}

int history_parse(Arena *arena, Bytes text, History *ret, Error *error) {
        History history = {};

        int r = codec_parse(arena, &history_schema, FORMAT, text, &history, error);
        if (r < 0)
                return r;

        *ret = history;
        return 0;
}

int history_load(Arena *arena, History *ret, Error *error) {
        Bytes text;

        int r = file_read(arena, history_path(arena), FILE_MAX, &text);
        if (r == -ENOENT) {
                *ret = (History){};
                return 0;
        }
        return r < 0 ? fail(error, r, "%s", describe_errno(r)) : history_parse(arena, text, ret, error);
}

bool history_has(const History *history, const RepairResult *ending) {
        FOREACH(entry, history->entries)
                if (entry->serial == ending->serial && entry->time == ending->time)
                        return true;
        return false;
}

usec_t history_entry_length(const HistoryEntry *entry) {
        usec_t length = 0;

        FOREACH(stay, entry->stays)
                if (stay->state != STATE_WAITING && stay->state != STATE_FAILED)
                        length += stay->length;
        return length;
}

static const char *bounded(Arena *arena, const char *text) {
        return text ? text_printable(arena, arena_strndup(arena, text, TEXT_MAX)) : NULL;
}

static HistoryEntry entry_of(Arena *arena, const RepairResult *ending) {
        const Statistics *tally = &ending->tally;
        HistoryEntry entry = {
                .serial = ending->serial,
                .id = ending->id,
                .time = ending->time,
                .result = ending->result,
                .message = bounded(arena, ending->message),
                .cause = bounded(arena, tally->cause),
                .remedy = tally->remedy,
                .from = tally->from,
                .to = tally->to,
                .pods_moved = tally->pods.n,
                .stays = { tally->stays.items, tally->stays.n },
        };

        FOREACH(pod, tally->pods)
                if (entry.pods.n < HISTORY_PODS_MAX)
                        APPEND(arena, entry.pods, bounded(arena, pod->name));
        return entry;
}

History history_with(Arena *arena, const History *history, const RepairResult *ending) {
        HistoryEntry entry = entry_of(arena, ending);
        Total total = { entry.result, 1, history_entry_length(&entry) };
        History next = {};

        for (size_t i = history->entries.n - MIN(history->entries.n, HISTORY_ENTRIES_MAX - 1); i < history->entries.n;
             i++)
                APPEND(arena, next.entries, history->entries.items[i]);
        APPEND(arena, next.entries, entry);

        FOREACH(old, history->totals)
                if (old->result == total.result)
                        total = (Total){ total.result, total.count + old->count, total.length + old->length };
                else
                        APPEND(arena, next.totals, *old);
        APPEND(arena, next.totals, total);
        return next;
}
