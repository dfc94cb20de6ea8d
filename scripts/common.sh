# shellcheck shell=bash
# What the scripts share. Sourcing this file moves to the top of the checkout.

# The caller's relative paths must still hold there, and wherever a test runs.
for name in COHORT_REFERENCE_DIR FASHION_MNIST_DIR; do
    [[ ${!name:-/} == /* ]] || export "$name=$PWD/${!name}"
done
[[ ${COHORT_PYTHON:-} != [!/]*/* ]] || COHORT_PYTHON=$PWD/$COHORT_PYTHON
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
fashion_mnist=${FASHION_MNIST_DIR:-/usr/share/datasets/fashion-mnist}
xla_plugin=${XDG_CACHE_HOME:-$HOME/.cache}/cohort/xla-cpu-pjrt-0.0.1
# shellcheck disable=SC2034 # for the scripts that source this file
build_packages=(gcc libc6-dev make cmake pkg-config zlib1g-dev libisal-dev libjson-c-dev libzip-dev
    libhdf5-dev libcsv-dev libutf8proc-dev libzmq3-dev libopenmpi-dev openmpi-bin
    libcurl4-openssl-dev libssl-dev libjpeg-dev libpng-dev libwebp-dev libstb-dev libfarmhash0
    libhighwayhash0)

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

has_command() { command -v "$1" >/dev/null; }
has_header() { "${CC:-cc}" -E -include "$1" -x c /dev/null >/dev/null 2>&1; }
has_library() { [[ $("${CC:-cc}" -print-file-name="$1") == /* ]]; }
has_module() { pkg-config --exists "$1" 2>/dev/null; }

# Whether the machine has what a Debian package would bring, wherever it came from.
has_package() {
    case $1 in
    gcc) has_command "${CC:-cc}" ;;
    libc6-dev) has_header stdio.h ;;
    zlib1g-dev) has_module zlib ;;
    libisal-dev) has_module libisal ;;
    libjson-c-dev) has_module json-c ;;
    libzip-dev) has_module libzip ;;
    libhdf5-dev) has_module hdf5 ;;
    libcsv-dev) has_header csv.h ;;
    libutf8proc-dev) has_module libutf8proc ;;
    libwebp-dev) has_module libwebpdemux ;;
    libstb-dev) has_module stb ;;
    libzmq3-dev) has_header zmq.h ;;
    libcurl4-openssl-dev) has_module libcurl ;;
    libssl-dev) has_module libcrypto ;;
    libjpeg-dev) has_module libjpeg ;;
    libpng-dev) has_module libpng ;;
    libfarmhash0) has_library libfarmhash.so.0 ;;
    libhighwayhash0) has_library libhighwayhash.so.0 ;;
    libcmocka-dev) has_module cmocka ;;
    libopenmpi-dev) has_command mpicc ;;
    openmpi-bin) has_command mpiexec ;;
    iproute2) PATH=$PATH:/usr/sbin:/sbin has_command ip ;;
    dataset-fashion-mnist) [[ -d $fashion_mnist ]] ;;
    dpkg-dev) has_command dpkg-shlibdeps ;;
    abigail-tools) has_command abidiff ;;
    universal-ctags) has_command ctags-universal ;;
    python3-numpy) /usr/bin/python3 -c 'import numpy' 2>/dev/null ;;
    python3-pip) python3 -m pip --version >/dev/null 2>&1 ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    lib*) [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
    *) has_command "$1" ;;
    esac
}

# Installs those of the named Debian packages that the machine lacks. On other systems, lists them.
need_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
    for package; do
        has_package "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if [[ ! -e /etc/debian_version ]] || ! has_command apt-get; then
        die "install what Debian calls: ${missing[*]}"
    fi
    if ((EUID != 0)); then
        has_command sudo || die "as root, run: apt-get update && apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing with apt-get: ${missing[*]}"
    local install=("${apt[@]}" install -y --no-install-recommends "${missing[@]}")
    # A fresh machine's package lists are empty, and an old one's name files that are gone.
    if apt-get --simulate install "${missing[@]}" >/dev/null 2>&1 && "${install[@]}" >&2; then
        return 0
    fi
    say "Updating the package lists"
    "${apt[@]}" update >&2 || say "Some lists could not be updated; going on with the others"
    "${install[@]}" >&2 || die "could not install: ${missing[*]}"
}

# Installs XLA's CPU plugin in the user's cache, where CMake looks for PJRT's header. If that fails,
# the build goes on without TPUs, GPUs and XLA.
fetch_xla_plugin() {
    local folder=$xla_plugin partial=
    [[ ! -d $folder && -z ${COHORT_NO_XLA:-} ]] || return 0
    say "Fetching the Python package xla-cpu-pjrt (60 MB) into $folder; COHORT_NO_XLA=1 skips this"
    if (need_packages python3-pip) && mkdir -p "${folder%/*}" &&
        partial=$(mktemp -d "$folder.XXXXXX") &&
        python3 -m pip install --quiet --no-deps --no-compile --retries 1 --require-hashes \
            --requirement scripts/xla-plugin.txt --target "$partial" >&2 &&
        chmod 755 "$partial" && mv -T "$partial" "$folder"; then
        return 0
    fi
    rm -rf "$partial"
    [[ -d $folder ]] || say "Going on without it: only --device cpu will work"
}

# Configures and builds the folder $1. The other arguments are CMake's.
build_folder() {
    say "Building in $1/"
    cmake -S . -B "$@" --log-level=WARNING >&2
    cmake --build "$1" --parallel "$jobs" >&2
}
