#include <fcntl.h>

#include "base/bus.h"
#include "base/text.h"
#include "daemon/worker/logind.h"

#define ERROR_IN_PROGRESS "org.freedesktop.login1.OperationInProgress"
#define ROOT_CHECKS_INHIBITORS UINT64_C(1)

int logind_inhibit_shutdown(const char *why, Error *error) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        int fd = -1;

        int r = sd_bus_open_system(&bus);
        if (r >= 0)
                r = sd_bus_call_method(bus, LOGIND_MANAGER, "Inhibit", &failure, &reply, "ssss", "shutdown",
                                       PACKAGE_NAME, why, "block");
        if (r >= 0)
                r = sd_bus_message_read(reply, "h", &fd);
        if (sd_bus_error_has_name(&failure, ERROR_IN_PROGRESS))
                r = -ESHUTDOWN;
        if (r < 0)
                return fail(error, r, "%s", or_else(failure.message, strerror(-r)));

        /* The reply owns the one that came with it. */
        fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        if (fd < 0)
                return fail(error, negative_errno(), "%m");
        return fd;
}

/* logind would not name the inhibitor, lets root past root's own, and before version 248 past them all. */
static int check_inhibitors(sd_bus *bus, Error *error) {
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *what, *who, *why, *mode;
        uint32_t uid, pid;

        int r = sd_bus_call_method(bus, LOGIND_MANAGER, "ListInhibitors", &failure, &reply, NULL);
        if (r >= 0)
                r = sd_bus_message_enter_container(reply, 'a', "(ssssuu)");
        while (r >= 0 && (r = sd_bus_message_read(reply, "(ssssuu)", &what, &who, &why, &mode, &uid, &pid)) > 0)
                if (strstr(what, "shutdown") && startswith(mode, "block"))
                        return fail(error, -EBUSY, "%s (PID %u) inhibits a shutdown: %s", who, pid, why);

        if (r < 0)
                return fail(error, -EIO, "cannot ask logind for inhibitors: %s",
                            or_else(failure.message, strerror(-r)));
        return 0;
}

int logind_reboot(Error *error) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return fail(error, r, "cannot connect to the system bus: %s", strerror(-r));

        r = check_inhibitors(bus, error);
        if (r < 0)
                return r;

        r = sd_bus_call_method(bus, LOGIND_MANAGER, "RebootWithFlags", &failure, NULL, "t", ROOT_CHECKS_INHIBITORS);
        if (sd_bus_error_has_name(&failure, SD_BUS_ERROR_UNKNOWN_METHOD)) {
                sd_bus_error_free(&failure);
                r = sd_bus_call_method(bus, LOGIND_MANAGER, "Reboot", &failure, NULL, "b", false);
        }

        if (sd_bus_error_has_name(&failure, ERROR_IN_PROGRESS))
                r = -ESHUTDOWN;
        if (r < 0)
                return fail(error, r, "logind does not reboot: %s", or_else(failure.message, strerror(-r)));
        return 0;
}
