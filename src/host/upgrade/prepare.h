#pragma once

/* Tests a downloaded upgrade with nobody disturbed, so that a driver that cannot work costs no drain. */

#include "host/driver/modinfo.h"
#include "host/probe.h"

/* In the survey, after the download. Returns a blocker, or NULL. */
const char *prepare_upgrade(const Probe *p, const Pending *pending);
/* Just before the install: offers DKMS the test builds, until build_reuse_withdraw(). They stay on the disk, for an
 * install that has to be tried again. */
void prepare_before_install(const Pending *pending);
/* Removes the unpacked files and the test builds. For when nothing waits any more, and when the gate is lifted. */
void prepare_forget(void);

/* Why that version of the driver could not run this host's GPUs, or NULL. It goes by the list of GPUs in `unpacked`,
 * and by the new module unless that is NULL. What is not known is no blocker. Exported for the tests. */
const char *support_blocker(const Probe *p, const Root *unpacked, const char *version, const Modinfo *info);
