#pragma once

#include "base/bus.h"

/* Calls the handler at once for root, and for anybody else once polkit has granted the action. */
int polkit_authorize(sd_bus_message *call, const char *action, sd_bus_message_handler_t handler, void *userdata,
                     sd_bus_error *error);
