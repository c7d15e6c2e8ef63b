#pragma once

/* When the bridge is wanted, and when the kept files have to be brought up to date. */

#include "core/upgrade/upgrade.h"

typedef enum BridgeStatus { BRIDGE_DOWN, BRIDGE_CHANGING, BRIDGE_UP, BRIDGE_FAILED } BridgeStatus;

extern const Names bridge_status_names;

/* Needs the driver. With BRIDGE_FAILED, *ret_cause is a clause. */
BridgeStatus bridge_status(const Decision *d, const char **ret_cause);

/* A request holds for the module that was loaded then. */
void bridge_notice_driver(Decision *d);
void bridge_reconcile(Decision *d);
