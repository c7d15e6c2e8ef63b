#pragma once

/* The test build: a DKMS build of a driver that is not installed yet, which changes nothing on the host.
 *
 * It runs in a sandboxed unit, once for each kernel. FOLDER/RELEASE then has its log, its result and its modules, which
 * are neither signed nor compressed, with their checksums. The result holds until one of the build's inputs changes:
 * the kernel's headers, the toolchain or DKMS's settings. A build that ran out of room, memory or time says nothing of
 * the driver, so it is repeated after a delay.
 *
 * The install can reuse the modules in place of compiling them. DKMS's tree cannot be filled beforehand, since Debian's
 * and Ubuntu's packages remove whatever it has of their version. So one of DKMS's override files in /etc/dkms replaces
 * the make command, and DKMS does all the rest as ever. That file is a link into /run, which a power cut leaves
 * dangling, and it has no effect once this process has ended. */

#include "base/root.h"
#include "core/diagnose/driver.h"

typedef struct TestBuild {
        const char *folder;         /* has a folder for each kernel's result */
        const char *sources;        /* stands for /usr/src */
        const char *name, *version; /* of the source in there */
        const char *release;
        const char *search_path; /* the PATH that the install will have */
        uint64_t room;           /* that the build takes while it runs */
} TestBuild;

/* Builds the module, unless the result with today's headers and toolchain is known. Returns a blocker, or NULL. */
const char *test_build_run(Arena *arena, const TestBuild *build);
/* Whether it has been built with today's headers and toolchain. */
bool test_build_is_current(Arena *arena, const TestBuild *build);
/* The name of a package among the changes that is an input of the build, or NULL. */
const char *build_input_among(Changes changes);

/* If that fails, DKMS compiles. */
void build_reuse_offer(Arena *arena, const TestBuild *build);
/* Takes back every offer, even those of an earlier boot. */
void build_reuse_withdraw(void);

/* Exported for the tests. */

/* Changes whenever one of the inputs does. */
uint64_t build_inputs_stamp(const Root *root, const char *release, const char *search_path);
/* Takes the signatures off a module's file. */
int module_unsign(const char *path);
