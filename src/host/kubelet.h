#pragma once

#include "base/root.h"
#include "core/facts/usage.h"

/* A host is a node if a kubelet runs on it or has left its files, whether or not they can be used. */
Kubelet kubelet_find(const Root *root);
