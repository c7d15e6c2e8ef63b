#include "host/packages/prepare.h"

const char *prepare_trial(const Probe *p, Packages installed, const Pending *pending) {
        return NULL;
}

void prepare_before_install(const Pending *pending) {
}

void prepare_after_install(const Pending *pending) {
}

void prepare_forget(void) {
}
