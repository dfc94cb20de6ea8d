# shellcheck shell=bash
# What the tests of installing share. Sourcing this file moves to an empty temporary folder.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck disable=SC2034 # for the scripts that source this file
checkout=$(cd "$here/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
export LC_ALL=C CC=${CC:-cc}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

skip() {
    echo "Skipped: $*" >&2
    exit 77
}

skip_without() {
    for tool; do command -v "$tool" >/dev/null || skip "there is no $tool"; done
}

# Runs a command, and shows what it wrote only if it fails. That stays in the file `said`.
quietly() { "$@" >"$scratch/said" 2>&1 || fail "$*"$'\n'"$(tail -n 40 "$scratch/said")"; }

# Makes cohort.git, a repository of the files as they are now, whether committed or not.
copy_to_repository() {
    quietly git init --bare --initial-branch=main cohort.git
    local git=(env -i PATH="$PATH" git -C "$checkout" --git-dir="$PWD/cohort.git" --work-tree=.)
    quietly "${git[@]}" add --all
    quietly "${git[@]}" -c user.name=test -c user.email=test@localhost commit -m All
}

# says TEXT COMMAND...
says() {
    quietly "${@:2}"
    grep -qF -- "$1" "$scratch/said" || fail "${*:2} did not say '$1': $(<"$scratch/said")"
}

# refuses TEXT COMMAND...
refuses() { says "$1" exits_with_1 "${@:2}"; }
exits_with_1() {
    "$@"
    (($? == 1))
}
