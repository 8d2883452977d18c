package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/yaml"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// gkeAdmission admits a critical pod only under a ResourceQuota for its class, as GKE does.
const gkeAdmission = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
`

// The chart gives the same objects, which TestTheAgentChartGivesWhatJoinGives shows.
func TestTheAgentRunsAndUpgradesWhereCriticalPodsNeedAQuota(t *testing.T) {
	t.Parallel()
	member, err := testBed.StartMember(t.Context(), bed.MemberOptions{Name: "gke", Nodes: 1, Admission: gkeAdmission})
	check(t, err)
	t.Cleanup(member.Stop)
	s := newFleet(t).join(member, "site", "--image", mirror+"v1")
	s.ns = s.home
	s.becomes("deployment/towline-agent", ".status.readyReplicas", "1")

	// The image changes only once a candidate pod has been admitted, and is ready.
	s.towline("upgrade agents --tag v2 --soak 0s")
	s.becomes("deployment/towline-agent", "..image", mirror+"v2")

	s.kubectl("", "delete", "resourcequota", "towline-agent-priority")
	eventually(t, "a critical pod to be refused without the quota", func() (string, bool) {
		run := member.Kubectl(t.Context(), "-n", s.home, "run", "other", "--image=other", "--dry-run=server",
			`--overrides={"spec": {"priorityClassName": "system-cluster-critical"}}`)
		refusal := bed.Run(run, "").Stderr
		return refusal, strings.Contains(refusal, "insufficient quota to match these scopes")
	})
}

// openShiftAPI is how a chart knows OpenShift.
const openShiftAPI = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: securitycontextconstraints.security.openshift.io},
  spec: {group: security.openshift.io, scope: Cluster, names: {kind: SecurityContextConstraints, plural: securitycontextconstraints},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`

func TestTheChartsRunUnderAnAssignedUserWithAManagedPostgreSQL(t *testing.T) {
	long(t)
	t.Parallel()
	s := podSite(t, 1)
	s.kubectl(openShiftAPI, "create", "-f", "-")
	s.kubectl(openShiftAPI, "wait", "--for=condition=Established", "-f", "-")
	server, _ := ownPostgres(t)
	files, ca := certificate(t)
	database, err := server.Manage(t.Context(), files)
	check(t, err)

	// The server refuses what the URL asks for, so the chart's settings must have overridden it.
	s.kubectl("", "create", "secret", "generic", "hub",
		"--from-literal", "url="+database+"?sslmode=disable", "--from-literal", "hub.key="+strings.Repeat("ab", 32))
	s.member.AddImage("hub:v1", unpacked(t, "towline-hub", server.Address))
	s.installChart("towline-hub", fmt.Sprintf(`{image: 'hub:v1', advertise: hub.test, proxyProtocol: {from: [127.0.0.0/8, '::1']},
		postgres: {secret: hub, sslmode: verify-full, ca: %q}}`, ca))
	hub := s.pods("towline-hub", "hub:v1 true")[0]
	s.adminOf(hub, "hub.test:7443")
	check(t, s.exec(hub, "towline-hub", "backup", "-").Err())

	s.member.AddImage("agent:v1", unpacked(t, "towline-agent", s.hub.Address))
	s.installChart("towline-agent", fmt.Sprintf(`{image: 'agent:v1', name: site, token: %s, hubs: ['%s']}`, s.token(""), s.hub.Address))
	agent := s.pods("towline-agent", "agent:v1 true")[0]
	s.towline("wait cluster site")
	for _, pod := range []string{hub, agent} {
		equal(t, "the IDs that "+pod+" asks for", s.field("pod/"+pod, "..['runAsUser', 'runAsGroup', 'fsGroup']"), "")
	}
}

func TestPostgreSQLsCertificateIsChecked(t *testing.T) {
	t.Parallel()
	server, _ := ownPostgres(t)
	files, _ := certificate(t)
	database, err := server.Manage(t.Context(), files)
	check(t, err)
	otherFiles, _ := certificate(t)
	ca, otherCA := " --database-ca="+filepath.Join(files, "tls.crt"), " --database-ca="+filepath.Join(otherFiles, "tls.crt")
	byOtherName := strings.Replace(database, "127.0.0.1", "localhost", 1)

	const connected = "no hub has used it"
	for flags, want := range map[string]string{
		database + ca:                                      connected,
		database + " --database-sslmode=require":           connected,
		byOtherName + ca + " --database-sslmode=verify-ca": connected,
		byOtherName + ca:                                   "--database-sslmode verify-ca",
		database + "?sslmode=require" + otherCA:            "give --database-ca the CA",
		database + " --database-sslmode=verify-full":       "give --database-ca the CA",
		database + " --database-sslmode=disable":           "pg_hba.conf",
	} {
		args := strings.Fields("admin-token --data-dir=" + t.TempDir() + " --database=" + flags)
		result := bed.Run(testBed.Command(t.Context(), "towline-hub", args...), "")
		refusedWith(t, result, want)
		equal(t, "whether the password is shown", strings.Contains(result.Stderr, "hunter2"), false)
	}
}

const (
	leastHubValues   = "image: hub:v1\nadvertise: hub.test\n"
	leastAgentValues = "image: agent:v1\ntoken: t\nhubs: ['a:1']\n"
)

// rendered returns what a chart gives, with each object's keys in order, on one line.
func rendered(t *testing.T, name, values, flags string) string {
	t.Helper()
	result := helm(t, nil, values, "template hub "+chart(name)+" -n "+install.DefaultNamespace+" "+flags)
	check(t, result.Err())
	text, err := yaml.Marshal(objectsIn(t, result.Stdout))
	check(t, err)
	return words(string(text))
}

func TestTheChartsAskForAUserOnlyWhereTheyMay(t *testing.T) {
	t.Parallel()
	const (
		openShift = "--api-versions security.openshift.io/v1"
		fixed     = "fsGroup: %[1]d fsGroupChangePolicy: OnRootMismatch runAsGroup: %[1]d runAsNonRoot: true runAsUser: %[1]d "
		assigned  = "securityContext: fsGroupChangePolicy: OnRootMismatch runAsNonRoot: true seccompProfile:"
	)
	for _, c := range []struct{ chart, values, flags, want string }{
		{"towline-hub", leastHubValues, "", fmt.Sprintf(fixed, 65532)},
		{"towline-hub", leastHubValues, openShift, assigned},
		{"towline-hub", leastHubValues + "runAsUser: none", "", assigned},
		{"towline-hub", leastHubValues + "runAsUser: 1000650000", openShift, fmt.Sprintf(fixed, 1000650000)},
		{"towline-hub", leastHubValues, "--set runAsUser=7", fmt.Sprintf(fixed, 7)},
		{"towline-agent", leastAgentValues, "", "securityContext: runAsNonRoot: true seccompProfile:"},
		{"towline-agent", leastAgentValues + "runAsUser: 7", "", "runAsGroup: 7 runAsNonRoot: true runAsUser: 7 "},
	} {
		contains(t, rendered(t, c.chart, c.values, c.flags), c.want)
	}
}

func gatewayValues(grpcHost, httpsHost string) string {
	const values = "image: hub:v1\ngateway: {enabled: true, parentRefs: [{name: edge}], grpcHost: %q, httpsHost: %q}\n"
	return fmt.Sprintf(values, grpcHost, httpsHost)
}

func TestTheHubChartRoutesEachPortThroughAGateway(t *testing.T) {
	t.Parallel()
	values := gatewayValues("api.test", "web.test")
	const route = "hostnames: - %s parentRefs: - name: edge rules: - backendRefs: - name: hub port: %d"
	contains(t, rendered(t, "towline-hub", values, ""),
		"gateway.networking.k8s.io/v1 kind: TLSRoute", fmt.Sprintf(route, "api.test", 7443), fmt.Sprintf(route, "web.test", 7444),
		"--grpc-advertise=api.test:443", "--agent-hub=api.test:443", "--https-advertise=web.test:443")
	older := rendered(t, "towline-hub", values, "--api-versions gateway.networking.k8s.io/v1alpha2/TLSRoute --set gateway.port=8443")
	contains(t, older, "gateway.networking.k8s.io/v1alpha2 kind: TLSRoute", "--agent-hub=api.test:8443")
}

// A Gateway routes by the name in the handshake, although the hub's clients do not check a certificate by name.
func TestClientsNameTheHostInTheirHandshake(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	for who, dial := range map[string]func(address string){
		"an agent":    func(address string) { t.Cleanup(sim.New("a", address, f.token("")).Start(t.Context()).Stop) },
		"the command": func(address string) { begin(t, f.hubAt(address).CLI(t.Context(), "get", "clusters")) },
	} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		check(t, err)
		dial(strings.Replace(listener.Addr().String(), "127.0.0.1", "localhost", 1))
		conn, err := listener.Accept()
		check(t, err)
		var name string
		gateway := tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errors.New("no route")
		}})
		_ = gateway.HandshakeContext(t.Context())
		check(t, errors.Join(conn.Close(), listener.Close()))
		equal(t, "the name from "+who, name, "localhost")
	}
}

// hubAt returns the fleet's hub, for an admin who dials another address.
func (f *fleet) hubAt(address string) *bed.Hub {
	hub := *f.hub
	hub.Config = f.configFor(address)
	return &hub
}

func TestBadValuesForAPlatformAreRefused(t *testing.T) {
	t.Parallel()
	const ca = "ca: '-----BEGIN CERTIFICATE-----'"
	for values, want := range map[string]string{
		leastHubValues + "runAsUser: 0":                                       "runAsUser",
		leastHubValues + "runAsUser: any":                                     "runAsUser",
		leastHubValues + "postgres: {" + ca + "}":                             "set postgres.secret",
		leastHubValues + "postgres: {secret: a, ca: ca.pem}":                  "postgres/ca",
		leastHubValues + "postgres: {secret: a, sslmode: verify}":             "verify-full",
		leastHubValues + "postgres: {secret: a, sslmode: prefer, " + ca + "}": "postgres.ca would do nothing",
		leastHubValues + "proxyProtocol: {from: [lb.test]}":                   `"lb.test" is not an IP address`,
		gatewayValues("a", "b") + "advertise: c":                              "leave out advertise",
		gatewayValues("a", "a"):                                               "must differ",
		gatewayValues("a", ""):                                                "gateway.httpsHost is required",
		gatewayValues("192.0.2.1", "b"):                                       "gateway.grpcHost must be a host name",
		"image: hub:v1\ngateway: {enabled: true, grpcHost: a, httpsHost: b}":  "gateway.parentRefs is required",
	} {
		refusedWith(t, helm(t, nil, values, "template any "+chart("towline-hub")), want)
	}
	refusedWith(t, helm(t, nil, leastAgentValues+"runAsUser: 0", "template any "+chart("towline-agent")), "runAsUser")
}

func TestTheHubSeesAddressesThroughABalancer(t *testing.T) {
	t.Parallel()
	grpcAddress, httpsAddress := bed.FreeAddress(), bed.FreeAddress()
	f := newFleet(t, "--proxy-protocol-from", bed.BalancerAddress, "--anonymous-rate=2",
		"--grpc-advertise", grpcAddress, "--https-advertise", httpsAddress)
	for address, upstream := range map[string]string{grpcAddress: f.hub.Address, httpsAddress: f.hub.HTTPS} {
		nginx, err := testBed.StartNginxStream(t.Context(), t.TempDir(), address, upstream)
		if errors.Is(err, bed.ErrNoStreamModule) {
			t.Skip(err)
		}
		check(t, err)
		supervise(t, "nginx", nginx)
	}

	f.connect(sim.New("a", grpcAddress, f.token("--cluster a")))
	equal(t, "the cluster's answer", f.as(f.configFor(grpcAddress)).get("/clusters/a/version").body, "id-a")
	records := eventually(t, "an audit record", func() ([]*towlinev1.AuditRecord, bool) {
		resp, err := f.api.Access.ListAuditRecords(t.Context(), &towlinev1.ListAuditRecordsRequest{})
		check(t, err)
		return resp.GetAuditRecords(), len(resp.GetAuditRecords()) > 0
	})
	equal(t, "its source", records[0].GetSource(), "127.0.0.1")

	for port, isLimited := range map[string]func(from string) bool{
		"gRPC":  func(from string) bool { return grpcIsLimited(t, "127.0.1."+from, grpcAddress) },
		"HTTPS": func(from string) bool { return httpsIsLimited(t, "127.0.2."+from, httpsAddress) },
	} {
		eventually(t, "one caller to be limited on the "+port+" port", func() (string, bool) { return "not yet", isLimited("1") })
		// Two addresses share a limit by chance, once in 16,384.
		equal(t, "whether others are limited on the "+port+" port", isLimited("2") && isLimited("3"), false)
	}
}

func dialerAt(from string) *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
}

func anyServer() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true} //nolint:gosec // These callers send no secret.
}

func grpcIsLimited(t *testing.T, from, address string) bool {
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return dialerAt(from).DialContext(ctx, "tcp", address)
	}
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(credentials.NewTLS(anyServer())))
	check(t, err)
	defer func() { check(t, conn.Close()) }()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	if status.Code(err) == codes.ResourceExhausted {
		return true
	}
	check(t, err)
	return false
}

func httpsIsLimited(t *testing.T, from, address string) bool {
	transport := &http.Transport{DialContext: dialerAt(from).DialContext, TLSClientConfig: anyServer(), DisableKeepAlives: true}
	body, err := bed.Get(t.Context(), &http.Client{Transport: transport}, "https://"+address+"/healthz")
	if strings.Contains(body, "without a valid login") {
		return true
	}
	check(t, err)
	return false
}
