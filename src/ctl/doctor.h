#pragma once

/* lockstepctl doctor: doctor.c looks at the host, and doctor-cluster.c at the cluster. */

#include "ctl/site.h"

typedef enum Health { HEALTH_OK, HEALTH_WARNING, HEALTH_ERROR, HEALTH_UNKNOWN } Health;

typedef struct Examination {
        const char *name;
        Health health;
        const char *message, *fix;
} Examination;

typedef struct Doctor {
        Arena *arena;
        const Root *root;
        const Site *site;
        LIST(Examination) results;
} Doctor;

void doctor_note(Doctor *doctor, const char *name, Health health, const char *fix, const char *format, ...)
        _printf_(5, 6);
void doctor_examine_cluster(Doctor *doctor);
