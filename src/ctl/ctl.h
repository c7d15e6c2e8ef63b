#pragma once

#include "base/root.h"
#include "core/repair/request.h"

enum { EXIT_USAGE = 2, EXIT_PROBLEM = 3, EXIT_UNKNOWN = 4 };

/* The command line. */
typedef struct Invocation {
        Arena *arena;
        Strings arguments; /* after the command */
        Root root;
        bool json, wait, watch, yes, policy, busy, slurm;
        const char *kubeconfig, *context, *node;
        Remedy remedy; /* none: the one that the diagnosis gives */
        Options options;
        usec_t span;     /* of --for */
        usec_t deadline; /* of --timeout, on the monotonic clock; USEC_INFINITY if there is none */
} Invocation;

/* Each command returns an exit status. */

/* These need no daemon. Each is in the file of its name. */
int command_check(const Invocation *in);
int command_config(const Invocation *in);
int command_doctor(const Invocation *in);
int command_fleet(const Invocation *in);
int command_manifest(const Invocation *in);
int command_notice(const Invocation *in);
int command_plan(const Invocation *in);
int command_report(const Invocation *in);
int command_users(const Invocation *in);
int command_verify(const Invocation *in);

/* These read from the daemon. Each is in the file of its name. */
int command_history(const Invocation *in);
int command_status(const Invocation *in);
int command_wait(const Invocation *in);

/* These send a request to the daemon. They are in control.c. */
int command_repair(const Invocation *in);
int command_retry(const Invocation *in);
int command_rollback(const Invocation *in);
int command_bridge(const Invocation *in);
int command_cancel(const Invocation *in);
int command_pause(const Invocation *in);
int command_resume(const Invocation *in);
int command_disarm(const Invocation *in);
int command_reject(const Invocation *in);
int command_approve(const Invocation *in);
int command_release(const Invocation *in);
