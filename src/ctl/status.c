#include "ctl/status.h"
#include "core/diagnose/circumstances.h"
#include "core/repair/standing.h"
#include "ctl/output.h"
#include "ctl/schemas.h"

static void print_status_json(const DaemonState *s) {
        StatusOutput output = {
                .verdict = s->diagnosis.verdict,
                .remedy = s->diagnosis.remedy,
                .versions = s->diagnosis.versions,
                .findings = { s->diagnosis.findings.items, s->diagnosis.findings.n },
                .state = s->state,
                .since = s->since,
                .reason = s->reason,
                .repair = s->repair_id,
                .paused = s->pause_reason != NULL,
                .pause_reason = s->pause_reason,
                .next_window = s->window_opens,
                .pending = s->pending,
                .last_repair = s->last,
                .blockers = s->blockers,
                .armed = s->armed,
                .to_start = s->to_start,
                .rejected = s->rejections,
                .warnings = s->warnings,
                .outlook = s->outlook,
                .way_back = s->way_back,
                .rollback = s->rollback,
                .soak = s->soak,
                .bridge = s->bridge,
                .next = s->next,
        };

        print_json(status_output_encode(&output));
}

static void print_state(Arena *arena, const DaemonState *s) {
        Colour colour = streq(s->state, "failed") ? COLOUR_BAD : COLOUR_NONE;
        const char *text = s->state;

        if (s->since > 0)
                text = arena_printf(arena, "%s since %s", s->state, with_age(arena, s->since));
        print_field("State", colour, text);

        /* Blockers and findings are printed in full below, so a reason that repeats them is left out. */
        if (!reason_repeats(arena, s->reason, s->blockers, &s->diagnosis))
                print_field("Reason", COLOUR_NONE, s->reason);

        print_field("Next", COLOUR_NONE, s->next);
}

static void print_pending(Arena *arena, const PendingOutput *pending) {
        if (pending->since == 0)
                return;

        print_field("Pending", COLOUR_NONE,
                    arena_printf(arena, "%s, since %s", or_else(pending->version, "unknown"),
                                 with_age(arena, pending->since)));
        if (pending->too_young_until > 0)
                print_field(NULL, COLOUR_NONE,
                            arena_printf(arena, "It is too young for MinAge= until %s.",
                                         timestamp_format(arena, pending->too_young_until)));
        if (pending->no_way_back)
                print_field(NULL, COLOUR_WARNING,
                            arena_printf(arena, "A rollback from it would not be possible: %s.", pending->no_way_back));
}

static void print_soak(Arena *arena, const SoakOutput *soak) {
        if (!soak->version)
                return;

        print_field("Soak", COLOUR_NONE,
                    arena_printf(arena, "%s, since %s", soak->version, with_age(arena, soak->since)));
        if (soak->until > 0)
                print_field(NULL, COLOUR_NONE,
                            arena_printf(arena, "This node is a canary. If it stays well, it passes on %s.",
                                         timestamp_format(arena, soak->until)));
}

static void print_bridge(Arena *arena, const BridgeOutput *bridge) {
        if (bridge->status == BRIDGE_FAILED)
                print_field("Bridge", COLOUR_BAD, arena_printf(arena, "failed: %s", bridge->failure));
        else if (bridge->since > 0)
                print_field("Bridge", COLOUR_WARNING,
                            arena_printf(arena, "in use; the reload has been due since %s",
                                         with_age(arena, bridge->since)));
        else if (bridge->status != BRIDGE_DOWN)
                print_field("Bridge", COLOUR_NONE, name_of(&bridge_status_names, bridge->status));
}

static void print_way_back(Arena *arena, const DaemonState *s) {
        const RollbackOutput *rollback = &s->rollback;

        if (!rollback->to) {
                print_field("Way back", COLOUR_NONE, s->way_back);
                return;
        }

        print_field("Rollback", COLOUR_WARNING,
                    arena_printf(arena, "from %s to %s", or_else(rollback->from, "unknown"), rollback->to));
        print_field(NULL, COLOUR_NONE, rollback->cause);
}

static void print_rejections(Arena *arena, RejectedOutputs rejections) {
        FOREACH(rejection, rejections)
                print_field("Rejected", COLOUR_NONE,
                            arena_printf(arena, "%s%s (%s)", rejection->version,
                                         rejection->fleet ? " in the fleet" : "", rejection->reason));
}

/* Whoever reads this has run `status` already. */
static void print_findings_without_referral(Arena *arena, const Diagnosis *diagnosis) {
        Diagnosis shown = {};

        FOREACH(finding, diagnosis->findings) {
                Finding copy = *finding;

                copy.advice = text_replace(arena, or_else(finding->advice, ""), ADVICE_SEE_STATUS, "");
                APPEND(arena, shown.findings, copy);
        }
        print_findings(&shown);
}

static void print_status(Arena *arena, const DaemonState *s) {
        Diagnosis shown = s->diagnosis;

        if (strings_contain(s->armed, "reboot"))
                shown.remedy = REMEDY_REBOOT;

        print_diagnosis(&shown);
        print_state(arena, s);
        print_armed(arena, s->armed);
        print_field("Paused", COLOUR_WARNING, s->pause_reason);
        print_field("Window", COLOUR_NONE, s->window);
        print_bridge(arena, &s->bridge);
        print_pending(arena, &s->pending);
        print_soak(arena, &s->soak);
        print_way_back(arena, s);
        print_rejections(arena, s->rejections);

        if (s->to_start.n > 0) {
                print_field("To start", COLOUR_WARNING, strings_join(arena, s->to_start, ", "));
                print_field(NULL, COLOUR_NONE,
                            "A repair stopped these. Those that are down are started once the driver works.");
        }
        FOREACH(warning, s->warnings)
                print_field("Warning", COLOUR_WARNING, warning->message);

        if (s->last.id && !streq(s->state, "failed")) {
                print_field("Last", COLOUR_NONE,
                            arena_printf(arena, "%s on %s", s->last.result, with_age(arena, s->last.time)));
                print_field(NULL, COLOUR_NONE, s->last.message);
        }

        print_blockers(s->blockers);
        print_findings_without_referral(arena, &s->diagnosis);
}

void status_print(const Invocation *in, const DaemonState *state) {
        if (in->json)
                print_status_json(state);
        else
                print_status(in->arena, state);
}

int command_status(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        DaemonState state;

        int r = daemon_connect_and_read(in->arena, &bus, &state);
        if (r < 0)
                return EXIT_FAILURE;

        status_print(in, &state);
        return EXIT_SUCCESS;
}
