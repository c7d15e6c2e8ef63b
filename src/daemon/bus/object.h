#pragma once

#include "daemon/manager.h"

int bus_object_publish(Manager *m);
/* Signals what differs between that status and root's current one. */
void bus_object_emit(Manager *m, const ServiceStatus *old);
