# The hub's image, as in registry.example.com/towline-hub:v1.0.0. Required.
image: ""
imagePullSecrets: []  # [{name: registry}]
# The image that `towline join` names.
agentImage: ""

# The host name or IP address by which agents and users reach the Service. Required, unless there is an Ingress or a Gateway.
advertise: ""

# More than one needs PostgreSQL.
replicas: 1

# Without PostgreSQL, the hub is a StatefulSet, with its database and its key on a volume that outlives the release.
persistence:
  size: 10Gi
  storageClass: ""
  # A claim to use in place of a new one.
  existingClaim: ""

postgres:
  # A Secret with the database's URL under "url", and the hub's key under "hub.key". With it the hub is a Deployment.
  secret: ""
  # PEM, with the CA of the server's certificate. Give it with --set-file.
  ca: ""
  # This overrides the URL's sslmode. The default is verify-full with a CA, and otherwise what the URL says.
  sslmode: ""

service:
  type: LoadBalancer
  # Local keeps the address that a connection comes from, which proxyProtocol.from needs.
  externalTrafficPolicy: ""
  annotations: {}
  grpcPort: 7443
  httpsPort: 7444
  # With the type NodePort, the two ports are also those on the nodes, so choose them from that range.

# An Ingress leads to the HTTPS port, so agents and the towline command come over wss://.
ingress:
  enabled: false
  host: ""
  className: ""
  # The Secret with its certificate.
  tlsSecret: ""
  # The controller must speak HTTPS to the hub, and let streams and large bodies through. These do that for ingress-nginx.
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"

# Two TLSRoutes of the Gateway API, one for each port. The Gateway needs a TLS listener in the mode Passthrough.
gateway:
  enabled: false
  parentRefs: []  # [{name: edge, namespace: gateways, sectionName: passthrough}]
  # The Gateway tells the ports apart by host name. Agents and the towline command dial the first, and browsers and kubectl the second.
  grpcHost: ""
  httpsHost: ""
  # The listener's port.
  port: 443

proxyProtocol:
  # The addresses or ranges of load balancers whose PROXY protocol header is believed, on both ports.
  from: []

https:
  # A TLS Secret for the HTTPS port, so that browsers trust it. The default is a certificate from the hub's own CA.
  secret: ""
  # PEM that kubeconfigs are to trust, where the Ingress or that Secret has a private CA.
  ca: ""
  # The addresses or ranges of proxies whose X-Forwarded-For is believed.
  trustedProxies: []

audit:
  # Also write the audit trail to the hub's stdout, as lines of JSON. The hub's own log goes to stderr.
  stdout: false
  # How long records are kept, as in 400d. The default is 30d.
  retention: ""
  # How many records of one sort are kept for each user. With 0 it is the hub's default, 100,000.
  keepRecords: 0

events:
  # How long events are kept. The default is 30d.
  retention: ""

# Company sign-in. The redirect URI to register is https://HOST[:PORT]/login/callback, at the hub's HTTPS address.
oidc:
  issuer: ""
  clientID: ""
  # A Secret with the client's secret under "client-secret".
  secret: ""
  # PEM, with CAs to trust beside the system's, for the provider and for jobs' issuers. Give it with --set-file.
  ca: ""
  # The default is email and profile, and groups and offline_access if the provider lists them.
  scopes: []
  authParams: {}  # {access_type: offline, prompt: consent}
  # The defaults are groups and email.
  groupsClaim: ""
  nameClaim: ""
  # The defaults are 5m and 168h.
  renewInterval: ""
  maxSession: ""

# How the hub reaches the receivers of notifications. The chart makes no NetworkPolicy; yours must allow that, and DNS.
notifications:
  # PEM, with CAs to trust beside the system's. Give it with --set-file.
  ca: ""
  # A proxy for notifications alone, as in http://proxy.example.com:3128.
  proxy: ""
  # In place of proxy, for one with a password: a Secret with its URL under "url".
  proxySecret: ""
  # The hosts, domains and ranges to reach without it.
  noProxy: []  # [.svc, 10.0.0.0/8]

# With more than one replica, a drain takes one at a time.
podDisruptionBudget:
  enabled: true

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The ID of the hub's user and group, and of its volume's group. With none, the cluster must assign them, as OpenShift does.
# With auto it is none on OpenShift, and 65532 elsewhere.
runAsUser: auto

# Allow about 100 MiB for each 1,000 clusters. If you set a limit, add 512 MiB for reading manifests.
resources:
  requests: {cpu: 100m, memory: 256Mi}

nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
priorityClassName: ""

# Further flags of `towline-hub serve`, and further variables.
extraArgs: []
extraEnv: []
