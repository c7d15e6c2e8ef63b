#pragma once

#include "base/bus.h"

/* Calls the handler at once for root, and for anybody else once polkit has granted the action. */
int polkit_authorize(sd_bus_message *call, const char *action, sd_bus_message_handler_t handler, void *userdata,
                     sd_bus_error *error);
/* Negative if the bus cannot tell. */
int caller_is_root(sd_bus_message *call);
