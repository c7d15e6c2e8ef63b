#pragma once

/* A DKMS build of a driver that is not installed yet, which changes nothing on the host. */

#include "base/error.h"
#include "base/text.h"

typedef struct TestBuild {
        const char *folder;         /* has a folder for each kernel's result */
        const char *sources;        /* stands for /usr/src */
        const char *name, *version; /* of the source in there */
        const char *release;
        uint64_t room; /* that the build takes while it runs */
} TestBuild;

/* Builds the module, unless the result with today's headers and toolchain is known. Returns a blocker, or NULL. */
const char *test_build_run(Arena *arena, const TestBuild *build);
/* Whether it has been built with today's headers and toolchain. */
bool test_build_is_current(Arena *arena, const TestBuild *build);
/* The folder that has its modules, under the names that DKMS installs, neither signed nor compressed. */
const char *test_build_modules(Arena *arena, const TestBuild *build);

/* Takes the signatures off a module's file. */
int module_unsign(const char *path);
