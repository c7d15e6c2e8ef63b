#include "core/fleet/drain-hooks.h"
#include "core/fleet/kubernetes/scheduler.h"
#include "core/fleet/kubernetes/slots.h"
#include "core/fleet/lock.h"
#include "core/fleet/slurm/reservations.h"
#include "core/fleet/slurm/scheduler.h"
#include "core/upgrade/rollout.h"

/* The hooks' jobs end before a pod is evicted, and the restore hooks run before the node is uncordoned. */
static const Scheduler *const all_schedulers[] = {
        &drain_hooks_scheduler,
        &slurm_scheduler,
        &kubernetes_scheduler,
};

/* A canary has its seat before it takes a slot, and a rejection is written before the slot is freed. */
static const Coordinator *const all_coordinators[] = {
        &rollout_coordinator,
        &slots_coordinator,
        &reservations_coordinator,
        &lock_coordinator,
};

const Schedulers schedulers = { all_schedulers, ELEMENTSOF(all_schedulers) };
const Coordinators coordinators = { all_coordinators, ELEMENTSOF(all_coordinators) };
