#pragma once

/* Lets the DKMS build of an install take the modules of a trial build, in place of compiling them.
 *
 * DKMS's tree cannot be filled beforehand: Debian's and Ubuntu's packages remove whatever it has of their version. So
 * one of DKMS's override files in /etc/dkms replaces the make command, and DKMS does all the rest as ever. That file is
 * a link into /run, which a power cut leaves dangling, and it has no effect once this process has ended. */

#include "host/upgrade/test-build.h"

/* If that fails, DKMS compiles. */
void build_reuse_offer(Arena *arena, const TestBuild *build);
/* Takes back every offer, even those of an earlier boot. */
void build_reuse_withdraw(void);
