# A Deployment that runs in any one member. See docs/guides/maintenance.md.
apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata: {name: api, namespace: demo}
spec:
  placement:
    clusterSelector: {}
    count: 1
  template:
    spec:
      replicas: 2
      selector:
        matchLabels: {app: api}
      template:
        metadata:
          labels: {app: api}
        spec:
          containers:
            - name: api
              image: nginx:1.28
