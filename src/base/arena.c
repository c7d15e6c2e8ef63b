#include <stdio.h>
#include <string.h>

#include "base/arena.h"

/* One allocation per object, so that the sanitizers see each one's bounds. */
typedef struct Block {
        struct Block *next;
        max_align_t data[];
} Block;

struct Arena {
        Block *blocks;
};

Arena *arena_new(void) {
        return must(calloc(1, sizeof(Arena)));
}

void arena_free(Arena *arena) {
        if (!arena)
                return;

        while (arena->blocks) {
                Block *block = arena->blocks;

                arena->blocks = block->next;
                free(block);
        }
        free(arena);
}

void arena_replace(Arena **slot, Arena *arena) {
        arena_free(*slot);
        *slot = arena;
}

void *arena_alloc(Arena *arena, size_t size) {
        assert(arena);

        if (size > PTRDIFF_MAX - sizeof(Block))
                abort();

        Block *block = must(calloc(1, sizeof(Block) + size));
        block->next = arena->blocks;
        arena->blocks = block;
        return block->data;
}

char *arena_strndup(Arena *arena, const char *text, size_t length) {
        length = strnlen(text, length);

        char *copy = arena_alloc(arena, length + 1);
        memcpy(copy, text, length);
        return copy;
}

char *arena_strdup(Arena *arena, const char *text) {
        return text ? arena_strndup(arena, text, strlen(text)) : NULL;
}

char *arena_vprintf(Arena *arena, const char *format, va_list arguments) {
        _cleanup_(freep) char *text = NULL;

        if (vasprintf(&text, format, arguments) < 0)
                abort();
        return arena_strdup(arena, text);
}

char *arena_printf(Arena *arena, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        char *text = arena_vprintf(arena, format, arguments);
        va_end(arguments);
        return text;
}

void *arena_grow(Arena *arena, void *items, size_t n, size_t item_size) {
        assert(items || n == 0);

        /* The capacity is the next power of two, so a list need not store it. */
        bool is_full = (n & (n - 1)) == 0;
        if (!is_full)
                return items;

        void *grown = arena_alloc(arena, MAX(2 * n, 1) * item_size);
        if (n > 0)
                memcpy(grown, items, n * item_size);
        return grown;
}
