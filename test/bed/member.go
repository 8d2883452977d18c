package bed

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// controllers leaves out those that would look for real nodes, and those that would give Services
// endpoints. With no endpoints, the API server never dials a webhook or an APIService.
const controllers = "deployment,replicaset,daemonset,statefulset,job,ttl-after-finished,namespace,garbagecollector," +
	"serviceaccount,disruption,pvc-protection,clusterrole-aggregation"

// auditPolicy records what ServiceAccounts write, which is to say agents and those whom they impersonate.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources: [{group: coordination.k8s.io}]
  - level: Metadata
    userGroups: ["system:serviceaccounts"]
    verbs: [create, update, patch, delete%s]
`

// MemberOptions describe a member.
type MemberOptions struct {
	Name string
	// Nodes is how many simulated nodes it has. With any, it also runs kube-controller-manager.
	Nodes int
	// StartDelay is how long a pod takes to become ready.
	StartDelay time.Duration
	// AuditReads has the audit log record what agents read, too.
	AuditReads bool
	// Admission is the API server's AdmissionConfiguration, as YAML, if it has one.
	Admission string
}

// Member is a managed cluster: a real Kubernetes control plane.
type Member struct {
	MemberOptions
	bed *Bed
	// Kubeconfig, Config and Client are its admin's.
	Kubeconfig string
	Config     *rest.Config
	Client     *kubernetes.Clientset

	dir, url  string
	ca        []byte
	apiServer *Process
	others    []*Process
	stopNodes func()
	// images has an Image by reference, and pods a *Pod by NAMESPACE/NAME.
	images, pods sync.Map
}

// StartMember starts a member, and waits until it can be used.
func (b *Bed) StartMember(ctx context.Context, options MemberOptions) (*Member, error) {
	dir, err := b.folder(options.Name)
	if err != nil {
		return nil, err
	}
	address, etcdURL, peerURL := FreeAddress(), "http://"+FreeAddress(), "http://"+FreeAddress()
	m := &Member{
		MemberOptions: options,
		bed:           b,
		Kubeconfig:    filepath.Join(dir, "kubeconfig"),
		dir:           dir,
		url:           "https://" + address,
		stopNodes:     func() {},
	}
	if err := m.writeFiles(); err != nil {
		return nil, err
	}

	if err := m.spawn("etcd", "--data-dir", m.file("etcd"), "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL); err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(address)
	m.apiServer, err = b.Spawn(dir, b.Tools["kube-apiserver"],
		"--etcd-servers", etcdURL, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--tls-cert-file", m.file("tls.crt"), "--tls-private-key-file", m.file("tls.key"),
		"--authorization-mode", "RBAC", "--token-auth-file", m.file("tokens.csv"),
		"--service-account-issuer", m.url,
		"--service-account-key-file", m.file("sa.key"), "--service-account-signing-key-file", m.file("sa.key"),
		"--service-cluster-ip-range", "127.64.0.0/16", "--endpoint-reconciler-type", "none", "--enable-aggregator-routing",
		"--kubelet-client-certificate", m.file("tls.crt"), "--kubelet-client-key", m.file("tls.key"),
		"--allow-privileged", "--disable-admission-plugins", "TaintNodesByCondition",
		"--admission-control-config-file", m.file("admission.yaml"),
		"--audit-policy-file", m.file("audit.yaml"), "--audit-log-path", m.file("audit.log"))
	if err != nil {
		return nil, err
	}
	if err := m.apiServer.await(ctx, m.ready); err != nil || options.Nodes == 0 {
		return m, err
	}

	if err := m.spawn("kube-controller-manager", "--kubeconfig", m.Kubeconfig, "--controllers", controllers,
		"--leader-elect=false", "--secure-port", "0", "--kube-api-qps", "200", "--kube-api-burst", "400"); err != nil {
		return nil, err
	}
	return m, m.startNodes(ctx)
}

func (m *Member) file(name string) string { return filepath.Join(m.dir, name) }

func (m *Member) spawn(tool string, args ...string) error {
	p, err := m.bed.Spawn(m.dir, m.bed.Tools[tool], args...)
	if err != nil {
		return err
	}
	m.others = append(m.others, p)
	return nil
}

func (m *Member) writeFiles() error {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	m.ca = cert
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	if err := m.writeKubeconfig(m.Kubeconfig, &clientcmdapi.AuthInfo{Token: token}); err != nil {
		return err
	}
	moreVerbs := ""
	if m.AuditReads {
		moreVerbs = ", get, list, watch"
	}
	err = writeFiles(m.dir, map[string][]byte{
		"tls.crt":    cert,
		"tls.key":    key,
		"sa.key":     signingKey,
		"tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
		"audit.yaml": fmt.Appendf(nil, auditPolicy, moreVerbs),

		"admission.yaml": []byte(cmp.Or(m.Admission, "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration")),
	})
	if err != nil {
		return err
	}
	m.Config = &rest.Config{
		Host:            m.url,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: cert},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	m.Client, err = kubernetes.NewForConfig(m.Config)
	return err
}

func (m *Member) writeKubeconfig(path string, user *clientcmdapi.AuthInfo) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{m.Name: {Server: m.url, CertificateAuthorityData: m.ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{m.Name: user},
		Contexts:       map[string]*clientcmdapi.Context{m.Name: {Cluster: m.Name, AuthInfo: m.Name}},
		CurrentContext: m.Name,
	}, path)
}

func (m *Member) ready(ctx context.Context) error {
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
		if _, err := m.Client.RESTClient().Get().AbsPath(path).DoRaw(ctx); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// KillAPI takes the API server down.
func (m *Member) KillAPI() { m.apiServer.Kill() }

// ResumeAPI brings the API server back.
func (m *Member) ResumeAPI(ctx context.Context) error {
	if err := m.apiServer.Start(); err != nil {
		return err
	}
	return m.apiServer.await(ctx, m.ready)
}

// Stop ends the member before its bed is closed.
func (m *Member) Stop() {
	m.stopNodes()
	for _, pod := range m.pods.Range {
		pod.(*Pod).Kill()
	}
	m.apiServer.Kill()
	for _, p := range m.others {
		p.Kill()
	}
}

// Kubectl returns a kubectl command, as the member's admin.
func (m *Member) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	return m.bed.Kubectl(ctx, m.Kubeconfig, args...)
}

// Kubectl returns a kubectl command that uses a kubeconfig file, and keeps its cache beside that.
func (b *Bed) Kubectl(ctx context.Context, kubeconfig string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.Tools["kubectl"], args...)
	cmd.Env = append(environment(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+kubeconfig+".cache")
	return cmd
}
