"""`spec.decryption`: files that SOPS has encrypted for age keys.

kustomize is given only ciphertext. So it cannot quote or move a value, the names that it generates
say nothing of one, and a build without the key is the same build.

- `formats` reads an encrypted file, and writes it back with its plaintext.
- `keys` finds a file's data key, with which `cipher` decrypts its values and checks its MAC.
- `decryptor` finds the ciphertext in what kustomize has built, and allows it only in Secrets.

`apply/sources.py` writes the plaintext on the host, as the source of a `templateFrom`.
"""
