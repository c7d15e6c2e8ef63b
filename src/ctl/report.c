/* lockstepctl report: what a diagnosis reads, and what the service has been told and has done. It needs no service.
 * No file is copied as it is. Each is parsed and written anew, with only what anybody on the host may read. */

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/paths.h"
#include "base/private.h"
#include "base/process.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/observe.h"
#include "host/report.h"
#include "store/config.h"
#include "store/history.h"
#include "store/record-file.h"

#define JOURNAL_FILE "/lockstepctl-journal.txt"
#define JOURNAL_ENTRIES "2000"
#define JOURNAL_TIMEOUT USEC_PER_MINUTE

/* How an error in the configuration begins to quote the line, which may be a misplaced secret. */
#define QUOTE_OF_LINE ", not \""

typedef struct Packer {
        Arena *arena;
        const Root *host;   /* to read from */
        const Root *report; /* to take notes in */
} Packer;

static const char *without_secrets(Arena *arena, const char *text) {
        text = text_for_anybody(arena, text);

        const char *quote = strstr(text, QUOTE_OF_LINE);
        if (!quote)
                return text;
        return arena_printf(arena, "%.*s, not what it has.", (int) (quote - text), text);
}

static void remove_secrets(Arena *arena, Json *json) {
        JsonList items = json_items(arena, json, "");
        Strings keys = json_keys(arena, json);
        const char *text = json_string(json, "");

        FOREACH(item, items)
                remove_secrets(arena, *item);
        FOREACH(key, keys)
                remove_secrets(arena, json_member(json, *key));
        if (text)
                json_object_set_string(json, arena_strdup(arena, without_secrets(arena, text)));
}

static void pack_json(const Packer *p, const char *path, const char *text) {
        _cleanup_json_ Json *json = NULL;
        Error error;

        if (json_parse((Bytes){ text, strlen(text) }, &json, &error) < 0) {
                log_warning("The report lacks %s: %s.", path, error.message);
                return;
        }

        remove_secrets(p->arena, json);
        root_note(p->report, path, json_format(json, true));
}

/* False if it is not there, or cannot be read. */
static bool read_state(const Packer *p, const char *path, size_t limit, Bytes *ret) {
        int r = root_read(p->host, path, limit, ret);

        if (r < 0 && !errno_is_absent(r))
                log_warning("The report lacks %s: %s.", path, describe_errno(r));
        return r >= 0;
}

/* Only the lines that were taken. No setting is a secret, but a comment or a mistake may hold one. */
static void pack_settings(const Packer *p) {
        Layers layers = config_read(p->host, configuration_directory());
        Assignments assignments = {};

        Settings settings = config_trace(p->arena, (Labels){}, (Labels){}, layers, &assignments);
        FOREACH(line, assignments)
                root_note(p->report, line->origin,
                          arena_printf(p->arena, "[%s]\n%s=%s", line->key->section, line->key->name, line->value));

        if (settings.error)
                log_warning("The report lacks the settings that have mistakes. To list them: `lockstepctl config`.");
}

static void pack_record(const Packer *p) {
        const char *path = record_path(p->arena);
        Record record;
        Error error;
        Bytes text;

        if (!read_state(p, path, RECORD_MAX, &text))
                return;

        if (record_parse(p->arena, text, &record, &error) < 0) {
                log_warning("The report lacks %s: %s.", path, error.message);
                return;
        }

        record.statistics.audit = audit_for_anybody(&record.statistics.audit);
        record.last.statistics.audit = audit_for_anybody(&record.last.statistics.audit);
        pack_json(p, path, record_format(p->arena, &record));
}

static void pack_history(const Packer *p) {
        const char *path = history_path(p->arena);
        History history;
        Error error;
        Bytes text;

        if (!read_state(p, path, HISTORY_FILE_MAX, &text))
                return;

        if (history_parse(p->arena, text, &history, &error) < 0) {
                log_warning("The report lacks %s: %s.", path, error.message);
                return;
        }

        history = history_for_anybody(p->arena, &history);
        pack_json(p, path, history_format(p->arena, &history));
}

static const char *format_entry(Arena *arena, const char *line) {
        _cleanup_json_ Json *json = NULL;
        usec_t time;

        if (json_parse((Bytes){ line, strlen(line) }, &json, &(Error){}) < 0)
                return NULL;

        const char *message = json_string(json, LOG_PUBLIC_FIELD);
        if (!message || parse_number(or_else(json_string(json, "__REALTIME_TIMESTAMP"), ""), &time) < 0)
                return NULL;

        return arena_printf(arena, "%s %s: %s", timestamp_format_iso(arena, time),
                            or_else(json_string(json, "_SYSTEMD_UNIT"), "-"), without_secrets(arena, message));
}

/* What hooks and other programs have printed has no public field, and so is left out. */
static void pack_journal(const Packer *p) {
        const Command command = {
                .argv = ARGV("journalctl", "--quiet", "--all", "--output=json", ("--lines=" JOURNAL_ENTRIES),
                             ("--output-fields=_SYSTEMD_UNIT," LOG_PUBLIC_FIELD), "SYSLOG_IDENTIFIER=gpu-lockstep",
                             "_TRANSPORT=journal", "_UID=0"),
                .timeout = JOURNAL_TIMEOUT,
                .errors = ERRORS_DISCARD,
        };
        Strings entries = {};
        Error error;
        Exit exit;

        if (!root_is_live(p->host))
                return;

        if (program_ask(p->arena, command, &exit, &error) < 0) {
                log_warning("The report lacks the journal: %s.", error.message);
                return;
        }

        /* journalctl shows no entry to a user who may not read them, and gives no error. */
        Strings lines = text_split(p->arena, exit.output, "\n");
        if (lines.n == 0 && geteuid() != 0)
                log_warning("The report lacks the journal. Run the command as root to add it.");

        FOREACH(line, lines) {
                const char *entry = format_entry(p->arena, *line);

                if (entry)
                        APPEND(p->arena, entries, entry);
        }
        root_note(p->report, JOURNAL_FILE, strings_join(p->arena, entries, "\n"));
}

int command_report(const Invocation *in) {
        Sightings sightings = {};
        /* Only a module that is really read leaves its stub for the report. */
        const Root root = {
                .arena = in->arena, .folder = in->root.folder, .cache = CACHE_IGNORE, .sightings = &sightings
        };
        const char *path = in->arguments.items[0];
        Error error;

        DriverFacts driver = observe_driver_and_containers(&root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);

        /* The diagnosis goes in too, for what the files cannot show: nvidia-smi, live locks, and what could not be
         * read. */
        _cleanup_json_ Json *json = codec_encode(&diagnosis_schema, &diagnosis);
        root_note(&root, "/lockstepctl-check.json", json_format(json, true));

        const Packer *p = &(Packer){ in->arena, &in->root, &root };
        pack_settings(p);
        pack_record(p);
        pack_history(p);
        pack_journal(p);

        int r = report_write(sightings, path, &error);
        if (r < 0)
                return log_error(EXIT_FAILURE, "No report was written: %s.", error.message);

        if (in->json)
                print_encoded(&report_output_schema, &(ReportOutput){ .file = path });
        else
                printf("Wrote %s. It names pods, units and containers, but has no secrets.\n"
                       "To read it, unpack it into a folder with tar -xpf, then run:\n"
                       "  lockstepctl check --root FOLDER\n",
                       text_printable(in->arena, path));

        FOREACH(file, driver.unreadable)
                log_warning("The report lacks %s: %s.", file->path, file->cause);
        return EXIT_SUCCESS;
}
