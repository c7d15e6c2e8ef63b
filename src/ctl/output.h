#pragma once

/* Text for people. Everything that goes through here is made printable. */

#include "base/codec.h"
#include "core/plan/plan.h"

typedef enum Colour { COLOUR_NONE, COLOUR_GOOD, COLOUR_WARNING, COLOUR_BAD } Colour;

/* "  Verdict: ok", with the value wrapped under itself. With no label, it goes on under the last one. */
void print_field(const char *label, Colour colour, const char *value);
void print_diagnosis(const Diagnosis *diagnosis);
void print_findings(const Diagnosis *diagnosis);
void print_blockers(Blockers blockers);
/* The options that requests have armed, by name, with what the drastic ones mean. */
void print_armed(Arena *arena, Strings armed);

/* A NULL cell is shown as a dash. */
#define ADD_ROW(arena, cells, ...)                                 \
        strings_extend(arena, cells,                               \
                       (Strings){ (const char *[]){ __VA_ARGS__ }, \
                                  sizeof((const char *[]){ __VA_ARGS__ }) / sizeof(char *) })
/* Cells row by row, the heading first. On a terminal it fits 80 columns: the last is wrapped, under the row if need be.
 */
void print_table(Arena *arena, Strings cells, size_t n_columns);

/* All that a command has to say: one line, or JSON with the member "message". */
void print_message(bool as_json, const char *message);
/* Takes the object over. */
void print_json(Json *json);
/* "Fri 2026-12-25 06:10:00 UTC; 3min ago" */
const char *with_age(Arena *arena, usec_t time);
