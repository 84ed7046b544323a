#!/usr/bin/env bash
# Makes FOLDER/usr/bin/python, an aarch64 Python that runs under QEMU. Needs Debian 12, and changes nothing outside FOLDER.
# Usage: install.sh FOLDER PYTHON REQUIREMENT...
set -euo pipefail
mkdir -p "$1"
root="$(cd "$1" && pwd)" python="$2"
shift 2

# With lists of its own and an empty record of what is installed, apt fetches every library that a package needs.
unpack() {
    local state="$root/apt/$1"
    local apt=(
        apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    )
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$state"
}
unpack "$(dpkg --print-architecture)" qemu-user-static
unpack arm64 python3.11 libstdc++6

"$python" -m pip install --quiet --upgrade --no-compile --no-warn-conflicts --target "$root/usr/lib/python3/dist-packages" --only-binary=:all: \
    --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$@"

# -0 makes this script sys.executable, so that child processes are emulated too.
cat > "$root/usr/bin/python" <<SCRIPT
#!/bin/sh
exec "$root/usr/bin/qemu-aarch64-static" -L "$root" -cpu neoverse-n1 -0 "$root/usr/bin/python" "$root/usr/bin/python3.11" "\$@"
SCRIPT
chmod +x "$root/usr/bin/python"
