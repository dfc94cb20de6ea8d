#include "base/fingerprint.h"

#include "base/library.h"

#include <inttypes.h>
#include <stdio.h>

static uint64_t (*farm_hash)(const char *bytes, size_t size);
static uint64_t (*sip_hash)(const uint64_t *key, const char *bytes, uint64_t size);

coh_status fingerprint_load(const int64_t *salt) {
    /* FarmHash has no C interface; this is util::Fingerprint64(const char *, size_t). */
    static const char *const farm_symbols[] = {"_ZN4util13Fingerprint64EPKcm", NULL};
    static const char *const sip_symbols[] = {"SipHashC", NULL};
    static shared_library farm = {"farmhash", farm_symbols, .table = (void *)&farm_hash};
    static shared_library sip = {"highwayhash", sip_symbols, .table = (void *)&sip_hash};
    return library_load(salt ? &sip : &farm);
}

uint64_t fingerprint_of_text(coh_span text, const int64_t *salt) {
    const char *bytes = text.count ? text.data : "";
    return salt ? sip_hash((const uint64_t *)salt, bytes, text.count)
                : farm_hash(bytes, text.count);
}

uint64_t fingerprint_of_integer(int64_t value, const int64_t *salt) {
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRId64, value);
    return fingerprint_of_text((coh_span){digits, length}, salt);
}
