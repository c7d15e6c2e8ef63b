#include "host/packages/way-back.h"

const char *way_back_save(const Probe *p, Packages installed, const Pending *pending) {
        return "this package manager's packages cannot be saved";
}

void probe_way_back(const Probe *p) {
}

Status way_back_restore(const char *version, Error *error) {
        return fail(error, STATUS_REFUSED, "The packages of driver %s are not saved", version);
}

Strings way_back_kernels(const Probe *p) {
        return (Strings){};
}

void way_back_forget(void) {
}
