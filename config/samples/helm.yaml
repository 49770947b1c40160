# Installs a chart in the sandbox's members. docs/guides/add-ons.md says how to serve it.
apiVersion: fleet.kubefed.io/v1alpha1
kind: FleetHelmRelease
metadata: {name: hello, namespace: demo}
spec:
  chart: {repository: "http://127.0.0.1:8879", name: hello, version: 1.x}
  placement: {clusterSelector: {}}
  wait: true
  values: {greeting: "Hello from ${cluster.labels.region}"}
  overrides:
    - clusterSelector: {matchLabels: {region: eu-west}}
      values: {replicaCount: 3}
