#include "daemon/bus/object.h"
#include "base/log.h"
#include "daemon/bus/methods.h"
#include "daemon/bus/values.h"

static const char *const text_properties[] = {
        "Verdict",        "Remedy",   "State",       "Reason", "LoadedVersion",  "DiskVersion",
        "LibraryVersion", "RepairId", "PauseReason", "Window", "PendingVersion",
};

static const char *text_property(const View *v, const char *name) {
        const char *values[ELEMENTSOF(text_properties)] = {
                name_of(&verdict_names, v->diagnosis.verdict),
                name_of(&remedy_names, v->diagnosis.remedy),
                name_of(&state_names, v->state),
                v->reason,
                v->diagnosis.versions.loaded,
                v->diagnosis.versions.on_disk,
                v->diagnosis.versions.libraries,
                v->repair_id,
                v->pause_reason,
                v->window,
                v->pending_version,
        };
        int i = value_of(&(Names){ text_properties, ELEMENTSOF(text_properties) }, name);

        return i < 0 ? "" : or_else(values[i], "");
}

#define GETTER(name)                                                                                \
        static int name(sd_bus *bus, const char *path, const char *interface, const char *property, \
                        sd_bus_message *reply, void *userdata, sd_bus_error *error)
#define VIEW (&((const Manager *) userdata)->view)

GETTER(get_text) {
        return sd_bus_message_append(reply, "s", text_property(VIEW, property));
}

GETTER(get_paused) {
        return sd_bus_message_append(reply, "b", VIEW->pause_reason != NULL);
}

GETTER(get_time) {
        return sd_bus_message_append(reply, "t",
                                     streq(property, "StateChangeTimestamp") ? VIEW->since :
                                     streq(property, "PendingTimestamp")     ? VIEW->pending_since :
                                                                               VIEW->window_opens);
}

GETTER(get_last_repair) {
        const RepairResult *last = &VIEW->last;

        return sd_bus_message_append(reply, "(ssst)", last->id, name_of(&result_names, last->result), last->message,
                                     last->time);
}

GETTER(get_findings) {
        return append_findings(reply, &VIEW->diagnosis);
}

GETTER(get_blockers) {
        return append_blockers(reply, VIEW->blockers);
}

GETTER(get_armed) {
        return bus_append_strings(reply, VIEW->armed);
}

GETTER(get_to_start) {
        return bus_append_strings(reply, VIEW->to_start);
}

GETTER(get_rejections) {
        return append_rejections(reply, VIEW->rejections);
}

GETTER(get_warnings) {
        return append_warnings(reply, VIEW->warnings);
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
        PROPERTY("Reason", "s", get_text),
        PROPERTY("LoadedVersion", "s", get_text),
        PROPERTY("DiskVersion", "s", get_text),
        PROPERTY("LibraryVersion", "s", get_text),
        PROPERTY("RepairId", "s", get_text),
        PROPERTY("PauseReason", "s", get_text),
        PROPERTY("Paused", "b", get_paused),
        PROPERTY("Window", "s", get_text),
        PROPERTY("PendingVersion", "s", get_text),
        PROPERTY("StateChangeTimestamp", "t", get_time),
        PROPERTY("NextWindowTimestamp", "t", get_time),
        PROPERTY("PendingTimestamp", "t", get_time),
        PROPERTY("Findings", "a(ssss)", get_findings),
        PROPERTY("Blockers", "a(ssss)", get_blockers),
        PROPERTY("LastRepair", "(ssst)", get_last_repair),
        PROPERTY("ArmedOptions", "as", get_armed),
        PROPERTY("ToStart", "as", get_to_start),
        PROPERTY("RejectedVersions", "a(ss)", get_rejections),
        PROPERTY("Warnings", "a(ss)", get_warnings),

        METHOD("Check", "", "", "ss" BUS_ENTRIES, "verdict\0remedy\0findings\0"),
        METHOD("ListUsers", "", "", BUS_USERS "b", "users\0complete\0"),
        METHOD("Plan", "", "", BUS_PLAN, "remedy\0blocked\0pods\0units\0modules\0blockers\0"),
        METHOD("Repair", "a{sv}", "options\0", "s", "repair_id\0"),
        METHOD("Retry", "", "", "s", "repair_id\0"),
        METHOD("RetryWithOptions", "a{sv}", "options\0", "s", "repair_id\0"),
        METHOD("Disarm", "", "", "", ""),
        METHOD("Reject", "ss", "version\0reason\0", "", ""),
        METHOD("Approve", "s", "version\0", "", ""),
        METHOD("Cancel", "", "", "s", "repair_id\0"),
        METHOD("Pause", "st", "reason\0usec\0", "", ""),
        METHOD("Resume", "", "", "", ""),
        METHOD("ListHistory", "", "", "a(" BUS_HISTORY_ENTRY ")", "attempts\0"),
        METHOD("PackagesChanged", "", "", "", ""),
        SIGNAL("RepairFinished", "sss", "repair_id\0result\0message\0"),
        SD_BUS_VTABLE_END,
};

int bus_object_publish(Manager *m) {
        int r = sd_bus_open_system(&m->bus);
        if (r >= 0)
                r = sd_bus_add_object_vtable(m->bus, NULL, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, vtable, m);
        if (r >= 0)
                r = sd_bus_attach_event(m->bus, m->event, SD_EVENT_PRIORITY_NORMAL);
        /* systemd starts us again, on the new bus. */
        if (r >= 0)
                r = sd_bus_set_exit_on_disconnect(m->bus, true);
        if (r < 0)
                return log_error(r, "Cannot connect to the system bus: %s.", strerror(-r));

        r = sd_bus_request_name(m->bus, LOCKSTEP_BUS_NAME, 0);
        if (r < 0)
                return log_error(r, "Cannot take the bus name " LOCKSTEP_BUS_NAME ": %s.",
                                 r == -EEXIST ? "another gpu-lockstepd is running" : strerror(-r));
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

void bus_object_emit(Manager *m, const View *old) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const View *now = &m->view;
        Strings changed = {};
        const struct {
                const char *name;
                bool differs;
        } others[] = {
                { "Paused", !old->pause_reason != !now->pause_reason },
                { "StateChangeTimestamp", old->since != now->since },
                { "NextWindowTimestamp", old->window_opens != now->window_opens },
                { "PendingTimestamp", old->pending_since != now->pending_since },
                { "Findings", !view_same_findings(old, now) },
                { "Blockers", !same_blockers(old, now) },
                { "LastRepair", old->last.serial != now->last.serial },
                { "ArmedOptions", !strings_equal(old->armed, now->armed) },
                { "ToStart", !strings_equal(old->to_start, now->to_start) },
                { "RejectedVersions", !view_same_rejections(old, now) },
                { "Warnings", !same_warnings(old, now) },
        };

        FOREACH_ELEMENT(name, text_properties)
                if (!streq(text_property(old, *name), text_property(now, *name)))
                        APPEND(arena, changed, *name);
        FOREACH_ELEMENT(other, others)
                if (other->differs)
                        APPEND(arena, changed, other->name);
        if (changed.n == 0)
                return;

        APPEND(arena, changed, NULL);
        sd_bus_emit_properties_changed_strv(m->bus, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, (char **) changed.items);
        if (old->last.serial != now->last.serial)
                sd_bus_emit_signal(m->bus, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME, "RepairFinished", "sss", now->last.id,
                                   name_of(&result_names, now->last.result), now->last.message);
}
