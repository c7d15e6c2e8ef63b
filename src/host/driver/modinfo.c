#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/paths.h"
#include "base/process.h"
#include "core/diagnose/driver.h"
#include "host/driver/modinfo.h"

/* File times move in ticks, so a file that has only just changed could change again unseen. */
#define TICK (20 * USEC_PER_MSEC)

/* Changes when a stub gains a field, since the entries outlast an upgrade of this program. */
#define STUB_REVISION "3"

/* A stub is an ELF header, the section table, the sections' names and the fields. */
enum { SECTION_NULL, SECTION_NAMES, SECTION_MODINFO, N_SECTIONS };

typedef struct StubHeaders {
        Elf64_Ehdr file;
        Elf64_Shdr sections[N_SECTIONS];
} StubHeaders;

static const char section_names[] = "\0.shstrtab\0.modinfo";
#define SHSTRTAB_NAME_OFFSET 1
#define MODINFO_NAME_OFFSET (SHSTRTAB_NAME_OFFSET + sizeof ".shstrtab")

struct kmod_ctx *kmod_context(const char *folder, const char *const *configuration) {
        struct kmod_ctx *context = must(kmod_new(folder, configuration));

        kmod_set_log_priority(context, 0);
        return context;
}

const char *module_file_stem(Arena *arena, const char *path) {
        const char *name = path_basename(path);

        return arena_strndup(arena, name, strcspn(name, "."));
}

static const char *read_layout(Arena *arena, const struct kmod_module *module) {
        struct kmod_list *symbols = NULL;
        struct kmod_list *symbol;
        const char *layout = NULL;

        if (kmod_module_get_versions(module, &symbols) < 0)
                return NULL;

        kmod_list_foreach(symbol, symbols) {
                if (streq(kmod_module_version_get_symbol(symbol), LAYOUT_SYMBOL))
                        layout = arena_printf(arena, "0x%08" PRIx32, (uint32_t) kmod_module_version_get_crc(symbol));
        }
        kmod_module_versions_free_list(symbols);
        return layout;
}

int modinfo_read(Arena *arena, const char *path, Modinfo *ret) {
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = kmod_context("/", ARGV(NULL));
        _cleanup_(kmod_module_unrefp) struct kmod_module *module = NULL;
        struct kmod_list *fields = NULL;
        struct kmod_list *field;
        Modinfo info = {};

        /* Opened here first: libkmod would hang on a FIFO, and reports a lack of permission as damage. */
        _cleanup_(closep) int fd = file_open(path);
        if (fd < 0)
                return fd;
        if (kmod_module_new_from_path(context, path, &module) < 0)
                return -EBADMSG;
        if (kmod_module_get_info(module, &fields) < 0)
                return -EBADMSG;

        kmod_list_foreach(field, fields) {
                const char *key = kmod_module_info_get_key(field);
                const char *value = arena_strdup(arena, kmod_module_info_get_value(field));

                if (streq(key, "version"))
                        info.version = value;
                else if (streq(key, "license"))
                        info.license = value;
                else if (streq(key, "vermagic"))
                        info.vermagic = value;
                else if (streq(key, LAYOUT_SYMBOL))
                        info.layout = value;
                else if (streq(key, "alias") && startswith(value, "pci:"))
                        APPEND(arena, info.aliases, value);
                else if (streq(key, "firmware"))
                        APPEND(arena, info.firmware, value);
                else if (streq(key, "sig_id"))
                        info.is_signed = true;
                else if (streq(key, "signer"))
                        info.signer = or_else(value, NULL);
                else if (streq(key, "sig_key"))
                        info.serial = or_else(value, NULL);
        }
        kmod_module_info_free_list(fields);

        if (!version_is_valid(info.version))
                return -EBADMSG;

        /* A stub has it as a field. */
        if (!info.layout)
                info.layout = read_layout(arena, module);

        *ret = info;
        return 0;
}

Answer module_imports(const char *path, const char *symbol, uint64_t *ret_checksum) {
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = kmod_context("/", ARGV(NULL));
        _cleanup_(kmod_module_unrefp) struct kmod_module *module = NULL;
        struct kmod_list *imports = NULL;
        struct kmod_list *import;
        Answer found = ANSWER_UNKNOWN;

        *ret_checksum = 0;

        /* libkmod would hang on a FIFO. */
        _cleanup_(closep) int fd = file_open(path);
        if (fd < 0 || kmod_module_new_from_path(context, path, &module) < 0)
                return ANSWER_UNKNOWN;
        if (kmod_module_get_dependency_symbols(module, &imports) < 0)
                return ANSWER_UNKNOWN;

        kmod_list_foreach(import, imports) {
                found = answer(streq(kmod_module_dependency_symbol_get_symbol(import), symbol));
                if (found == ANSWER_YES) {
                        *ret_checksum = kmod_module_dependency_symbol_get_crc(import);
                        break;
                }
        }
        kmod_module_dependency_symbols_free_list(imports);
        return found;
}

static void add_field(Arena *arena, Buffer *fields, const char *key, const char *value) {
        if (!value)
                return;

        const char *field = arena_printf(arena, "%s=%s", key, value);

        buffer_append(fields, field, strlen(field) + 1);
}

static StubHeaders stub_headers(size_t fields_size) {
        StubHeaders headers = {};

        headers.file = (Elf64_Ehdr){
                .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
                .e_type = ET_REL,
                .e_version = EV_CURRENT,
                .e_shoff = offsetof(StubHeaders, sections),
                .e_ehsize = sizeof(Elf64_Ehdr),
                .e_shentsize = sizeof(Elf64_Shdr),
                .e_shnum = N_SECTIONS,
                .e_shstrndx = SECTION_NAMES,
        };
        headers.sections[SECTION_NAMES] = (Elf64_Shdr){
                .sh_name = SHSTRTAB_NAME_OFFSET,
                .sh_type = SHT_STRTAB,
                .sh_offset = sizeof headers,
                .sh_size = sizeof section_names,
        };
        headers.sections[SECTION_MODINFO] = (Elf64_Shdr){
                .sh_name = MODINFO_NAME_OFFSET,
                .sh_type = SHT_PROGBITS,
                .sh_offset = sizeof headers + sizeof section_names,
                .sh_size = fields_size,
        };
        return headers;
}

Bytes modinfo_stub(Arena *arena, const Modinfo *info) {
        _cleanup_(buffer_done) Buffer fields = {};

        assert(info->version);

        add_field(arena, &fields, "version", info->version);
        add_field(arena, &fields, "license", info->license);
        add_field(arena, &fields, "vermagic", info->vermagic);
        add_field(arena, &fields, LAYOUT_SYMBOL, info->layout);
        FOREACH(alias, info->aliases)
                add_field(arena, &fields, "alias", *alias);
        FOREACH(name, info->firmware)
                add_field(arena, &fields, "firmware", *name);

        /* libkmod lists a signature's parts among the fields, so fields of those names read back the same. */
        if (info->is_signed) {
                add_field(arena, &fields, "sig_id", "PKCS#7");
                add_field(arena, &fields, "signer", or_else(info->signer, ""));
                add_field(arena, &fields, "sig_key", info->serial);
        }

        StubHeaders headers = stub_headers(fields.size);
        size_t size = sizeof headers + sizeof section_names + fields.size;
        char *file = arena_alloc(arena, size + 1);

        memcpy(file, &headers, sizeof headers);
        memcpy(file + headers.sections[SECTION_NAMES].sh_offset, section_names, sizeof section_names);
        memcpy(file + headers.sections[SECTION_MODINFO].sh_offset, fields.data, fields.size);
        return (Bytes){ file, size };
}

/* An entry is named "HASH_OF_PATH-HASH_OF_STATE.ko". */
const char *module_cache_entry(const Root *root, const char *path, const char *member) {
        struct stat st;

        if (root->cache == CACHE_IGNORE)
                return NULL;
        if (root_stat(root, path, &st) < 0)
                return NULL;

        usec_t changed = usec_from_timespec(st.st_ctim);
        usec_t now = clock_now(CLOCK_REALTIME);
        if (now >= changed && now < changed + TICK)
                return NULL;

        const char *state =
                arena_printf(root->arena, PACKAGE_VERSION " " STUB_REVISION " %ju %ju %jd %" PRIu64 " %s",
                             (uintmax_t) st.st_dev, (uintmax_t) st.st_ino, (intmax_t) st.st_size, changed, member);
        return arena_printf(root->arena, "%s/modules/%016" PRIx64 "-%016" PRIx64 ".ko", runtime_directory(),
                            text_hash(path), text_hash(state));
}

bool module_cache_get(Arena *arena, const char *entry, Modinfo *ret) {
        struct stat st;

        if (!entry)
                return false;
        if (stat(entry, &st) < 0)
                return false;
        if (st.st_size > 0)
                return modinfo_read(arena, entry, ret) >= 0;

        *ret = (Modinfo){};
        return true;
}

/* Removes the entries for all states of the same file. */
static void remove_entries(Arena *arena, const char *entry) {
        const char *dash = strrchr(entry, '-');
        assert(dash);

        const char *pattern = arena_printf(arena, "%.*s*", (int) (dash - entry), entry);
        Strings paths = root_glob(&(Root){ .arena = arena }, pattern);
        FOREACH(path, paths)
                unlink(*path);
}

void module_cache_put(const Root *root, const char *entry, const Modinfo *info) {
        Arena *arena = root->arena;
        Bytes stub = {};

        if (!entry || root->cache != CACHE_FILL)
                return;
        if (mkdir_parents(entry) < 0)
                return;

        remove_entries(arena, entry);
        if (info->version)
                stub = modinfo_stub(arena, info);

        /* Renamed into place: a worker may be killed at any moment, and an empty entry means "no module". */
        const char *temporary = arena_printf(arena, "%s.new", entry);
        _cleanup_(closep) int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0)
                return;
        if (fd_write_all(fd, stub.data, stub.size) < 0)
                return;
        if (fchmod(fd, 0644) < 0)
                return;

        rename(temporary, entry);
}
