#pragma once

#include "base/macro.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
