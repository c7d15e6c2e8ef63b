#pragma once

/* A bad driver stays out: the gate does not install a version that failed here, or that a person went back from. */

#include "core/repair/record.h"

const Rejection *rejection_find(const Record *record, const char *version);
/* The rejection of what waits behind the gate, or NULL. */
const Rejection *rejection_of_pending(const Record *record, const DriverFacts *driver);
const char *rejection_explain(Arena *arena, const Rejection *rejection);

/* An earlier reason stands, unless this one is a person's. */
void rejection_add(Arena *arena, Record *record, Rejection rejection);
void rejection_replace(Arena *arena, Record *record, Rejection rejection);
void rejection_drop(Arena *arena, Record *record, const char *version);

void rejection_note_validated(Arena *arena, Record *record, const char *version);
/* Rejects the version that was installed before, if the libraries are older now. */
void rejection_note_installed(Arena *arena, Record *record, const Diagnosis *diagnosis);
