#include <ctype.h>

#include "core/fleet/publish.h"

const char *camel_case(Arena *arena, const char *code) {
        Strings words = text_split(arena, code, "-");

        FOREACH(word, words)
                *word = arena_printf(arena, "%c%s", toupper((unsigned char) **word), *word + 1);
        return strings_join(arena, words, "");
}

static Condition condition_for(Arena *arena, const Diagnosis *diagnosis) {
        Verdict verdict = diagnosis->verdict;
        const Finding *first = diagnosis->findings.items;

        return (Condition){
                /* No driver is no fault, and must not set off the alarms of a node without a GPU. */
                .status = verdict == VERDICT_OK       ? "True" :
                          verdict_is_failing(verdict) ? "False" :
                                                        "Unknown",
                .reason = first                 ? camel_case(arena, first->code) :
                          verdict == VERDICT_OK ? "DriverHealthy" :
                                                  "DriverAbsent",
                .message = text_printable(arena, first ? first->message : diagnosis_headline(arena, diagnosis)),
        };
}

void publish(Decision *d) {
        const Node *node = d->f->cluster.node;

        if (!node)
                return;

        edit_label(d, LABEL_STATE, name_of(&state_names, d->next.state));
        if (d->reason)
                edit_annotation(d, ANNOTATION_REASON,
                                isempty(d->reason) ? NULL : text_printable(d->arena, or_else(d->brief, d->reason)));

        if (d->patch.unschedulable != ANSWER_UNKNOWN || d->patch.labels.n > 0 || d->patch.annotations.n > 0) {
                d->patch.if_version = node->version;
                want(d,
                     (Action){ .type = ACTION_PATCH_NODE, .patch = d->patch, .needs_record = d->patch_needs_record });
                /* The condition would change the version under that write. Its turn comes next. */
                return;
        }

        if (!d->f->diagnosis)
                return;

        Condition now = condition_for(d->arena, d->f->diagnosis);
        bool flips = !streq(now.status, node->condition.status);
        if (flips || !streq(now.reason, node->condition.reason) || !streq(now.message, node->condition.message))
                want(d, (Action){ .type = ACTION_SET_CONDITION, .condition = now, .condition_flips = flips });
}
