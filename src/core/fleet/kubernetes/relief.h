#pragma once

/* A replica that was evicted elsewhere may land on this broken node, fail to start, and so keep its disruption budget
 * used up for the whole fleet. While the node waits, it evicts such a pod, with no slot and no cordon: the pod loses
 * nothing, and the budget is not charged for it. */

#include "core/repair/decision.h"

/* After each decision that keeps the state. */
void relief_sync(Decision *d);
