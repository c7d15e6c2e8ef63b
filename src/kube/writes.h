#pragma once

/* The actions that go to the API server. */

#include "kube/cluster.h"

typedef struct Write Write;

typedef void (*WriteDone)(Status status, const char *detail, usec_t retry_after, void *userdata);

/* done is called once, and has to free the write. */
Write *write_start(Cluster *cluster, const Action *action, WriteDone done, void *userdata);
Write *write_free(Write *write);
