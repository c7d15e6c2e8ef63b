#include "daemon/worker/systemd.h"
#include "base/bus.h"
#include "base/text.h"

/* One of systemd's jobs, followed to its end. */
typedef struct Waiter {
        sd_bus *bus;
        const char *job;
        char *result;
} Waiter;

static void waiter_done(Waiter *w) {
        sd_bus_flush_close_unref(w->bus);
        free(w->result);
}

static int on_job_removed(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Waiter *w = userdata;
        const char *path, *result;
        uint32_t id;

        if (sd_bus_message_read(message, "uoss", &id, &path, NULL, &result) >= 0 && streq(path, w->job) && !w->result)
                w->result = must(strdup(result));
        return 0;
}

/* systemd tells whoever asked for a job, so the match only has to be there before the call. */
static int waiter_open(Waiter *w, Error *error) {
        int r = sd_bus_open_system(&w->bus);
        if (r >= 0)
                r = sd_bus_match_signal(w->bus, NULL, SYSTEMD_MANAGER, "JobRemoved", on_job_removed, w);
        if (r < 0)
                return fail(error, r, "cannot connect to the system bus: %s", strerror(-r));
        return 0;
}

static int waiter_wait(Waiter *w, sd_bus_message *reply, const char *unit, Error *error) {
        int r = sd_bus_message_read(reply, "o", &w->job);

        while (r >= 0 && !w->result) {
                r = sd_bus_process(w->bus, NULL);
                if (r == 0)
                        r = sd_bus_wait(w->bus, UINT64_MAX);
        }
        if (r < 0)
                return fail(error, r, "lost the system bus: %s", strerror(-r));
        if (!matches(w->result, "done skipped"))
                return fail(error, -EIO, "systemd's job ended with \"%s\"; see journalctl -u %s", w->result, unit);
        return 0;
}

static int call_and_wait(Waiter *w, const char *method, const char *unit, Error *error) {
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = sd_bus_call_method(w->bus, SYSTEMD_MANAGER, method, &failure, &reply, "ss", unit, "replace");
        if (r < 0)
                return fail(error, r, "%s", or_else(failure.message, strerror(-r)));
        return waiter_wait(w, reply, unit, error);
}

int systemd_set_active(const char *unit, bool active, Error *error) {
        _cleanup_(waiter_done) Waiter w = {};

        int r = waiter_open(&w, error);
        if (r < 0)
                return r;

        /* A unit that failed during the mismatch may have used up its starts. */
        if (active)
                sd_bus_call_method(w.bus, SYSTEMD_MANAGER, "ResetFailedUnit", NULL, NULL, "s", unit);
        return call_and_wait(&w, active ? "StartUnit" : "StopUnit", unit, error);
}

int systemd_restart(const char *unit, Error *error) {
        _cleanup_(waiter_done) Waiter w = {};

        int r = waiter_open(&w, error);
        if (r < 0)
                return r;
        return call_and_wait(&w, "RestartUnit", unit, error);
}

int systemd_has_failed(const char *unit, Error *error) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_(freep) char *object = NULL, *state = NULL;

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return fail(error, r, "cannot connect to the system bus: %s", strerror(-r));

        r = sd_bus_path_encode("/org/freedesktop/systemd1/unit", unit, &object);
        if (r < 0)
                return fail(error, r, "cannot name %s on the bus: %s", unit, strerror(-r));

        r = sd_bus_get_property_string(bus, SYSTEMD_BUS_NAME, object, "org.freedesktop.systemd1.Unit", "SubState",
                                       &failure, &state);
        if (r < 0)
                return fail(error, r, "%s", or_else(failure.message, strerror(-r)));
        return matches(state, "failed* auto-restart*");
}

static int append_properties(sd_bus_message *m, const Transient *t) {
        const char *kill_mode = t->spares_children ? "process" : "control-group";

        int r = sd_bus_message_open_container(m, 'a', "(sv)");
        if (r < 0)
                return r;

        /* A oneshot's start job lasts until it exits, and has no timeout: nothing kills it halfway. */
        r = sd_bus_message_append(m, "(sv)(sv)(sv)(sv)", "Description", "s", t->description, "Type", "s", "oneshot",
                                  "CollectMode", "s", "inactive-or-failed", "KillMode", "s", kill_mode);
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "(sv)", "ExecStart", "a(sasb)", 1, DAEMON_PATH, 3, DAEMON_PATH, t->option,
                                  t->argument, false);
        if (r < 0)
                return r;

        if (t->environment.n > 0) {
                r = bus_append_named_strings(m, 'r', "Environment", t->environment);
                if (r < 0)
                        return r;
        }

        return sd_bus_message_close_container(m);
}

static int transient_call(sd_bus *bus, const Transient *t, sd_bus_message **ret) {
        _cleanup_message_ sd_bus_message *m = NULL;

        int r = sd_bus_message_new_method_call(bus, &m, SYSTEMD_MANAGER, "StartTransientUnit");
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "ss", t->unit, "fail");
        if (r < 0)
                return r;

        r = append_properties(m, t);
        if (r < 0)
                return r;

        /* No auxiliary units. */
        r = sd_bus_message_append(m, "a(sa(sv))", 0);
        if (r < 0)
                return r;

        *ret = TAKE_PTR(m);
        return 0;
}

int systemd_launch(sd_bus *bus, const Transient *transient) {
        _cleanup_message_ sd_bus_message *call = NULL;

        int r = transient_call(bus, transient, &call);
        if (r < 0)
                return r;
        return sd_bus_send(bus, call, NULL);
}

int systemd_run(const Transient *transient, Error *error) {
        const char *unit = transient->unit;
        _cleanup_(waiter_done) Waiter w = {};
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL, *reply = NULL;

        int r = waiter_open(&w, error);
        if (r < 0)
                return r;

        r = transient_call(w.bus, transient, &call);
        if (r >= 0)
                r = sd_bus_call(w.bus, call, 0, &failure, &reply);

        /* A second start merges into the running job. */
        if (sd_bus_error_has_name(&failure, "org.freedesktop.systemd1.UnitExists"))
                return call_and_wait(&w, "StartUnit", unit, error);
        if (r < 0)
                return fail(error, r, "%s", or_else(failure.message, strerror(-r)));
        return waiter_wait(&w, reply, unit, error);
}
