#pragma once

#include "base/clock.h"
#include "core/answer.h"
#include "core/selector.h"

typedef enum Mode { MODE_AUTO, MODE_REPORT } Mode;

typedef struct Settings {
        const char *error; /* "FILE:LINE: ..."; no repair starts while there is one */

        Mode mode;
        Strings stop_units;
        usec_t validate_timeout;

        Answer kubernetes; /* unknown: wherever there is a kubelet */
        const char *kubeconfig, *node_name;
        usec_t wait_for_jobs, drain_timeout;
        Selector wait_for_pods; /* empty marks none */
        bool evict_bare_pods, delete_empty_dir_data;

        uint64_t max_unavailable, halt_after_failures;
} Settings;

#define SETTINGS_DEFAULT                                  \
        ((Settings){                                      \
                .validate_timeout = 10 * USEC_PER_MINUTE, \
                .wait_for_jobs = USEC_INFINITY,           \
                .drain_timeout = 30 * USEC_PER_MINUTE,    \
                .max_unavailable = 1,                     \
                .halt_after_failures = 1,                 \
        })
