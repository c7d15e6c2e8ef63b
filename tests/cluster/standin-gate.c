#include "standin-gate.h"
#include "base/codec.h"
#include "core/upgrade/choice.h"
#include "host/observe.h"

#define FORMAT 1

typedef struct Survey {
        usec_t time;
        const char *installed, *offer, *choice;
} Survey;

#define SELF Survey
static const Schema survey_schema = SCHEMA(NUMBER(time), STRING(installed), STRING(offer), STRING(choice));
#undef SELF

static const char *read_file(Arena *arena, const char *folder, const char *name) {
        Bytes text;

        int r = file_read(arena, arena_printf(arena, "%s/%s", folder, name), MEBIBYTE, &text);
        if (r < 0)
                return NULL;
        return text_trim(arena, text.data);
}

static void write_file(Arena *arena, const char *folder, const char *name, const char *text) {
        if (file_replace(arena_printf(arena, "%s/%s", folder, name), text, 0644) < 0)
                abort();
}

static bool finds_upgrade(Arena *arena, const Survey *survey) {
        Choice choice;

        if (choice_parse(arena, survey->choice, &choice, &(Error){}) < 0)
                abort();
        if (!survey->offer || streq(survey->offer, survey->installed))
                return false;
        return choice_fits(&choice, survey->offer);
}

void standin_gate_survey(const Root *root, const char *folder, const char *choice) {
        DriverFacts driver = observe_versions(root);
        Arena *arena = root->arena;
        Survey survey = {
                .time = clock_now(CLOCK_REALTIME),
                .installed = driver_library_version(&driver),
                .offer = read_file(arena, folder, "offer"),
                .choice = or_else(choice, NULL),
        };

        if (finds_upgrade(arena, &survey))
                write_file(arena, folder, "saved", survey.installed);
        write_file(arena, folder, "survey", codec_format(arena, &survey_schema, FORMAT, &survey));
}

void standin_gate_lift(Arena *arena, const char *folder) {
        unlink(arena_printf(arena, "%s/survey", folder));
}

void standin_gate_probe(Arena *arena, const char *folder, DriverFacts *driver) {
        const char *text = read_file(arena, folder, "survey");
        const char *saved = read_file(arena, folder, "saved");
        Pending *pending = &driver->pending;
        Survey survey = {};

        if (saved)
                APPEND(arena, driver->saved, { .version = saved });
        if (!text)
                return;
        if (codec_parse(arena, &survey_schema, FORMAT, (Bytes){ text, strlen(text) }, &survey, &(Error){}) < 0)
                abort();

        bool same_offer = streq(survey.offer, read_file(arena, folder, "offer"));
        *pending = (Pending){
                .gated = true,
                .current = same_offer && streq(survey.installed, driver_library_version(driver)),
                .surveyed = survey.time,
                .manager = "apt",
                .choice = survey.choice,
        };

        if (!finds_upgrade(arena, &survey))
                return;

        pending->since = survey.time;
        pending->version = survey.offer;
        APPEND(arena, pending->changes, { .name = "nvidia-driver", .from = survey.installed, .to = survey.offer });
}
