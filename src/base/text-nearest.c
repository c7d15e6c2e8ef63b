/* Finds the word for "did you mean". */

#include <ctype.h>

#include "base/text.h"

#define DISTANCE_MAX 3

/* Levenshtein's distance, ignoring letter case. Only one row of the table is kept. */
static size_t edit_distance(Arena *arena, const char *a, const char *b) {
        size_t n = strlen(b);
        size_t *row = arena_alloc(arena, (n + 1) * sizeof(size_t));

        for (size_t j = 0; j <= n; j++)
                row[j] = j;

        for (; *a; a++) {
                size_t diagonal = row[0];

                row[0]++;
                for (size_t j = 1; j <= n; j++) {
                        bool same = tolower((unsigned char) *a) == tolower((unsigned char) b[j - 1]);
                        size_t substitute = same ? diagonal : diagonal + 1;
                        size_t insert_or_delete = MIN(row[j], row[j - 1]) + 1;

                        diagonal = row[j];
                        row[j] = MIN(substitute, insert_or_delete);
                }
        }
        return row[n];
}

const char *text_nearest(Arena *arena, const char *text, Strings choices) {
        const char *nearest = NULL;
        size_t best = DISTANCE_MAX + 1;

        FOREACH(choice, choices) {
                /* A much longer text cannot be nearer, and would be slow to compare. */
                if (strlen(text) > strlen(*choice) + best)
                        continue;

                size_t distance = edit_distance(arena, text, *choice);
                if (distance < best) {
                        best = distance;
                        nearest = *choice;
                }
        }
        return nearest;
}
