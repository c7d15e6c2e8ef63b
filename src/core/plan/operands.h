#pragma once

/* The GPU Operator's DaemonSets, which stop when a label on the Node changes. */

#include "core/facts/cluster.h"

#define OPERAND_TOOLKIT "nvidia.com/gpu.deploy.container-toolkit"
#define OPERAND_DEVICE_PLUGIN "nvidia.com/gpu.deploy.device-plugin"
#define OPERAND_DRA_DRIVER "nvidia.com/gpu.deploy.dra-driver"

/* Operands are paused stage by stage, and brought back in reverse. */
#define OPERAND_STAGES 3

/* The stage of an operand's label, or -1 for any other label. */
int operand_stage(const char *key);
/* The label that stops this pod, or NULL if it is no operand. */
const char *operand_label(const Pod *pod);
/* The value from before it was paused, or NULL if it is not. */
const char *operand_unpaused_value(Arena *arena, const char *value);
/* The value that pauses an operand, or NULL if it is off or somebody else has paused it. */
const char *operand_paused_value(Arena *arena, const char *value);
