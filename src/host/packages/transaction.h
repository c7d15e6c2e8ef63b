#pragma once

#include "host/probe.h"

#define AKMODS_LOCK "/run/akmods/akmods.lock"

/* Finds a running package transaction or module build. It takes no lock: unattended-upgrades would give up for the
 * day. The locks of this process do not count. */
void probe_transaction(const Probe *p);

/* Keeps package managers out until this process ends. -EBUSY if one is at work. */
int transaction_lock(Error *error);
/* The same for libzypp's programs alone. Without zypper it does nothing. */
int zypp_lock(Error *error);
