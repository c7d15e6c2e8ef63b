#pragma once

#include "base/text.h"

/* Zero is unknown, so a fact that nobody filled in authorises nothing. Compare with the answer that permits the step:
 * "== ANSWER_NO", never "!= ANSWER_YES". */
typedef enum Answer { ANSWER_UNKNOWN, ANSWER_NO, ANSWER_YES } Answer;

extern const Names answer_names;

static inline Answer answer(bool yes) {
        return yes ? ANSWER_YES : ANSWER_NO;
}
