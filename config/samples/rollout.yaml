# A Deployment whose changes go to a canary first. See docs/guides/release-in-waves.md.
apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata:
  name: shop
spec:
  template:
    spec:
      replicas: 2
      selector:
        matchLabels: {app: shop}
      template:
        metadata:
          labels: {app: shop}
        spec:
          containers:
            - name: shop
              image: nginx:1.28
  placement:
    clusterSelector: {}
  rollout:
    progressDeadline: 15s  # short, so that a bad release soon stops; the default is 10m
    waves:
      - name: canary
        clusterSelector: {matchLabels: {region: us-east}}
      - name: everywhere
        clusterSelector: {}
        maxConcurrent: 1
