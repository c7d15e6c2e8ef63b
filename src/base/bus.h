#pragma once

#include <systemd/sd-bus.h>

#include "base/text.h"

#define LOCKSTEP_BUS_NAME "io.gpu_lockstep.Manager1"
#define LOCKSTEP_BUS_PATH "/io/gpu_lockstep/Manager1"
#define LOCKSTEP_BUS_ERROR_REFUSED LOCKSTEP_BUS_NAME ".Refused"
#define LOCKSTEP_BUS_ERROR_NOT_SAVED LOCKSTEP_BUS_NAME ".NotSaved"

/* Destination, path and interface, as sd-bus calls take them. */
#define LOCKSTEP_MANAGER LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, LOCKSTEP_BUS_NAME
#define SYSTEMD_BUS_NAME "org.freedesktop.systemd1"
#define SYSTEMD_MANAGER SYSTEMD_BUS_NAME, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"
#define LOGIND_MANAGER "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"

#define _cleanup_bus_ _cleanup_(sd_bus_flush_close_unrefp)
#define _cleanup_message_ _cleanup_(sd_bus_message_unrefp)
#define _cleanup_bus_error_ _cleanup_(sd_bus_error_free)

/* id, time, result, message, cause, remedy, from, to, how many pods, the first of them, the time in each state */
#define BUS_HISTORY_ENTRY "stssssssuasa(st)"

int bus_append_strings(sd_bus_message *m, Strings list);
/* The texts live as long as the message. */
int bus_read_strings(Arena *arena, sd_bus_message *m, Strings *list);
/* {sv} or (sv), with a list of strings for its value. */
int bus_append_named_strings(sd_bus_message *m, char type, const char *name, Strings list);
