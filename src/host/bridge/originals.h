#pragma once

/* Which of the installed files a job needs from the loaded driver. No package manager is asked, so this also holds for
 * the .run installer. */

#include "host/probe.h"

typedef struct Original {
        const char *path; /* with no link in it */
        const char *name; /* in the kept folder */
        Strings aliases;  /* other names of a library, such as its soname */
} Original;

typedef LIST(Original) Originals;

/* The module and the libraries have to be in step. */
Originals originals_find(const Probe *p);
