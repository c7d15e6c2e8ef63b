#pragma once

#include "core/upgrade/upgrade.h"

void gate_reconcile(Decision *d);
