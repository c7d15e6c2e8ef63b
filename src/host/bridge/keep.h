#pragma once

#include "host/probe.h"

/* Keeps the files of the loaded driver, which has to be the installed one. It adds to what is kept already, and never
 * replaces a kept file: in the middle of an upgrade, a program of that name may be the new one. */
int keep_driver(const Probe *p, Error *error);
