// Package fleet is every change that the hub can make to its state, each in one transaction: what
// users ask for, and what agents report. It checks the request, lets package plan decide, stores
// the outcome and records events. Its errors for callers are gRPC statuses.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// maxEventMessage bounds an event, which may quote an agent.
const maxEventMessage = 2 << 10

// Config is what a Fleet works with.
type Config struct {
	Store *store.Store
	Vault *vault.Vault

	Now func() time.Time
	// CertificateTTL is the life of an agent's certificate, and RenewalGrace is how long after
	// that it can still be renewed.
	CertificateTTL, RenewalGrace time.Duration
	// KeepRevisions is how many revisions of each distribution are kept.
	KeepRevisions int64
}

// Fleet changes the hub's state.
type Fleet struct {
	Config
	// parsing has a slot for each set of manifests being read, which can take 20 times its size.
	parsing    chan struct{}
	errands    errands
	enclosures enclosures
	ca         atomic.Pointer[ca.CA]
	loadingCA  sync.Mutex
}

// New returns a Fleet, which has no CA before [Fleet.LoadCA].
func New(config Config) *Fleet { return &Fleet{Config: config, parsing: make(chan struct{}, 2)} }

// edit is one transaction.
type edit struct {
	*store.Tx
	now  time.Time
	user string // Empty unless a user asked for it.
	// scope is the user's, in an edit that a confined user can make.
	scope plan.Scope

	vault  *vault.Vault
	menus  map[string]*menu
	stamp  *agentv1.Stamp
	events []*towlinev1.Event

	// thinned distributions have lost an assignment, which may end their deletion.
	thinned sets.Set[string]
	// removals lists, for each distribution, the clusters that this edit takes it off.
	removals map[string][]string
}

var errDryRun = errors.New("dry run")

// update runs fn as user. With dryRun, everything is done and then undone.
func (f *Fleet) update(ctx context.Context, user string, dryRun bool, fn func(*edit) error) error {
	err := f.Store.Update(ctx, func(tx *store.Tx) error {
		e := &edit{
			Tx: tx, now: f.Now(), user: user, vault: f.Vault, menus: map[string]*menu{},
			thinned: sets.New[string](), removals: map[string][]string{},
		}
		if err := fn(e); err != nil {
			return err
		}
		if err := e.finish(ctx); err != nil || !dryRun {
			return err
		}
		return errDryRun
	})
	if errors.Is(err, errDryRun) {
		return nil
	}
	return err
}

// finish ends the deletions that are done, and stores the events.
func (e *edit) finish(ctx context.Context) error {

	for _, name := range sets.List(e.thinned) {
		if err := e.endDeletion(ctx, name); err != nil {
			return err
		}
	}
	for _, event := range e.events {
		e.AddEvent(event)
	}
	return nil
}

// nextStamp returns this edit's stamp, which is later than any other's.
func (e *edit) nextStamp() *agentv1.Stamp {
	if e.stamp == nil {
		e.stamp = e.NextStamp()
	}
	return e.stamp
}

// nextEtag returns an etag that no resource had before this edit.
func (e *edit) nextEtag() string {
	stamp := e.nextStamp()
	return strconv.FormatUint(stamp.GetEpoch()>>32, 36) + "-" + strconv.FormatInt(stamp.GetCounter(), 36)
}

// note records an event.
func (e *edit) note(about store.Pair, reason, format string, args ...any) *towlinev1.Event {
	event := &towlinev1.Event{
		Time: timestamppb.New(e.now), Severity: towlinev1.Severity_SEVERITY_NORMAL, User: e.user,
		Cluster: about.Cluster, Distribution: about.Distribution,
		Reason: reason, Message: text.Clip(fmt.Sprintf(format, args...), maxEventMessage),
	}
	e.events = append(e.events, event)
	return event
}

// warn records an event that needs attention.
func (e *edit) warn(about store.Pair, reason, format string, args ...any) {
	e.note(about, reason, format, args...).Severity = towlinev1.Severity_SEVERITY_WARNING
}

func aboutCluster(name string) store.Pair      { return store.Pair{Cluster: name} }
func aboutDistribution(name string) store.Pair { return store.Pair{Distribution: name} }

// Missing turns store.ErrNotFound into the status for a resource of this kind and name.
func Missing(err error, kind, name string) error {
	if errors.Is(err, store.ErrNotFound) {
		return rpcerr.NotFound("there is no %s %q; `towline get %ss` lists them", kind, text.Clip(name, 128), kind)
	}
	return err
}

// exists reports whether a lookup found its row.
func exists(err error) (bool, error) {
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func checkEtag(want, have string) error {
	if want != "" && want != have {
		return rpcerr.New(codes.Aborted, towlinev1.ErrorReason_ERROR_REASON_ETAG_MISMATCH, "it has changed since that etag was read; read it again, and retry")
	}
	return nil
}
