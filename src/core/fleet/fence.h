#pragma once

/* The cordons that need no slot. Fence=yes keeps one for as long as the driver fails, which takes nothing out of
 * service. The hold label keeps the one that a repair has left, since a person asks for that. */

#include "core/repair/decision.h"

/* For any scheduler. While the verdict is unknown, neither holds. */
bool fence_is_called_for(const Decision *d);
bool fence_is_over(const Decision *d);
/* Whether our cordon is to outlast the attempt that ends now. */
bool fence_stays(const Decision *d);
/* After each decision that keeps the state. They leave the cordon alone while an attempt has it. */
void fence_sync(Decision *d);
void hold_sync(Decision *d);
