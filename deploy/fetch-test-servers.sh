#!/bin/sh
# Fetches the test servers that are not on PATH from conda-forge into .tools/servers. Needs no root.
set -eu
home=$(cd "$(dirname "$0")/.." && pwd)/.tools/servers
PATH=$PATH:$home/bin

have() { command -v "$1" >/dev/null 2>&1; }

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
