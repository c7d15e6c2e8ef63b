#include "daemon/bus/object.h"
#include "base/log.h"
#include "daemon/bus/methods.h"
#include "daemon/bus/polkit.h"
#include "daemon/bus/values.h"

typedef struct TextProperty {
        const char *name;
        const char *value;
} TextProperty;

typedef LIST(TextProperty) TextProperties;

/* Every property of the type "s", always in the same order. No value is NULL. */
static TextProperties text_properties(Arena *arena, const View *v) {
        const TextProperty all[] = {
                { "Verdict", name_of(&verdict_names, v->diagnosis.verdict) },
                { "Remedy", name_of(&remedy_names, v->diagnosis.remedy) },
                { "State", name_of(&state_names, v->state) },
                { "Reason", v->reason },
                { "Next", v->next },
                { "LoadedVersion", v->diagnosis.versions.loaded },
                { "DiskVersion", v->diagnosis.versions.on_disk },
                { "LibraryVersion", v->diagnosis.versions.libraries },
                { "RepairId", v->repair_id },
                { "PauseReason", v->pause_reason },
                { "Window", v->window },
                { "PendingVersion", v->pending_version },
                { "NoWayBackReason", v->no_way_back },
                { "WayBackVersion", v->way_back },
                { "RollbackFromVersion", v->rollback.from },
                { "RollbackToVersion", v->rollback.to },
                { "RollbackCause", v->rollback.cause },
                { "SoakVersion", v->soak_version },
                { "Outlook", name_of(&outlook_names, v->outlook) },
                { "Bridge", name_of(&bridge_status_names, v->bridge) },
                { "BridgeFailure", v->bridge_failure },
        };
        TextProperties list = {};

        FOREACH_ELEMENT(property, all)
                APPEND(arena, list, { .name = property->name, .value = or_else(property->value, "") });
        return list;
}

static const View *view_of(const void *userdata) {
        const Manager *m = userdata;

        return &m->public_view;
}

/* For the properties that may have private details. Anybody can receive a signal, whoever's call has led to it. */
static const View *view_for_reader(sd_bus_message *reply, const void *userdata) {
        const Manager *m = userdata;
        sd_bus_message *call = sd_bus_get_current_message(sd_bus_message_get_bus(reply));

        if (!call || sd_bus_message_is_signal(reply, NULL, NULL))
                return &m->public_view;
        return caller_is_root(call) > 0 ? &m->view : &m->public_view;
}

/* Declares an sd_bus_property_get_t. */
#define GETTER(name)                                                                                \
        static int name(sd_bus *bus, const char *path, const char *interface, const char *property, \
                        sd_bus_message *reply, void *userdata, sd_bus_error *error)

GETTER(get_text) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        TextProperties texts = text_properties(arena, view_of(userdata));
        const char *value = NULL;

        FOREACH(text, texts)
                if (streq(text->name, property))
                        value = text->value;

        assert(value);
        return sd_bus_message_append(reply, "s", value);
}

GETTER(get_reason) {
        return sd_bus_message_append(reply, "s", view_for_reader(reply, userdata)->reason);
}

GETTER(get_rollback_cause) {
        return sd_bus_message_append(reply, "s", view_for_reader(reply, userdata)->rollback.cause);
}

GETTER(get_outlook) {
        return sd_bus_message_append(reply, "s", name_of(&outlook_names, manager_outlook(userdata)));
}

GETTER(get_paused) {
        return sd_bus_message_append(reply, "b", view_of(userdata)->pause_reason != NULL);
}

GETTER(get_since) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->since);
}

GETTER(get_window_opens) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->window_opens);
}

GETTER(get_pending_since) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->pending_since);
}

GETTER(get_pending_ripe_at) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->pending_ripe_at);
}

GETTER(get_soak_since) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->soak_since);
}

GETTER(get_soak_until) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->soak_until);
}

GETTER(get_bridged_since) {
        return sd_bus_message_append(reply, "t", view_of(userdata)->bridged_since);
}

GETTER(get_last_repair) {
        const RepairResult *last = &view_for_reader(reply, userdata)->last;

        return sd_bus_message_append(reply, "(ssst)", last->id, name_of(&result_names, last->result), last->message,
                                     last->time);
}

GETTER(get_findings) {
        return append_findings(reply, &view_of(userdata)->diagnosis);
}

GETTER(get_blockers) {
        return append_blockers(reply, view_for_reader(reply, userdata)->blockers);
}

GETTER(get_armed) {
        return bus_append_strings(reply, view_of(userdata)->armed);
}

GETTER(get_to_start) {
        return bus_append_strings(reply, view_of(userdata)->to_start);
}

GETTER(get_rejections) {
        return append_rejections(reply, view_of(userdata)->rejections);
}

GETTER(get_fleet_rejections) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return bus_append_strings(reply, view_fleet_rejections(arena, view_of(userdata)));
}

GETTER(get_warnings) {
        return append_warnings(reply, view_of(userdata)->warnings);
}

#define PROPERTY(name, signature, getter) \
        SD_BUS_PROPERTY(name, signature, getter, 0, SD_BUS_VTABLE_PROPERTY_EMITS_CHANGE)

/* Arguments have names from systemd 242 on. bus_method() decides who may call. */
#ifdef SD_BUS_METHOD_WITH_NAMES
#define METHOD(name, in, in_names, out, out_names) \
        SD_BUS_METHOD_WITH_NAMES(name, in, in_names, out, out_names, bus_method, SD_BUS_VTABLE_UNPRIVILEGED)
#define SIGNAL(name, out, out_names) SD_BUS_SIGNAL_WITH_NAMES(name, out, out_names, 0)
#else
#define METHOD(name, in, in_names, out, out_names) SD_BUS_METHOD(name, in, out, bus_method, SD_BUS_VTABLE_UNPRIVILEGED)
#define SIGNAL(name, out, out_names) SD_BUS_SIGNAL(name, out, 0)
#endif

static const sd_bus_vtable vtable[] = {
        SD_BUS_VTABLE_START(0),
        PROPERTY("Verdict", "s", get_text),
        PROPERTY("Remedy", "s", get_text),
        PROPERTY("State", "s", get_text),
        PROPERTY("Reason", "s", get_reason),
        PROPERTY("LoadedVersion", "s", get_text),
        PROPERTY("DiskVersion", "s", get_text),
        PROPERTY("LibraryVersion", "s", get_text),
        PROPERTY("RepairId", "s", get_text),
        PROPERTY("PauseReason", "s", get_text),
        PROPERTY("Paused", "b", get_paused),
        PROPERTY("Window", "s", get_text),
        PROPERTY("PendingVersion", "s", get_text),
        PROPERTY("StateChangeTimestamp", "t", get_since),
        PROPERTY("NextWindowTimestamp", "t", get_window_opens),
        PROPERTY("PendingTimestamp", "t", get_pending_since),
        PROPERTY("Findings", "a(ssss)", get_findings),
        PROPERTY("Blockers", "a(ssss)", get_blockers),
        PROPERTY("LastRepair", "(ssst)", get_last_repair),
        PROPERTY("ArmedOptions", "as", get_armed),
        PROPERTY("ToStart", "as", get_to_start),
        PROPERTY("RejectedVersions", "a(ss)", get_rejections),
        PROPERTY("Warnings", "a(ss)", get_warnings),
        PROPERTY("Outlook", "s", get_outlook),
        PROPERTY("TooYoungUntilTimestamp", "t", get_pending_ripe_at),
        PROPERTY("NoWayBackReason", "s", get_text),
        PROPERTY("WayBackVersion", "s", get_text),
        PROPERTY("RollbackFromVersion", "s", get_text),
        PROPERTY("RollbackToVersion", "s", get_text),
        PROPERTY("RollbackCause", "s", get_rollback_cause),
        PROPERTY("SoakVersion", "s", get_text),
        PROPERTY("SoakStartTimestamp", "t", get_soak_since),
        PROPERTY("SoakEndTimestamp", "t", get_soak_until),
        PROPERTY("FleetRejectedVersions", "as", get_fleet_rejections),
        PROPERTY("Bridge", "s", get_text),
        PROPERTY("BridgeFailure", "s", get_text),
        PROPERTY("BridgedTimestamp", "t", get_bridged_since),
        PROPERTY("Next", "s", get_text),

        METHOD("Check", "", "", "ss" BUS_ENTRIES, "verdict\0remedy\0findings\0"),
        METHOD("GetDetails", "", "", "sss" BUS_ENTRIES, "reason\0last_message\0rollback_cause\0blockers\0"),
        METHOD("ListUsers", "", "", BUS_USERS "b", "users\0complete\0"),
        METHOD("Plan", "", "", BUS_PLAN, "remedy\0blocked\0pods\0units\0modules\0blockers\0"),
        METHOD("Repair", "a{sv}", "options\0", "s", "repair_id\0"),
        METHOD("Retry", "", "", "s", "repair_id\0"),
        METHOD("RetryWithOptions", "a{sv}", "options\0", "s", "repair_id\0"),
        METHOD("Rollback", "a{sv}", "options\0", "s", "repair_id\0"),
        METHOD("Disarm", "", "", "", ""),
        METHOD("Reject", "ss", "version\0reason\0", "", ""),
        METHOD("Approve", "s", "version\0", "", ""),
        METHOD("Release", "", "", "", ""),
        METHOD("SetBridge", "b", "up\0", "", ""),
        METHOD("Cancel", "", "", "s", "repair_id\0"),
        METHOD("Pause", "st", "reason\0usec\0", "", ""),
        METHOD("Resume", "", "", "", ""),
        METHOD("ListHistory", "", "", "a(" BUS_HISTORY_ENTRY ")", "attempts\0"),
        METHOD("PackagesChanged", "", "", "", ""),
        SIGNAL("RepairFinished", "sss", "repair_id\0result\0message\0"),
        SD_BUS_VTABLE_END,
};

static int connect_bus(Manager *m) {
        int r = sd_bus_open_system(&m->bus);
        if (r < 0)
                return r;

        r = sd_bus_add_object_vtable(m->bus, NULL, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, vtable, m);
        if (r < 0)
                return r;

        r = sd_bus_attach_event(m->bus, m->event, SD_EVENT_PRIORITY_NORMAL);
        if (r < 0)
                return r;

        /* If the bus restarts, we exit and systemd starts us again. */
        return sd_bus_set_exit_on_disconnect(m->bus, true);
}

int bus_object_publish(Manager *m) {
        int r = connect_bus(m);
        if (r < 0)
                return log_error(r, "Cannot connect to the system bus: %s.", strerror(-r));

        r = sd_bus_request_name(m->bus, LOCKSTEP_BUS_NAME, 0);
        if (r == -EEXIST)
                return log_error(r,
                                 "Cannot take the bus name " LOCKSTEP_BUS_NAME ": another gpu-lockstepd is running.");
        if (r < 0)
                return log_error(r, "Cannot take the bus name " LOCKSTEP_BUS_NAME ": %s.", strerror(-r));
        return 0;
}

static bool same_blockers(const View *a, const View *b) {
        FOREACH(blocker, a->blockers)
                if (!view_has_blocker(b, blocker))
                        return false;
        return a->blockers.n == b->blockers.n;
}

static bool same_warnings(const View *a, const View *b) {
        FOREACH(warning, a->warnings)
                if (!view_has_warning(b, warning))
                        return false;
        return a->warnings.n == b->warnings.n;
}

static bool same_fleet_rejections(Arena *arena, const View *a, const View *b) {
        return strings_equal(view_fleet_rejections(arena, a), view_fleet_rejections(arena, b));
}

static bool is_paused(const View *v) {
        return v->pause_reason != NULL;
}

static bool repair_has_finished(const View *old, const View *now) {
        return old->last.serial != now->last.serial;
}

static Strings changed_properties(Arena *arena, const View *old, const View *now) {
        TextProperties old_texts = text_properties(arena, old);
        TextProperties new_texts = text_properties(arena, now);
        Strings changed = {};
        const struct {
                const char *name;
                bool differs;
        } others[] = {
                { "Paused", is_paused(old) != is_paused(now) },
                { "StateChangeTimestamp", old->since != now->since },
                { "NextWindowTimestamp", old->window_opens != now->window_opens },
                { "PendingTimestamp", old->pending_since != now->pending_since },
                { "Findings", !view_same_findings(old, now) },
                { "Blockers", !same_blockers(old, now) },
                { "LastRepair", repair_has_finished(old, now) },
                { "ArmedOptions", !strings_equal(old->armed, now->armed) },
                { "ToStart", !strings_equal(old->to_start, now->to_start) },
                { "RejectedVersions", !view_same_rejections(old, now) },
                { "Warnings", !same_warnings(old, now) },
                { "TooYoungUntilTimestamp", old->pending_ripe_at != now->pending_ripe_at },
                { "SoakStartTimestamp", old->soak_since != now->soak_since },
                { "SoakEndTimestamp", old->soak_until != now->soak_until },
                { "FleetRejectedVersions", !same_fleet_rejections(arena, old, now) },
                { "BridgedTimestamp", old->bridged_since != now->bridged_since },
        };

        assert(old_texts.n == new_texts.n);
        for (size_t i = 0; i < new_texts.n; i++)
                if (!streq(old_texts.items[i].value, new_texts.items[i].value))
                        APPEND(arena, changed, new_texts.items[i].name);

        FOREACH_ELEMENT(other, others)
                if (other->differs)
                        APPEND(arena, changed, other->name);
        return changed;
}

void bus_object_emit(Manager *m, const View *old) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const View *now = &m->view;

        Strings changed = changed_properties(arena, old, now);
        if (changed.n == 0)
                return;

        char **names = (char **) strings_argv(arena, changed);
        sd_bus_emit_properties_changed_strv(m->bus, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, names);

        if (repair_has_finished(old, now))
                sd_bus_emit_signal(m->bus, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, "RepairFinished", "sss", now->last.id,
                                   name_of(&result_names, now->last.result), m->public_view.last.message);
}
