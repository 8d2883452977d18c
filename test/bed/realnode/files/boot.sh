# The node's first process. Node.Boot starts it in the node's folder, in namespaces of its own.
# Its mounts are private. When it ends, the kernel ends every process of the node, and the mounts go.
# This is a Go template.
set -euo pipefail
if [ $$ != 1 ]; then
	echo "only the test bed may run this: outside its namespaces it would break the machine" >&2
	exit 1
fi

# In a cgroup namespace fresh mounts show only our subtree, so the kubelet cannot touch the machine's cgroups.
# The fresh sysfs shows this network's devices, and hides the old cgroup mounts.
umount -R /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
	mkdir "/sys/fs/cgroup/${controllers#name=}"
	mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
done

# The kubelet, containerd and CNI have fixed paths in these folders. A reboot must empty /run, too.
for folder in {{join .HiddenFolders " "}}; do
	mount -t tmpfs tmpfs "$folder"
done

# The kubelet sets these for the WHOLE machine unless they read as it wants. Show it plain files that do.
show() {
	file=$(mktemp -p /run)
	echo "$2" >"$file"
	mount --bind "$file" "/proc/sys/$1"
}
{{- range $name, $value := .KernelSettings}}
show {{$name}} {{$value}}
{{- end}}

# There is no name server, so a pull from a public registry fails at once, on loopback.
echo 'nameserver 127.0.0.1' >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf

# Volumes need this. unshare has already cut the tie to the machine's mounts.
mount --make-rshared /
hostname {{.Name}}

run() { "$@" >>"log/$1" 2>&1 & }

run docker-registry serve registry.yaml
run containerd --config containerd.toml
# A power cut here kills processes, which loses no page cache.
run etcd --data-dir etcd --unsafe-no-fsync
# The node's name does not resolve, so the API server must dial its address.
run kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {{.Address}} --service-cluster-ip-range {{.Services}} \
	--tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged \
	--service-account-issuer https://kubernetes.default.svc --service-account-key-file tls.key --service-account-signing-key-file tls.key \
	--kubelet-preferred-address-types InternalIP
until kubectl --kubeconfig kubeconfig get --raw /readyz >/dev/null 2>&1; do
	sleep 0.5
done

run kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file tls.crt \
	--service-account-private-key-file tls.key --flex-volume-plugin-dir "$PWD/flex" --kube-api-qps 200 --kube-api-burst 400
run kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
# Pods reach the API by its Service's address. The zeros leave the machine's conntrack and OOM settings alone.
run kube-proxy --kubeconfig kubeconfig --oom-score-adj 0 \
	--conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
run kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet/pki" --node-ip {{.Address}}

# The first process must stay, and reap containerd's shims.
while true; do
	sleep 3600 &
	wait $! || true
done
