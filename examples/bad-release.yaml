# The shop with an image that cannot be pulled. One cluster gets it, and goes back.
apiVersion: towline.io/v1
kind: Distribution
metadata: {name: shop}
spec:
  targets: {clusterSelector: env=prod}
  namespace: shop
  sources: [{path: shop}]
  overrides:
    - target: {kind: Deployment, name: web}
      patch: [{op: replace, path: /spec/template/spec/containers/0/image, value: "nginx:broken"}]
  rollout:
    waves: [{name: canary, size: 1}]
    soak: 5s
    timeout: 15s
    onFailure: rollback
