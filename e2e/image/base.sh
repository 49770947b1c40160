#!/bin/sh
# Makes a base image named $1 from Debian's packages, for a machine that cannot pull Python's.
# It has the same Debian and the same minor version of Python. Needs mmdebstrap and buildah.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# It trusts what this machine trusts, as a package mirror may need. So do not publish it.
bundle=/etc/ssl/certs/ca-certificates.crt
mmdebstrap --variant=minbase --include=ca-certificates,python-is-python3,python3-venv \
    --customize-hook="upload $bundle $bundle" trixie "$folder/root.tar"
printf 'FROM scratch\nADD root.tar /\nENV PATH=/usr/sbin:/usr/bin\n' >"$folder/Dockerfile"
buildah build --tag "$1" "$folder"
