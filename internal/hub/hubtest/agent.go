package hubtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Agent is a simulated agent and its cluster. By default it takes every assignment at once, whatever its
// window, fetches the content, and reports Healthy. It connects and renews only when the test says so.
//
// The exported fields are read by Enroll and Connect.
type Agent struct {
	// Name is the cluster's name.
	Name string
	Key  *ecdsa.PrivateKey
	// Certificate is in DER. Enroll and Renew set it.
	Certificate []byte
	// Hello is how it opens a link. Connect adds the time, the holdings, the last removal and the settings.
	Hello *agentv1.Hello
	// Nodes are reported after Hello, if there are any.
	Nodes []*towlinev1.Node
	// Skew is how far its clock is ahead.
	Skew time.Duration

	t   *testing.T
	hub *Hub
	// link is the newest, or nil. Only the test's goroutine sets it.
	link *link

	mu       sync.Mutex
	manual   bool
	silent   bool
	outcome  *agentv1.HoldingStatus
	received []*agentv1.HubMessage
	settings *agentv1.Settings
	// assignments has the newest that has arrived for each distribution, and holdings what the cluster has.
	assignments map[string]*agentv1.Assignment
	holdings    map[string]*agentv1.Holding
	lastRemoval *agentv1.Stamp
	// blobs has all content that has arrived, decompressed, by digest.
	blobs map[string][]byte
}

// Join enrols a cluster with labels, each written as KEY=VALUE, and connects its agent.
func (h *Hub) Join(name string, labels ...string) *Agent {
	h.t.Helper()
	agent := h.Enroll(name, labels...)
	agent.Connect()
	return agent
}

// Enroll is Join for an agent that is not to connect yet.
func (h *Hub) Enroll(name string, labels ...string) *Agent {
	h.t.Helper()
	agent := h.NewAgent(name)
	Check(h.t, agent.Enroll(h.JoinToken(&towlinev1.JoinToken{Cluster: name, Labels: Labels(labels...)})))
	return agent
}

// NewAgent returns an agent with a new key, which has not enrolled.
func (h *Hub) NewAgent(name string) *Agent {
	h.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(h.t, err)
	agent := &Agent{
		Name: name,
		Key:  key,
		Hello: &agentv1.Hello{
			AgentVersion: "test",
			ReplicaId:    "simulated",
			Capabilities: protocol.Capabilities(),
			Facts:        &agentv1.Facts{KubernetesVersion: "v1.34.0", ClusterId: "id-" + name, NodeCount: 1, ReadyNodeCount: 1},
		},
		t:           h.t,
		hub:         h,
		outcome:     Status(Healthy, ""),
		assignments: map[string]*agentv1.Assignment{},
		holdings:    map[string]*agentv1.Holding{},
		blobs:       map[string][]byte{},
	}
	h.agents = append(h.agents, agent)
	return agent
}

// Clone returns an agent with the same key and certificate, which holds nothing and is not connected.
func (a *Agent) Clone() *Agent {
	clone := a.hub.NewAgent(a.Name)
	clone.Key = a.Key
	clone.Certificate = a.Certificate
	return clone
}

// Dial returns a new connection that presents the agent's certificate, if it has one.
func (a *Agent) Dial() *grpc.ClientConn {
	a.t.Helper()
	config := a.hub.TLSConfig()
	if a.Certificate != nil {
		config.Certificates = []tls.Certificate{{Certificate: [][]byte{a.Certificate}, PrivateKey: a.Key}}
	}
	return a.hub.DialGRPC(config)
}

// Service returns a client of the agents' service, on a new connection.
func (a *Agent) Service() agentv1.AgentServiceClient {
	a.t.Helper()
	return agentv1.NewAgentServiceClient(a.Dial())
}

// CertificateRequest returns a request for the agent's key, in DER.
func (a *Agent) CertificateRequest() []byte {
	a.t.Helper()
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, a.Key)
	Check(a.t, err)
	return request
}

// Enroll trades a join token for a certificate.
func (a *Agent) Enroll(token string) error {
	req := &agentv1.EnrollRequest{Token: token, Name: a.Name, CertificateRequest: a.CertificateRequest()}
	resp, err := a.Service().Enroll(a.t.Context(), req)
	if err != nil {
		return err
	}
	a.Certificate = resp.GetCertificate()
	return nil
}

// Renew gets a new certificate, which the next connection presents.
func (a *Agent) Renew() error {
	resp, err := a.Service().Renew(a.t.Context(), &agentv1.RenewRequest{})
	if err != nil {
		return err
	}
	a.Certificate = resp.GetCertificate()
	return nil
}

// SetManual says whether the agent leaves assignments alone until the test calls Take, Report or ConfirmRemoval.
func (a *Agent) SetManual(manual bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.manual = manual
}

// SetSilent says whether the agent ignores all that arrives, heartbeats too, as behind a dead network.
func (a *Agent) SetSilent(silent bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.silent = silent
}

// SetOutcome sets what the agent reports for the assignments that it takes by itself from here on.
func (a *Agent) SetOutcome(state towlinev1.DeliveryState, reason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.outcome = Status(state, reason)
}

// Status returns a status whose message is its reason. It counts as applied in the states that imply that.
func Status(state towlinev1.DeliveryState, reason string) *agentv1.HoldingStatus {
	applied := state == Healthy || state == Progressing || state == Drifted
	return &agentv1.HoldingStatus{State: state, Reason: reason, Message: reason, Applied: applied, Objects: &towlinev1.ObjectCounts{}}
}
