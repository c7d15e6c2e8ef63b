#include "store/history.h"
#include "base/paths.h"
#include "base/private.h"
#include "store/record-file.h"

#define FORMAT 1
#define FILE_MAX (16 * MEBIBYTE)
#define TEXT_MAX 2000

/* A member's name here is part of the stored format: see docs/formats.md. */

#define SELF HistoryEntry
static const Schema entry_schema =
        SCHEMA(NUMBER(serial), STRING(id), NUMBER(time), ENUM(result, result_names), STRING(message), STRING(cause),
               ENUM(remedy, remedy_names), STRING(from), STRING(to), NUMBER(pods_moved), STRINGS(pods),
               OBJECTS(stays, state_time_schema), BOOL(rolled_back));
#undef SELF

#define SELF Total
static const Schema total_schema = SCHEMA(ENUM(result, result_names), NUMBER(count), NUMBER(length));
#undef SELF

#define SELF History
static const Schema history_schema =
        SCHEMA(OBJECTS(entries, entry_schema), OBJECTS(totals, total_schema), OBJECTS(rollback_totals, total_schema));
#undef SELF

const char *history_path(Arena *arena) {
        return arena_printf(arena, "%s/history.json", state_directory());
}

/* Older versions refuse a file with the result rolled-back in it, but they skip a member that they do not know. So
 * such an entry is stored as failed with a flag, and its total in a list of its own. */
const char *history_format(Arena *arena, const History *history) {
        History stored = {};

        FOREACH(entry, history->entries) {
                HistoryEntry copy = *entry;

                copy.rolled_back = entry->result == RESULT_ROLLED_BACK;
                if (copy.rolled_back)
                        copy.result = RESULT_FAILED;
                APPEND(arena, stored.entries, copy);
        }

        FOREACH(total, history->totals)
                if (total->result == RESULT_ROLLED_BACK)
                        APPEND(arena, stored.rollback_totals, *total);
                else
                        APPEND(arena, stored.totals, *total);

        return codec_format(arena, &history_schema, FORMAT, &stored);
}

int history_parse(Arena *arena, Bytes text, History *ret, Error *error) {
        History history = {};

        int r = codec_parse(arena, &history_schema, FORMAT, text, &history, error);
        if (r < 0)
                return r;

        FOREACH(entry, history.entries)
                if (entry->rolled_back)
                        entry->result = RESULT_ROLLED_BACK;
        FOREACH(total, history.rollback_totals)
                APPEND(arena, history.totals, *total);

        *ret = (History){ .entries = history.entries, .totals = history.totals };
        return 0;
}

int history_load(Arena *arena, History *ret, Error *error) {
        Bytes text;

        int r = file_read(arena, history_path(arena), FILE_MAX, &text);
        if (r == -ENOENT) {
                *ret = (History){};
                return 0;
        }
        if (r < 0)
                return fail(error, r, "%s", describe_errno(r));

        return history_parse(arena, text, ret, error);
}

bool history_has(const History *history, const RepairResult *result) {
        FOREACH(entry, history->entries)
                if (entry->serial == result->serial && entry->time == result->time)
                        return true;
        return false;
}

usec_t history_entry_length(const HistoryEntry *entry) {
        usec_t length = 0;

        FOREACH(state_time, entry->stays)
                if (state_time->state != STATE_WAITING && state_time->state != STATE_FAILED)
                        length += state_time->length;
        return length;
}

static const char *bounded(Arena *arena, const char *text) {
        if (!text)
                return NULL;
        return text_printable(arena, arena_strndup(arena, text_for_root(arena, text), TEXT_MAX));
}

static HistoryEntry entry_of(Arena *arena, const RepairResult *result) {
        const Statistics *statistics = &result->statistics;
        HistoryEntry entry = {
                .serial = result->serial,
                .id = result->id,
                .time = result->time,
                .result = result->result,
                .message = bounded(arena, result->message),
                .cause = bounded(arena, statistics->cause),
                .remedy = statistics->remedy,
                .from = statistics->from,
                .to = statistics->to,
                .pods_moved = statistics->pods.n,
                .stays = { statistics->stays.items, statistics->stays.n },
        };

        FOREACH(pod, statistics->pods)
                if (entry.pods.n < HISTORY_PODS_MAX)
                        APPEND(arena, entry.pods, bounded(arena, pod->name));
        return entry;
}

History history_with(Arena *arena, const History *history, const RepairResult *result) {
        HistoryEntry entry = entry_of(arena, result);
        Total total = { .result = entry.result, .count = 1, .length = history_entry_length(&entry) };
        History next = {};

        /* The oldest entries make room for the new one. */
        size_t n_kept = MIN(history->entries.n, HISTORY_ENTRIES_MAX - 1);
        for (size_t i = history->entries.n - n_kept; i < history->entries.n; i++)
                APPEND(arena, next.entries, history->entries.items[i]);
        APPEND(arena, next.entries, entry);

        FOREACH(old, history->totals) {
                if (old->result != total.result) {
                        APPEND(arena, next.totals, *old);
                        continue;
                }

                total.count += old->count;
                total.length += old->length;
        }
        APPEND(arena, next.totals, total);
        return next;
}
