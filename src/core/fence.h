#pragma once

/* Fence=yes: a cordon for as long as the driver fails. It takes no slot, since it takes nothing out of service. */

#include "core/decision.h"

/* Whether our cordon is to outlast the attempt that ends now. */
bool fence_stays(const Decision *d);
/* After every step, while no attempt has the Node. */
void fence_tend(Decision *d);
