#pragma once

#include "base/bus.h"

/* Every method of the bus object. It checks the caller's right first. The userdata is the Manager. */
int bus_method(sd_bus_message *call, void *userdata, sd_bus_error *error);
