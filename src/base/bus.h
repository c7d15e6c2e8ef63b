#pragma once

#include <systemd/sd-bus.h>

#define LOCKSTEP_BUS_NAME "io.gpu_lockstep.Manager1"
#define LOCKSTEP_BUS_PATH "/io/gpu_lockstep/Manager1"
#define LOCKSTEP_BUS_ERROR_REFUSED LOCKSTEP_BUS_NAME ".Refused"

/* Destination, path and interface, as sd-bus calls take them. */
#define LOCKSTEP_MANAGER LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME
#define SYSTEMD_BUS_NAME "org.freedesktop.systemd1"
#define SYSTEMD_MANAGER SYSTEMD_BUS_NAME, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"
#define LOGIND_MANAGER "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"

#define _cleanup_bus_ _cleanup_(sd_bus_flush_close_unrefp)
#define _cleanup_message_ _cleanup_(sd_bus_message_unrefp)
#define _cleanup_bus_error_ _cleanup_(sd_bus_error_free)
