# shellcheck shell=bash
# Sourced by the other scripts: moves to the top of the checkout and defines `need`.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    echo "$0: $*" >&2
    exit 1
}

command -v cargo >/dev/null || fail "cargo is missing: install Rust 1.95 or later with rustup"

# shellcheck disable=SC2034 # The other scripts use it.
target=${CARGO_TARGET_DIR:-$PWD/target}

# Installs those of the named Debian or Ubuntu packages that are missing.
need() {
    if ! command -v apt-get >/dev/null; then
        echo "$0: no apt-get here, so install your system's equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -q
    # Container images leave out /usr/share/doc, where the pyverbs suite lives.
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
        -o 'Dpkg::Options::=--path-include=/usr/share/doc/rdma-core/*' "${missing[@]}"
}
