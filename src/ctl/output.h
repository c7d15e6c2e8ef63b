#pragma once

/* Text for people. Everything that goes through here is made printable. */

#include "core/plan.h"
#include "store/codec.h"

typedef enum Colour { COLOUR_NONE, COLOUR_GOOD, COLOUR_WARNING, COLOUR_BAD } Colour;

/* "  Verdict: ok", with the value wrapped under itself. With no label, it goes on under the last one. */
void print_field(const char *label, Colour colour, const char *value);
void print_diagnosis(const Diagnosis *diagnosis);
void print_findings(const Diagnosis *diagnosis);
void print_blockers(Blockers blockers);

/* Cells row by row, the heading first. The last column is wrapped. */
void print_table(Arena *arena, Strings cells, size_t n_columns);

/* Takes the object over. */
void print_json(Json *json);
