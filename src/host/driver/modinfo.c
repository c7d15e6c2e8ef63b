#include <elf.h>

#include "base/process.h"
#include "core/diagnose/driver.h"
#include "host/driver/modinfo.h"

struct kmod_ctx *kmod_context(const char *folder, const char *const *configuration) {
        struct kmod_ctx *context = must(kmod_new(folder, configuration));

        kmod_set_log_priority(context, 0);
        return context;
}

int modinfo_read(Arena *arena, const char *path, Modinfo *ret) {
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = kmod_context("/", ARGV(NULL));
        _cleanup_(kmod_module_unrefp) struct kmod_module *module = NULL;
        struct kmod_list *fields = NULL, *field;
        Modinfo info = {};

        /* libkmod would open a FIFO, and calls a file that it may not read damaged. */
        _cleanup_(closep) int fd = file_open(path);
        if (fd < 0)
                return fd;
        if (kmod_module_new_from_path(context, path, &module) < 0 || kmod_module_get_info(module, &fields) < 0)
                return -EBADMSG;

        kmod_list_foreach(field, fields) {
                const char *key = kmod_module_info_get_key(field);
                const char *value = arena_strdup(arena, kmod_module_info_get_value(field));

                if (streq(key, "version"))
                        info.version = value;
                else if (streq(key, "firmware"))
                        APPEND(arena, info.firmware, value);
                else if (streq(key, "sig_id"))
                        info.is_signed = true;
                else if (streq(key, "signer"))
                        info.signer = or_else(value, NULL);
        }
        kmod_module_info_free_list(fields);

        if (!version_is_valid(info.version))
                return -EBADMSG;

        *ret = info;
        return 0;
}

static void add_field(Arena *arena, Buffer *file, const char *key, const char *value) {
        const char *field = arena_printf(arena, "%s=%s", key, value);

        buffer_append(file, field, strlen(field) + 1);
}

Bytes modinfo_stub(Arena *arena, const Modinfo *info) {
        static const char names[] = "\0.shstrtab\0.modinfo";
        _cleanup_(buffer_done) Buffer file = {};
        struct {
                Elf64_Ehdr header;
                Elf64_Shdr sections[3];
        } start = { .header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
                                .e_type = ET_REL,
                                .e_version = EV_CURRENT,
                                .e_shoff = sizeof(Elf64_Ehdr),
                                .e_ehsize = sizeof(Elf64_Ehdr),
                                .e_shentsize = sizeof(Elf64_Shdr),
                                .e_shnum = 3,
                                .e_shstrndx = 1 } };

        buffer_append(&file, &start, sizeof start);
        buffer_append(&file, names, sizeof names);
        size_t fields = file.size;

        add_field(arena, &file, "version", info->version);
        FOREACH(name, info->firmware)
                add_field(arena, &file, "firmware", *name);
        /* libkmod lists a signature's parts among the fields, so fields of those names read back the same. */
        if (info->is_signed) {
                add_field(arena, &file, "sig_id", "PKCS#7");
                add_field(arena, &file, "signer", or_else(info->signer, ""));
        }

        start.sections[1] =
                (Elf64_Shdr){ .sh_name = 1, .sh_type = SHT_STRTAB, .sh_offset = sizeof start, .sh_size = sizeof names };
        start.sections[2] = (Elf64_Shdr){
                .sh_name = 11, .sh_type = SHT_PROGBITS, .sh_offset = fields, .sh_size = file.size - fields
        };
        memcpy(file.data, &start, sizeof start);

        return (Bytes){ memcpy(arena_alloc(arena, file.size + 1), file.data, file.size), file.size };
}
