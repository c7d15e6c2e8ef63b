#pragma once

/* The main module of a driver that is downloaded and not yet installed. */

#include "base/root.h"
#include "host/driver/modinfo.h"

typedef struct NewModule {
        const Modinfo *info; /* NULL if the packages have none that can be read */
        bool signature_is_known;
} NewModule;

/* One from the folder of the test builds, or one that a package has precompiled, for whichever kernel. */
NewModule new_module_find(const Root *unpacked, const char *builds);
