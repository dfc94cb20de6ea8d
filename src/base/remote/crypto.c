#include "base/remote/crypto.h"

#include "base/error.h"
#include "base/library.h"
#include "base/memory.h"

#ifndef COHORT_HAS_CURL
coh_status crypto_sha256(const void *data, size_t size, sha256_text *digest) {
    (void)data, (void)size, (void)digest;
    return coh_fail(COH_ERROR_UNSUPPORTED, "checksums need a build with libssl-dev");
}

char *crypto_web_token(const char *claims, const char *private_key) {
    (void)claims, (void)private_key;
    return FAIL_NULL(COH_ERROR_UNSUPPORTED, "key files need a build with libssl-dev");
}
#else

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <string.h>

enum { MAX_SIGNATURE = 2048 };

#define CRYPTO_FUNCTIONS(X)    \
    X(BIO_new_mem_buf)         \
    X(BIO_free)                \
    X(PEM_read_bio_PrivateKey) \
    X(EVP_PKEY_free)           \
    X(EVP_MD_CTX_new)          \
    X(EVP_MD_CTX_free)         \
    X(EVP_sha256)              \
    X(EVP_Digest)              \
    X(EVP_DigestSignInit)      \
    X(EVP_DigestSign)          \
    X(EVP_EncodeBlock)

DEFINE_LIBRARY(openssl, "crypto", api, CRYPTO_FUNCTIONS);

coh_status crypto_sha256(const void *data, size_t size, sha256_text *digest) {
    TRY(library_load(&openssl));
    unsigned char bytes[32];
    if (api.EVP_Digest(data, size, bytes, NULL, api.EVP_sha256(), NULL) != 1)
        return coh_fail(COH_ERROR_MEMORY, "OpenSSL cannot compute a checksum");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(digest->text + 2 * i, 3, "%02x", bytes[i]);
    return COH_OK;
}

/* `start`, a dot, and the data in the base 64 of addresses. */
static char *append_part(const char *start, const void *data, size_t size) {
    const size_t length = strlen(start);
    char *joined = memory_new(length + size / 3 * 4 + 6, 1);
    if (!joined)
        return NULL;
    snprintf(joined, length + 2, "%s.", start);
    api.EVP_EncodeBlock((unsigned char *)joined + length + 1, data, (int)size);
    joined[strcspn(joined, "=")] = '\0';
    for (char *c = joined; (c = strpbrk(c, "+/"));)
        *c = *c == '+' ? '-' : '_';
    return joined;
}

static bool sign(const char *text, const char *private_key, unsigned char *signature,
                 size_t *size) {
    BIO *source = api.BIO_new_mem_buf(private_key, -1);
    /* Without a password, a key that wants one would make OpenSSL ask the terminal. */
    EVP_PKEY *key = source ? api.PEM_read_bio_PrivateKey(source, NULL, NULL, (char[]){""}) : NULL;
    EVP_MD_CTX *signer = key ? api.EVP_MD_CTX_new() : NULL;
    const bool is_signed =
        signer && api.EVP_DigestSignInit(signer, NULL, api.EVP_sha256(), NULL, key) == 1 &&
        api.EVP_DigestSign(signer, signature, size, (const unsigned char *)text, strlen(text)) == 1;
    api.EVP_MD_CTX_free(signer);
    api.EVP_PKEY_free(key);
    api.BIO_free(source);
    return is_signed;
}

char *crypto_web_token(const char *claims, const char *private_key) {
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    char *start = library_load(&openssl) == COH_OK ? append_part("", header, strlen(header)) : NULL;
    char *text = start ? append_part(start + 1, claims, strlen(claims)) : NULL;
    unsigned char signature[MAX_SIGNATURE];
    size_t size = sizeof signature;
    char *token = NULL;
    if (text && sign(text, private_key, signature, &size))
        token = append_part(text, signature, size);
    else if (text)
        coh_fail(COH_ERROR_DATA, "its \"private_key\" is not an RSA key");
    memory_free(text);
    memory_free(start);
    return token;
}
#endif
