"""Adds `hashlib.pbkdf2_hmac` (RFC 8018, section 5.2), which Python otherwise takes from OpenSSL."""

import hashlib


def pbkdf2_hmac(hash_name: str, password: bytes, salt: bytes, iterations: int, dklen: int | None = None) -> bytes:
    name = hash_name.lower().replace("sha-", "sha").replace("-", "_")
    inner, outer = hashlib.new(name), hashlib.new(name)
    key, salt, size = bytes(memoryview(password)), bytes(memoryview(salt)), inner.digest_size
    length = size if dklen is None else dklen
    if iterations < 1 or length < 1:
        raise ValueError("iterations and dklen must be at least 1")
    if len(key) > inner.block_size:
        key = hashlib.new(name, key).digest()
    # The two halves of HMAC are keyed once here, and copied in each round, which is far quicker than `hmac`.
    for half, pad in ((inner, 0x36), (outer, 0x5C)):
        half.update(bytes(byte ^ pad for byte in key.ljust(half.block_size, b"\0")))
    derived = bytearray()
    while len(derived) < length:
        link, block = salt + (len(derived) // size + 1).to_bytes(4), 0
        for _ in range(iterations):
            first, second = inner.copy(), outer.copy()
            first.update(link)
            second.update(first.digest())
            link = second.digest()
            block ^= int.from_bytes(link)
        derived += block.to_bytes(size)
    return bytes(derived[:length])


def install() -> None:
    vars(hashlib)["pbkdf2_hmac"] = pbkdf2_hmac
    vars(hashlib)["__all__"] += ("pbkdf2_hmac",)
