#include "base/paths.h"
#include "daemon/worker/worker.h"
#include "host/hooks.h"
#include "host/kubelet.h"
#include "host/observe.h"
#include "host/slurmd.h"

Reply work_probe(const Root *root, ActionType type, const char *target, Strings arguments) {
        Reply reply = { .status = STATUS_DONE,
                        .kubelet = kubelet_find(root),
                        .has_slurmd = slurmd_find(root).present,
                        .hooks = hooks_find(&(Root){ .arena = root->arena }, configuration_directory()) };

        if (type == ACTION_PROBE_USAGE) {
                reply.usage = observe_usage(root, arguments);
                return reply;
        }

        const Root cached = {
                .arena = root->arena,
                .folder = root->folder,
                .cache = arena_printf(root->arena, "%s/" MODULE_CACHE, runtime_directory()),
                .fills_cache = true,
        };

        if (!strings_contain(arguments, PROBE_IN_FULL) && observe_early_mismatch(&cached, &reply.driver)) {
                reply.status = STATUS_DEFERRED;
                return reply;
        }

        reply.driver = observe_driver(&cached);
        if (streq(target, WITH_REBOOT_REQUEST))
                reply.driver.reboot_required = reply.driver.transaction.sign ? ANSWER_NO : observe_reboot_request(root);
        return reply;
}
