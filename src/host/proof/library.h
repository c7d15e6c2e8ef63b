#pragma once

/* NVIDIA's libraries, loaded at run time. Only the proof's child does that, since any call may crash or hang. */

#include "base/error.h"
#include "host/proof/nvidia-calls.h"
#include "host/proof/nvidia-types.h"

typedef struct Symbol {
        const char *name;
        void *pointer; /* to the function pointer that is to be set */
        bool optional;
} Symbol;

/* For the lists of nvidia-calls.h. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DEFINE_POINTER(result, name, parameters) static result(*name) parameters;
#define SYMBOL(result, name, parameters) { #name, (void *) &(name), false },
#define OPTIONAL_SYMBOL(result, name, parameters) { #name, (void *) &(name), true },

/* Finds the library as the linker would for a job. */
int library_load(const char *name, const Symbol *symbols, size_t n_symbols, Error *error);

/* Prints the name of the call that comes next, so that the parent can say which one crashed or hung. */
void library_announce(const char *call);
#define CALL(name, ...) (library_announce(#name), name(__VA_ARGS__))
