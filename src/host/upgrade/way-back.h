#pragma once

/* The way back: the installed driver's packages, saved before an upgrade since archives drop old versions. */

#include "core/facts/action.h"
#include "core/upgrade/packages.h"
#include "host/probe.h"

/* In each survey: saves what is installed, unless that is saved already. Returns why there would be no way back from
 * the pending upgrade, as a clause; or NULL. */
const char *way_back_save(const Probe *p, Packages installed, const Pending *pending, Strings rejected);
/* Fills in the facts' `saved`. It runs no program. */
void probe_way_back(const Probe *p);
/* Installs the saved packages of that version, whatever state an install has left. It may be run again after a power
 * cut. Only STATUS_FAILED means that packages may be half changed. */
Status way_back_restore(const char *name, Error *error);
/* The releases of the kernels that must stay installed for a saved set to be of use. It runs no program. */
Strings way_back_kernels(const Probe *p);
