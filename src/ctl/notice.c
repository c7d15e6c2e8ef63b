#include <stdio.h>

#include "base/paths.h"
#include "core/repair/notice.h"
#include "ctl/ctl.h"
#include "host/observe.h"

int command_notice(const Invocation *in) {
        Versions versions = observe_versions(&in->root);
        Bytes text = { "", 0 };

        /* At the end of an apt run the daemon still waits for the lock, so what it last wrote may be from before. */
        root_read(&in->root, arena_printf(in->arena, "%s/notice", runtime_directory()), MEBIBYTE, &text);
        if (versions.libraries && !streq(versions.loaded, versions.libraries) && !strstr(text.data, "has failed"))
                text.data = notice_for(in->arena, VERDICT_MISMATCH, &versions, STATE_IDLE);
        else if (strstr(text.data, "(module "))
                text.data = "";

        fputs(text.data, stdout);
        return EXIT_SUCCESS;
}
