package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/text"
)

// Agent is a caller that has proved the key of a certificate. Whether the hub still accepts that key
// is another matter: see recognise.
type Agent struct {
	Cluster     string
	Certificate *x509.Certificate
	// Unvouched says that the certificate is not from a CA that the hub trusts, so only its key means
	// anything. The CA may be retired, or later than the backup that the hub was restored from.
	Unvouched bool
}

// Key returns the fingerprint of the agent's key.
func (a Agent) Key() []byte {
	fingerprint := trust.FingerprintOf(a.Certificate)
	return fingerprint[:]
}

func nameInUse(name string) error {
	return rpcerr.New(codes.AlreadyExists, towlinev1.ErrorReason_ERROR_REASON_NAME_IN_USE,
		"the name %[1]s belongs to a cluster that has joined already; choose another, or take it over with `towline join %[1]s --replace`", name)
}

// KeyRevoked tells an agent that it needs a new join token.
func KeyRevoked(why string) error {
	return rpcerr.New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED, "%s; to join again, apply a new manifest from `towline join`", why)
}

// recognise returns the cluster that an agent's key belongs to.
func recognise(ctx context.Context, db store.Reader, agent Agent) (*store.Cluster, error) {
	cluster, err := db.Cluster(ctx, agent.Cluster)
	if err != nil {
		return nil, agent.owns(store.Outline{}, err)
	}
	return cluster, agent.owns(cluster.Outline, nil)
}

// owns checks that the outcome of looking up an agent's cluster is one with its key.
func (a Agent) owns(cluster store.Outline, err error) error {
	if errors.Is(err, store.ErrNotFound) || err == nil && !bytes.Equal(cluster.Key, a.Key()) {
		return KeyRevoked("the cluster " + a.Cluster + " was deleted, or another agent replaced this one")
	}
	return err
}

// Enroll trades a join token for a certificate.
func (f *Fleet) Enroll(ctx context.Context, req *agentv1.EnrollRequest) (*agentv1.EnrollResponse, error) {
	presented, err := token.ParseJoin(req.GetToken())
	if err != nil {
		return nil, rpcerr.TokenInvalid("%v", err)
	}
	public, key, err := readRequest(req.GetCertificateRequest())
	if err != nil {
		return nil, err
	}

	resp := &agentv1.EnrollResponse{}
	return resp, f.share(ctx, store.Pair{}, func(ctx context.Context, e *edit) error {
		cluster, err := e.ClusterByKey(ctx, key)
		switch {
		case errors.Is(err, store.ErrNotFound):
			cluster, err = e.redeem(ctx, presented, key, req)
		case err != nil:
		case !presented.Matches(cluster.JoinTokenHash):
			err = KeyRevoked("this key was enrolled with another token")
		default: // The agent did not get the first answer.
			err = f.checkGrace(cluster.GetStatus().GetCertificateExpireTime().AsTime())
		}
		if err != nil {
			return err
		}
		resp.Certificate, err = f.issue(ctx, e, cluster, public)
		resp.CaBundle = f.CA().Bundle()
		return err
	})
}

// readRequest returns the key that a certificate request proves, and its fingerprint.
func readRequest(der []byte) (crypto.PublicKey, []byte, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		switch request.PublicKey.(type) {
		case *ecdsa.PublicKey, ed25519.PublicKey:
			err = request.CheckSignature()
		default:
			err = errors.New("its key must be ECDSA or Ed25519")
		}
	}
	if err != nil {
		return nil, nil, rpcerr.Invalid("certificate_request", "the certificate request is not valid: %v", err)
	}
	// The key is hashed as a certificate will spell it.
	encoded, err := x509.MarshalPKIXPublicKey(request.PublicKey)
	fingerprint := sha256.Sum256(encoded)
	return request.PublicKey, fingerprint[:], err
}

// findGrant returns the record of a join token that can still be used.
func findGrant(ctx context.Context, db store.Reader, presented token.Join, now time.Time) (store.JoinToken, error) {
	const next = "make a new one with `towline join` or `towline create token`"
	stored, err := db.JoinToken(ctx, presented.ID)
	switch found, err := exists(err); {
	case err != nil:
		return stored, err
	case !found || !presented.Matches(stored.Hash):
		return stored, rpcerr.TokenInvalid("the hub does not know this join token, which may have been deleted; " + next)
	case stored.GetUseCount() >= stored.GetMaxUses():
		return stored, rpcerr.New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_TOKEN_SPENT, "the join token has been used already; "+next)
	case !now.Before(stored.GetExpireTime().AsTime()):
		return stored, rpcerr.TokenInvalid("the join token expired at %s; "+next, stored.GetExpireTime().AsTime().Format(time.RFC3339))
	}
	return stored, nil
}

// spend checks a join token and counts one use of it.
func (e *edit) spend(ctx context.Context, presented token.Join) (*towlinev1.JoinToken, error) {
	stored, err := findGrant(ctx, e.Reader, presented, e.now)
	if err != nil {
		return nil, err
	}
	stored.UseCount++
	return stored.JoinToken, e.PutJoinToken(ctx, stored)
}

// checkGranted refuses a name that a join token cannot enrol.
func checkGranted(grant *towlinev1.JoinToken, name string) error {
	if err := CheckName("name", "cluster", name); err != nil {
		return err
	}
	if bound := grant.GetCluster(); bound != "" && bound != name {
		return status.Errorf(codes.PermissionDenied, "the join token is for the cluster %s, not for %s; use that name, or make another token", bound, name)
	}
	return nil
}

// redeem gives a cluster to a new key.
func (e *edit) redeem(ctx context.Context, presented token.Join, key []byte, req *agentv1.EnrollRequest) (*store.Cluster, error) {
	grant, err := e.spend(ctx, presented)
	if err != nil {
		return nil, err
	}
	if revoked, err := e.KeyRevoked(ctx, key); err != nil || revoked {
		return nil, cmp.Or(err, KeyRevoked("this key has been revoked"))
	}
	name := cmp.Or(req.GetName(), grant.GetCluster(), req.GetFallbackName())
	if name == "" {
		return nil, rpcerr.Invalid("name", "the token names no cluster, and there is no node to take a name from; start the agent with --name")
	}
	if err := checkGranted(grant, name); err != nil {
		return nil, err
	}

	cluster, err := e.Cluster(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound):
		cluster, err = e.newCluster(name), nil
	case err != nil || cluster.Key == nil:
	case !grant.GetReplace():
		err = nameInUse(name)
	default:
		e.warn(aboutCluster(name), "Replaced", "a new agent took the name over; the old key is revoked")
		e.setOffline(cluster, "Replaced", "the agent was replaced, and the new one has not connected yet")
		cluster.Purging = false // That was meant for the old hardware.
		err = e.RevokeKey(ctx, cluster.Key, e.now)
	}
	if err := cmp.Or(err, e.forgetHeld(ctx, name)); err != nil {
		return nil, err
	}
	cluster.Key, cluster.JoinTokenHash = key, presented.Hash()
	if grant.GetRequireApproval() {
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_PENDING
	}
	e.note(aboutCluster(name), "Enrolled", "enrolled with the join token %s, in the mode %s", grant.GetId(), text.Word(cluster.GetMode()))
	if err := e.addLabels(ctx, cluster, grant.GetLabels()); err != nil {
		return nil, err
	}
	if err := e.save(ctx, cluster); err != nil {
		return nil, err
	}
	return cluster, e.replanCluster(ctx, cluster)
}

// addLabels adds the labels that a cluster lacks. No user is there to allow a removal, so it adds
// none if they would take a distribution off the cluster. The caller saves and replans.
func (e *edit) addLabels(ctx context.Context, cluster *store.Cluster, labels map[string]string) error {
	relabelled := cluster.Plan()
	relabelled.Labels = patch(labels, cluster.GetLabels(), nil)
	if len(relabelled.Labels) == len(cluster.GetLabels()) {
		return nil
	}
	steps, err := e.planCluster(ctx, relabelled)
	if err != nil {
		return err
	}
	for _, s := range steps {
		if s.removes() && s.current.Offered {
			e.warn(aboutCluster(cluster.GetName()), "LabelsNotAdded", "adding %s would take %s off the cluster; use `towline label` if you mean it",
				text.List(slices.Sorted(maps.Keys(labels))), s.current.Delivery.GetDistribution())
			return nil
		}
	}
	cluster.Labels = relabelled.Labels
	return nil
}
