#!/bin/sh
# What `make demo` does once the sandbox is up.
set -eu

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show kubectl apply -f config/samples/demo
show kubefedctl wait -f config/samples/demo --timeout=2m
for member in cluster1 cluster2; do
    show kubectl --context "$member" get deployment web -n demo \
        -o custom-columns=NAME:.metadata.name,REPLICAS:.spec.replicas,IMAGE:..image
done
show kubefedctl status -n demo

cat <<'END'

The clusters are still running. To explore them, and to stop them:

  eval "$(.venv/bin/kubefedctl sandbox env)"
  kubefedctl clusters
  kubefedctl dashboard
  kubefedctl sandbox down

To watch a bad release stop at its canary, see docs/guides/release-in-waves.md.
To put a Helm chart on the fleet, see docs/guides/add-ons.md.
END
