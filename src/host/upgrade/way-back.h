#pragma once

/* The way back: the installed driver's packages, saved before an upgrade since archives drop old versions. */

#include "core/facts/action.h"
#include "core/upgrade/packages.h"
#include "host/probe.h"
#include "host/upgrade/saved-set.h"

/* Why no boot would be left with a module of the saved version, as a clause; or NULL. */
const char *way_back_kernel_blocker(const Probe *p, const SavedSet *set);
/* A dry run, so that a hold or a dependency that stands in the way costs no drain. Its result is stored in the set. */
void way_back_check(const Probe *p, SavedSet *set, Packages installed);
/* Fills in the facts' `saved`. It runs no program. */
void probe_way_back(const Probe *p);
/* Installs the saved packages of that version, whatever state an install has left. It may be run again after a power
 * cut. Only STATUS_FAILED means that packages may be half changed. */
Status way_back_restore(const char *name, Error *error);
/* The releases of the kernels that must stay installed for a saved set to be of use. It runs no program. */
Strings way_back_kernels(const Probe *p);
