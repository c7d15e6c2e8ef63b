#pragma once

#include "core/upgrade/upgrade.h"

/* On each verdict: notes the way back, drops a rollback that has lost its reason, and makes one due if somebody has
 * installed a rejected driver. */
void rollback_notice_driver(Decision *d);
/* The saved driver that we may go back to with no request, or NULL. It has to be the one that ran last, unless that is
 * rejected: saved packages outlive the gate, and may be several upgrades old by now. */
const char *way_back_unasked(const Decision *d, const char *ran_last);
