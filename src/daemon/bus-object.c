#include "daemon/bus-object.h"
#include "base/log.h"

static const char *const text_properties[] = {
        "Verdict",     "Remedy",         "State",    "Reason",      "LoadedVersion",
        "DiskVersion", "LibraryVersion", "RepairId", "PauseReason",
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

GETTER(get_since) {
        return sd_bus_message_append(reply, "t", VIEW->since);
}

GETTER(get_last_repair) {
        const Ending *last = &VIEW->last;

        return sd_bus_message_append(reply, "(ssst)", last->id, name_of(&result_names, last->result), last->message,
                                     last->time);
}

GETTER(get_findings) {
        int r = sd_bus_message_open_container(reply, 'a', "(ssss)");

        FOREACH(f, VIEW->diagnosis.findings)
                if (r >= 0)
                        r = sd_bus_message_append(reply, "(ssss)", f->code, name_of(&severity_names, f->severity),
                                                  f->message, f->advice);
        return r < 0 ? r : sd_bus_message_close_container(reply);
}

GETTER(get_blockers) {
        int r = sd_bus_message_open_container(reply, 'a', "(ssss)");

        FOREACH(b, VIEW->blockers)
                if (r >= 0)
                        r = sd_bus_message_append(reply, "(ssss)", b->code, b->object, b->message, b->advice);
        return r < 0 ? r : sd_bus_message_close_container(reply);
}

static int submit(sd_bus_message *message, Manager *m, const Request *request, sd_bus_error *failure) {
        Error error;

        if (manager_request(m, request, &error) < 0) {
                _cleanup_(arena_freep) Arena *arena = arena_new();

                return sd_bus_error_set(failure, LOCKSTEP_BUS_ERROR_REFUSED, text_printable(arena, error.message));
        }
        if (request->verb == VERB_PAUSE || request->verb == VERB_RESUME)
                return sd_bus_reply_method_return(message, NULL);
        return sd_bus_reply_method_return(message, "s", or_else(m->view.repair_id, m->view.last.id));
}

static int read_option(sd_bus_message *message, Options *options, sd_bus_error *failure) {
        const char *name;
        int value;

        int r = sd_bus_message_read(message, "s", &name);
        if (r < 0)
                return r;

        bool *option = option_by_name(options, name);
        if (!option || sd_bus_message_read(message, "v", "b", &value) < 0)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_INVALID_ARGS, "There is no boolean option \"%s\".",
                                         name);

        *option = value;
        return sd_bus_message_exit_container(message);
}

static int method_repair(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_REPAIR };

        int r = sd_bus_message_enter_container(message, 'a', "{sv}");
        while (r >= 0 && (r = sd_bus_message_enter_container(message, 'e', "sv")) > 0)
                r = read_option(message, &request.options, failure);
        return r < 0 ? r : submit(message, userdata, &request, failure);
}

static int method_pause(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_PAUSE };
        uint64_t span;

        int r = sd_bus_message_read(message, "st", &request.reason, &span);
        if (r < 0)
                return r;
        if (strlen(request.reason) > 512)
                return sd_bus_error_set(failure, SD_BUS_ERROR_INVALID_ARGS, "The reason is longer than 512 bytes.");

        request.until = span > 0 && span < USEC_INFINITY ? clock_now(CLOCK_REALTIME) + span : 0;
        return submit(message, userdata, &request, failure);
}

static int method_plain(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        const char *member = sd_bus_message_get_member(message);
        Verb verb = streq(member, "Retry") ? VERB_RETRY : streq(member, "Cancel") ? VERB_CANCEL : VERB_RESUME;

        return submit(message, userdata, &(Request){ .verb = verb }, failure);
}

static int method_packages_changed(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        manager_doubt_driver(userdata);
        return sd_bus_reply_method_return(message, NULL);
}

#define PROPERTY(name, signature, getter) \
        SD_BUS_PROPERTY(name, signature, getter, 0, SD_BUS_VTABLE_PROPERTY_EMITS_CHANGE)

/* With no SD_BUS_VTABLE_UNPRIVILEGED, sd-bus lets only root call a method. */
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
        PROPERTY("StateChangeTimestamp", "t", get_since),
        PROPERTY("Findings", "a(ssss)", get_findings),
        PROPERTY("Blockers", "a(ssss)", get_blockers),
        PROPERTY("LastRepair", "(ssst)", get_last_repair),
        SD_BUS_METHOD("Repair", "a{sv}", "s", method_repair, 0),
        SD_BUS_METHOD("Retry", NULL, "s", method_plain, 0),
        SD_BUS_METHOD("Cancel", NULL, "s", method_plain, 0),
        SD_BUS_METHOD("Pause", "st", NULL, method_pause, 0),
        SD_BUS_METHOD("Resume", NULL, NULL, method_plain, 0),
        SD_BUS_METHOD("PackagesChanged", NULL, NULL, method_packages_changed, 0),
        SD_BUS_SIGNAL("RepairFinished", "sss", 0),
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
                { "Findings", !view_same_findings(old, now) },
                { "Blockers", !same_blockers(old, now) },
                { "LastRepair", old->last.serial != now->last.serial },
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
