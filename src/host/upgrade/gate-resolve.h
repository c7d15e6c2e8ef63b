#pragma once

/* The part of a survey that finds the one transaction to wait behind the gate. */

#include "host/probe.h"
#include "host/upgrade/manager.h"

typedef struct Survey {
        const Probe *probe;
        const Choice *choice;
        const PackageManager *manager;
        Packages installed;
        Deferral deferral;
        Offers offers;
        Ages ages;
} Survey;

Market survey_market(const Survey *survey);
/* Chooses a version, then resolves and judges the changes. Whatever goes wrong becomes the blocker. Returns whether
 * they are to be installed, as opposed to only reported. */
bool survey_resolve(Survey *survey, Pending *pending);
