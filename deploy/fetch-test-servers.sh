#!/bin/sh
# Fetches the test servers that are not on PATH from conda-forge into .tools/servers. Only Chromium needs root.
set -eu
home=$(cd "$(dirname "$0")/.." && pwd)/.tools/servers
PATH=$PATH:$home/bin

have() { command -v "$1" >/dev/null 2>&1; }

# conda-forge has no Chromium, and Debian's cannot be installed without root.
if ! have chromium && have apt-get && [ "$(id -u)" = 0 ]; then
    echo "Installing chromium with apt-get" >&2
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium; } \
        >/dev/null || echo "Chromium could not be installed." >&2
fi

set --
for program in etcd jaeger-all-in-one docker-compose; do
    have $program || set -- "$@" $program
done
have helm || set -- "$@" kubernetes-helm
have kubectl || set -- "$@" kubernetes-client=1.34
have kube-apiserver && have kube-scheduler && have kube-controller-manager || set -- "$@" kubernetes-server=1.34
[ $# -gt 0 ] || exit 0

if ! have micromamba; then
    echo "Not found: $*. With micromamba on PATH, \`make tools\` fetches them." >&2
    exit 1
fi
echo "Fetching $* into .tools/servers" >&2
if [ -d "$home/conda-meta" ]; then action=install; else action=create; fi
micromamba $action --yes --quiet --prefix "$home" --override-channels --channel conda-forge "$@"
