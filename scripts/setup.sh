# Sourced by the other scripts. Installs what is missing, and edits no configuration of the host.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH="$PWD/.venv/bin:$PATH:$PWD/.tools/bin:/usr/sbin:/sbin"

# Each argument is PROGRAM:APT_PACKAGES:DNF_PACKAGES. The packages of missing programs are installed.
need_programs() {
    local apt=() dnf=() missing=() command entry program for_apt for_dnf answer
    for entry in "$@"; do
        IFS=: read -r program for_apt for_dnf <<<"$entry"
        command -v "$program" >/dev/null && continue
        missing+=("$program")
        read -ra for_apt <<<"$for_apt" && apt+=("${for_apt[@]}")
        read -ra for_dnf <<<"$for_dnf" && dnf+=(${for_dnf[@]+"${for_dnf[@]}"})
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if command -v apt-get >/dev/null; then
        command="apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ${apt[*]}"
    elif command -v dnf >/dev/null && [ ${#dnf[@]} -gt 0 ]; then
        command="dnf install -y ${dnf[*]}"
    else
        echo "Install these, then run this again: ${missing[*]}" >&2
        exit 3
    fi
    if [ "$(id -u)" = 0 ]; then
        sh -c "$command" >&2
        return
    fi
    printf 'Missing: %s. This installs them:\n\n    sudo sh -c "%s"\n\n' "${missing[*]}" "$command" >&2
    [ -t 0 ] && read -rp "Run it now? [y/N] " answer && [[ $answer == [yY]* ]] || exit 3
    sudo sh -c "$command"
}

need_python() {
    local stamp python candidate
    stamp=$(cat requirements-dev.txt pyproject.toml <(pwd) | cksum)
    [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ] || return 0
    if [ ! -x .venv/bin/pip ]; then
        need_programs "python3:python3 python3-venv:python3"
        for candidate in python3 python3.1{4,3,2,1}; do
            "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && python=$candidate && break
        done
        [ -n "${python:-}" ] || { echo "drydock needs Python 3.11 or later." >&2; exit 3; }
        "$python" -c 'import ensurepip' 2>/dev/null || need_programs "python3-venv:python3-venv:python3-pip"
        "$python" -m venv .venv
    fi
    echo "Installing the Python environment into .venv" >&2
    .venv/bin/pip install -q --require-hashes -r requirements-dev.txt >&2
    .venv/bin/pip install -q --no-deps --no-build-isolation -e . >&2
    echo "$stamp" >.venv/stamp
}

PODMAN="podman:podman runc uidmap:podman runc"

# Debian's packages of servers listen on every interface once they are installed, so they are only unpacked.
unpack_debs() {
    local into=$1 work deb
    shift
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial" "$into"
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download "$@") >&2
    for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$into"; done
    rm -rf "$work"
}

# Unpacks packages of Debian forky into a folder, with apt lists of their own. Other distributions get nothing.
need_forky() {
    local key=/usr/share/keyrings/debian-archive-keyring.gpg mirror work
    [ ! -d "$1" ] && grep -qx ID=debian /etc/os-release || return 0
    work=$(mktemp -d)
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)
    echo "deb [signed-by=$key] $mirror forky main" >"$work/sources.list"
    printf 'Dir::Etc::SourceList "%s"; Dir::Etc::SourceParts "-";\n' "$work/sources.list" >"$work/apt.conf"
    APT_CONFIG=$work/apt.conf unpack_debs "$@"
    rm -rf "$work"
}

need_buildkit() {
    need_forky .tools/buildkit docker.io docker-cli docker-buildx containerd
}

need_sshd() {
    need_programs "ssh-keygen:openssh-client:openssh"
    [ -x /usr/sbin/sshd ] || [ -x .tools/sshd/usr/sbin/sshd ] || unpack_debs .tools/sshd openssh-server libwrap0 libnsl2
}

need_registry() {
    command -v docker-registry >/dev/null || command -v registry >/dev/null && return 0
    command -v apt-get >/dev/null || { need_programs "registry::docker-distribution"; return; }
    unpack_debs .tools/registry docker-registry
    mkdir -p .tools/bin
    mv .tools/registry/usr/bin/docker-registry .tools/bin/
    rm -r .tools/registry
}

# An engine, a registry and, where the distribution has it, the tool that bootstraps a base.
need_pipeline() {
    need_programs "git:git:git"
    need_registry
    command -v apt-get >/dev/null && need_programs "mmdebstrap:mmdebstrap debian-archive-keyring:"
    if [ "${1:-}" = podman ] || ! docker info >/dev/null 2>&1; then
        need_programs "$PODMAN"
    fi
    need_python
}
