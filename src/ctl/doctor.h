#pragma once

/* lockstepctl doctor: doctor.c checks the host, and doctor-fleet.c checks Kubernetes, Slurm and FleetLock. */

#include "ctl/schemas.h"
#include "ctl/site.h"

typedef struct Doctor {
        Arena *arena;
        const Root *root;
        const Site *site;
        bool has_service;  /* it has answered on the bus */
        bool is_repairing; /* by the service's word, which then has the blockers too */
        DoctorOutput output;
} Doctor;

/* Records one check's result. The fix is dropped if the check passed. */
void doctor_note(Doctor *doctor, const char *name, Health health, const char *fix, const char *format, ...)
        _printf_(5, 6);
void doctor_examine_cluster(Doctor *doctor);
void doctor_examine_slurm(Doctor *doctor);
void doctor_examine_lock(Doctor *doctor);
