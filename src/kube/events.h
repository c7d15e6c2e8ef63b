#pragma once

/* Nobody waits for an Event, and one that is lost is not sent again. */

#include "kube/cluster.h"

/* An Event's message is for people. "lockstepctl fleet --wait" goes by these annotations on it. */
#define EVENT_ANSWER "gpu-lockstep.io/answer" /* to the Node's request: one of the next two */
#define EVENT_ANSWER_TAKEN "taken"
#define EVENT_ANSWER_REFUSED "refused"
#define EVENT_RESULT "gpu-lockstep.io/result" /* a Result's name */
#define EVENT_RESULT_MESSAGE "gpu-lockstep.io/result-message"

void event_post(Cluster *cluster, const Pod *pod, bool warning, const char *reason, const char *message);
void event_post_on_node(Cluster *cluster, bool warning, const char *reason, const char *message, Labels annotations);
