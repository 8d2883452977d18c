apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# For logs and exec. Only the node's own network reaches the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failCgroupV1: false
failSwapOn: false
# A lower score would have the kernel kill the machine's other processes first.
oomScoreAdj: 0
podLogsDir: "{{.Dir}}/log/pods"
volumePluginDir: "{{.Dir}}/flex"
# The disk is shared. How full it is must neither evict pods nor delete images.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
# Tests start many pods at once, and none may fail to pull for that.
registryPullQPS: 0
