#!/usr/bin/env bash
# Builds libjpeg-turbo into /usr/local of a manylinux container, for the wheels.
set -euo pipefail

version=3.1.2
dnf install --assumeyes nasm
git clone --depth 1 --branch "$version" https://github.com/libjpeg-turbo/libjpeg-turbo /tmp/jpeg
# Without REQUIRE_SIMD, a missing assembler would silently give a far slower decoder.
cmake -S /tmp/jpeg -B /tmp/jpeg/build -DCMAKE_INSTALL_PREFIX=/usr/local -DCMAKE_INSTALL_LIBDIR=lib \
    -DREQUIRE_SIMD=ON -DENABLE_STATIC=OFF -DWITH_TURBOJPEG=OFF
cmake --build /tmp/jpeg/build --parallel --target install
ldconfig /usr/local/lib
