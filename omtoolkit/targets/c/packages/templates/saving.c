#define SAVED_VERSION $version
#define SEAL_BYTES $seal_bytes /* The version, the digest and the CRC itself. */

/* Of the $subject. */
static const uint32_t digest[2] = {$digest};

const void *${name}_saved(${name}_state *state) {
    const unsigned char *bytes = (const unsigned char *)&state->saved;
    state->saved.version = SAVED_VERSION;
    copy_bytes(state->saved.digest, digest, sizeof digest);
$sealing
    return bytes;
}

int ${name}_load(${name}_state *state, const void *saved) {
    const unsigned char *bytes = (const unsigned char *)saved;
    uint32_t seal[4];
    copy_bytes(seal, bytes, SEAL_BYTES);
    if (seal[0] != SAVED_VERSION) return ${NAME}_ERROR_VERSION;
    if (seal[1] != digest[0] || seal[2] != digest[1]) return ${NAME}_ERROR_FOREIGN;
$measuring
    if (seal[3] != checksum(bytes + SEAL_BYTES, size_bytes - SEAL_BYTES)) return ${NAME}_ERROR_DAMAGED;
$finite_checks
    memmove(&state->saved, bytes, size_bytes);
$ending
}
