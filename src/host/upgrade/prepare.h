#pragma once

/* What can be tried of a downloaded upgrade with nobody disturbed, so that a driver that cannot work costs no drain. */

#include "core/upgrade/packages.h"
#include "host/probe.h"

/* In the survey, after the download. Returns a blocker, or NULL. */
const char *prepare_trial(const Probe *p, Packages installed, const Pending *pending);
/* Just before the install: lets it use the trial's build. And after it, whatever came of it. */
void prepare_before_install(const Pending *pending);
void prepare_after_install(const Pending *pending);
/* Removes all that a trial has left. For when nothing waits any more, and when the gate is lifted. */
void prepare_forget(void);
