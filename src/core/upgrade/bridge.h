#pragma once

/* When the bridge is wanted, and when the kept files have to be brought up to date. */

#include "core/repair/decision.h"

typedef enum BridgeStatus { BRIDGE_DOWN, BRIDGE_CHANGING, BRIDGE_UP, BRIDGE_FAILED } BridgeStatus;

extern const Names bridge_status_names;

/* Needs the driver. With BRIDGE_FAILED, *ret_cause is a clause. */
BridgeStatus bridge_status(const Decision *d, const char **ret_cause);

/* A request holds for the module that was loaded then. */
void bridge_notice_driver(Decision *d);
void bridge_keep_up(Decision *d);
/* A host that is about to be bridged is not broken, so no repair begins until that is known. */
Progress bridge_await(Decision *d);

/* A bridged host stays open until the jobs of its first plan have ended. For later ones, it waits closed. */
void bridge_note_jobs(Decision *d);
bool bridge_waits_for_job(const Decision *d, const Blocker *job);
