#pragma once

/* When Fence=yes keeps a host closed: for as long as its driver fails. That needs no slot, since it takes nothing out
 * of service. Each scheduler puts up the fence in its own way. */

#include "core/repair/decision.h"

/* While the verdict is unknown, neither holds. */
bool fence_is_called_for(const Decision *d);
bool fence_is_over(const Decision *d);
/* Whether the host is to stay closed after the attempt that ends now. */
bool fence_stays(const Decision *d);
/* A fence that a person has lifted may go up again once the driver has worked. */
void fence_notice_driver(Decision *d);
