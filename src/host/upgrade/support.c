#include <inttypes.h>

#include "core/diagnose/faults.h"
#include "core/diagnose/gpus.h"
#include "host/driver/modinfo.h"
#include "host/driver/supported-gpus.h"
#include "host/upgrade/support.h"

/* The host's facts, with what the new driver's list says of each GPU in place of what the installed one's does. */
static DriverFacts facts_by_new_list(const Probe *p, const Root *unpacked, const char *version) {
        DriverFacts facts = *p->facts;

        facts.gpus.items = NULL;
        facts.gpus.n = 0;
        facts.unreadable.items = NULL;
        facts.unreadable.n = 0;

        FOREACH(gpu, p->facts->gpus) {
                Gpu unlisted = *gpu;

                unlisted.listed = (Support){};
                APPEND(p->arena, facts.gpus, unlisted);
        }

        supported_gpus_read(&(Probe){ unpacked, p->arena, &facts }, version);
        return facts;
}

/* A GPU that is in service comes before one that is not. */
static const Gpu *unfit_gpu(const DriverFacts *facts, const Module *module) {
        const Gpu *found = NULL;

        FOREACH(gpu, facts->gpus) {
                if (gpu_is_passed_through(gpu) || gpu_unfit_for(facts, gpu, module) == UNFIT_NOT)
                        continue;
                if (gpu_is_bound(gpu) && !gpu->excluded)
                        return gpu;
                if (!found)
                        found = gpu;
        }
        return found;
}

const char *support_blocker(const Probe *p, const Root *unpacked, const char *version, const char *module_path) {
        DriverFacts facts = facts_by_new_list(p, unpacked, version);
        Module module = { .version = version, .open = facts.disk.open };
        Modinfo info;

        if (module_path && modinfo_read(p->arena, module_path, &info) >= 0) {
                module.open = modinfo_is_open(&info);
                module.aliases = info.aliases;
        } else if (module_serves_gpus(&facts, &(Module){ .version = version, .open = !module.open }))
                /* The upgrade may change the flavour. */
                return NULL;

        if (module_serves_gpus(&facts, &module))
                return NULL;

        const Gpu *gpu = unfit_gpu(&facts, &module);
        assert(gpu);

        return arena_printf(p->arena, "Driver %s cannot run GPU %s (device %04" PRIx64 "): %s.", version, gpu->address,
                            gpu->device, unfit_cause(p->arena, gpu, gpu_unfit_for(&facts, gpu, &module)));
}
