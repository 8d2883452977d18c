# The agent's image, as in registry.example.com/towline-agent:v1.0.0. Required.
image: ""
imagePullSecrets: []  # [{name: registry}]

# The hub's addresses, each HOST:PORT or wss://HOST[:PORT], which are tried in turn. Required.
hubs: []
# The cluster's name. The default is the token's, or else the first node's.
name: ""

# The join token, from `towline create token`. Required, unless you make the Secret yourself.
token: ""
# False leaves the Secret towline-join to you. It needs the key "token", and "proxy" and "proxy-ca.crt" if
# the two values below are set, which then only say that those keys are there.
createSecret: true

proxy:
  # A CONNECT proxy, as http[s]://[USER:PASSWORD@]HOST:PORT.
  url: ""
  # PEM, for a proxy or a load balancer that ends TLS under a private CA.
  ca: ""
  # The hub addresses to dial without the proxy, as in NO_PROXY.
  noProxy: ""

# The most that users may do through the tunnel: full, read-only or off. The default is full.
tunnel: ""
# The TCP services that users may forward to, as in {db: "db.shop.svc:5432"}.
forwards: {}

# Run an agent on every node, of which one is active, in place of a Deployment.
daemonSet: false

# The ID of the agent's user and group. With none it runs as the image's user, or as the one that OpenShift assigns.
runAsUser: none

# A class whose name starts with system- comes with the ResourceQuota that GKE asks for.
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
affinity: {}
resources:
  requests: {cpu: 10m, memory: 48Mi}
  limits: {memory: 256Mi}
# Keep this at about four fifths of the limit.
goMemLimit: 200MiB

# Further flags of towline-agent.
extraArgs: []
