#pragma once

#include "core/repair/decision.h"

/* Gives the attempt's Node back. After a repair, it also waits for the node to offer its GPUs, and may fail. */
Progress node_reopen(Decision *d);

/* Notes in the attempt whether the node has a device plugin or a DRA driver now. */
void plugins_note(Decision *d);
