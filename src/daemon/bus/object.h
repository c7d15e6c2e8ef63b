#pragma once

#include "daemon/manager.h"

int bus_object_publish(Manager *m);
/* Signals what differs between that view and the manager's. */
void bus_object_emit(Manager *m, const View *old);
