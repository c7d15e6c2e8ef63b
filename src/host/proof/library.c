#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "host/proof/library.h"

void library_announce(const char *call) {
        /* On a line of its own, whatever the library has printed. */
        printf("\n%s\n", call);
        fflush(stdout);
}

int library_load(const char *name, const Symbol *symbols, size_t n_symbols, Error *error) {
        void *library = CALL(dlopen, name, RTLD_NOW);
        if (!library)
                return fail(error, -ELIBACC, "cannot load %s", dlerror());

        for (size_t i = 0; i < n_symbols; i++) {
                void *function = dlsym(library, symbols[i].name);
                if (!function && !symbols[i].optional)
                        return fail(error, -ELIBBAD, "%s", dlerror());

                memcpy(symbols[i].pointer, (const void *) &function, sizeof function);
        }
        return 0;
}
