#include "core/fleet/drain-hooks.h"
#include "core/fleet/kubernetes.h"
#include "core/fleet/slots.h"

/* The hooks' jobs end before a pod is evicted, and the restore hooks run before the node is uncordoned. */
static const Scheduler *const all_schedulers[] = {
        &drain_hooks_scheduler,
        &kubernetes_scheduler,
};

static const Coordinator *const all_coordinators[] = {
        &slots_coordinator,
};

const Schedulers schedulers = { all_schedulers, ELEMENTSOF(all_schedulers) };
const Coordinators coordinators = { all_coordinators, ELEMENTSOF(all_coordinators) };
