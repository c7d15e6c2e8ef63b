#pragma once

/* What the daemon shows to the outside. It keeps the last verdict and reason while new facts are on their way. */

#include "core/repair/decision.h"
#include "core/repair/notice.h"
#include "core/repair/outlook.h"
#include "core/upgrade/bridge.h"

typedef struct View {
        Arena *arena;
        bool is_public; /* it has nothing that only root may read; the next view is like it */
        bool diagnosed;
        Diagnosis probed; /* with the advice as it was written */
        Diagnosis diagnosis;
        Verdict known_verdict; /* the last that was not unknown, as every package run is */
        State state;
        usec_t since;
        const char *repair_id;
        const char *reason;
        Blockers blockers;
        const char *next;           /* what follows the wait */
        const char *repair_command; /* that all advice in here has been adapted to */
        const char *pause_reason;   /* NULL unless paused */
        RepairResult last;          /* without its tally */
        bool outdated;              /* a request may have lifted the reason, so it is not kept */
        usec_t blocked_since;       /* 0 unless there are blockers */
        const char *configuration_error;
        Strings armed;    /* the options of the repair, by name */
        Strings to_start; /* what we stopped, while it waits for the driver to work */
        Rejections rejections;
        Warnings warnings;

        const char *window;  /* "open" or "shut until ..."; NULL if there is none */
        usec_t window_opens; /* 0 unless it is shut */
        const char *pending_version;
        usec_t pending_since;   /* 0 unless an upgrade waits behind the gate */
        usec_t pending_ripe_at; /* 0 unless MinAge= holds it back */
        const char *no_way_back;

        const char *way_back;
        Rollback rollback;
        const char *soak_version;      /* NULL unless this host soaks as a canary */
        usec_t soak_since, soak_until; /* the second is 0 for a soak with no end */
        Outlook outlook;

        BridgeStatus bridge;
        const char *bridge_failure;
        uint64_t bridge_requests; /* that the status takes into account */
        usec_t bridged_since;     /* 0 unless jobs start only because of the bridge */
} View;

/* Every text in it is printable and its own. The early diagnosis, if any, is shown until the decision has one. */
View view_next(const View *old, const Decision *decision, const Diagnosis *early, Warnings warnings);
void view_done(View *view);

/* The rejected versions that are rejected in the whole fleet. */
Strings view_fleet_rejections(Arena *arena, const View *view);

bool view_same_findings(const View *a, const View *b);
bool view_same_rejections(const View *a, const View *b);
bool view_has_warning(const View *view, const Warning *warning);
/* With any message. */
bool view_is_blocked_by(const View *view, const Blocker *blocker);
bool view_has_blocker(const View *view, const Blocker *blocker);
