package web

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
)

const (
	eventStream = "text/event-stream"
	// pulse is how often a page is read again though nothing has changed. That moves its ages on, and
	// shows the browser and any proxy that the stream is alive.
	pulse = 15 * time.Second
	// After each update a stream rests for restFactor times as long as that took, within these bounds. However
	// much changes, a browser thus gets at most one update a second, and fewer from a hub that is busy.
	minRest, maxRest = time.Second, 5 * time.Second
	restFactor       = 4
	// maxStreams is for each user. A tab that is out of sight has none.
	maxStreams = 32
)

// follower returns the test of whether a change may show on the page at an address.
type follower func(*http.Request) func(store.Change) bool

func aboutFleet(*http.Request) func(store.Change) bool { return changesFleet }

func changesFleet(c store.Change) bool {
	return c.Topic == store.TopicCluster || c.Topic == store.TopicDelivery || c.Topic == store.TopicDistribution
}

func aboutEvents(*http.Request) func(store.Change) bool {
	return func(c store.Change) bool { return c.Topic == store.TopicEvent }
}

// aboutPath follows the cluster that the path names, or else the distribution.
func aboutPath(r *http.Request) func(store.Change) bool {
	if cluster := r.PathValue("cluster"); cluster != "" {
		return func(c store.Change) bool { return c.Cluster == cluster }
	}
	distribution := r.PathValue("distribution")
	return func(c store.Change) bool { return c.Distribution == distribution }
}

// viewer is one open stream.
type viewer struct {
	user     string
	concerns func(store.Change) bool
	changed  wake.Signal
}

// audience is all open streams.
type audience struct {
	mu     sync.Mutex
	byUser map[string][]*viewer
}

func newAudience() *audience { return &audience{byUser: map[string][]*viewer{}} }

func (a *audience) add(v *viewer) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.byUser[v.user]) == maxStreams {
		return false
	}
	a.byUser[v.user] = append(a.byUser[v.user], v)
	return true
}

func (a *audience) remove(v *viewer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byUser[v.user] = slices.DeleteFunc(a.byUser[v.user], func(other *viewer) bool { return other == v }); len(a.byUser[v.user]) == 0 {
		delete(a.byUser, v.user)
	}
}

// Notify wakes the streams that a change may concern. It does not block.
func (d *Dashboard) Notify(change store.Change) {
	if changesFleet(change) {
		d.surveys.outdate()
	}
	d.audience.mu.Lock()
	defer d.audience.mu.Unlock()
	for user, viewers := range d.audience.byUser {
		for _, v := range viewers {
			if change.User == user || v.concerns(change) {
				v.changed.Raise()
			}
		}
	}
}

// update is one event of a stream. One with nothing in it is a sign of life.
type update struct {
	Parts []part `json:"parts,omitempty"`
	// Reload says that the page has become another: its session has ended, or what it is about is gone.
	Reload bool `json:"reload,omitempty"`
}

// stream keeps a page up to date. It ends on any failure, which the browser shows, and then tries again.
func (d *Dashboard) stream(w http.ResponseWriter, r *http.Request, build builder, follow follower) {
	v, err := d.identify(r)
	me := &viewer{user: v.user.GetName(), concerns: follow(r), changed: wake.New()}
	if err == nil && !d.audience.add(me) {
		http.Error(w, fmt.Sprintf("you have %d live pages open, which is the limit", maxStreams), http.StatusTooManyRequests)
		return
	}
	defer d.audience.remove(me)
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold the events back.
	for sent := map[string][sha256.Size]byte{}; ; {
		started := time.Now()
		next, err := d.nextUpdate(r, build, v.user, sent)
		rest := min(max(minRest, restFactor*time.Since(started)), maxRest)
		if err != nil {
			w.WriteHeader(d.httpStatus(err))
			return
		}
		if send(w, next) != nil || next.Reload || !d.wait(r, rest, nil) || !d.wait(r, pulse-rest, me.changed) {
			return
		}
	}
}

// nextUpdate returns the parts that differ from those sent, and counts them as sent.
func (d *Dashboard) nextUpdate(r *http.Request, build builder, user *towlinev1.User, sent map[string][sha256.Size]byte) (next update, _ error) {
	p, err := d.build(r, build)
	if code := status.Code(err); code == codes.Unauthenticated || code == codes.NotFound || err == nil && !proto.Equal(p.User, user) {
		return update{Reload: true}, nil
	} else if err != nil {
		return next, err
	}
	parts, err := p.render()
	for _, part := range parts {
		if sum := sha256.Sum256([]byte(part.HTML)); sent[part.ID] != sum {
			sent[part.ID], next.Parts = sum, append(next.Parts, part)
		}
	}
	return next, err
}

func send(w http.ResponseWriter, next update) error {
	event, control := bytes.NewBufferString("data: "), http.NewResponseController(w)
	encoder := json.NewEncoder(event)
	encoder.SetEscapeHTML(false)
	if err := cmp.Or(encoder.Encode(next), event.WriteByte('\n'), control.SetWriteDeadline(time.Now().Add(pulse+requestTimeout))); err != nil {
		return err
	}
	_, err := event.WriteTo(w)
	return cmp.Or(err, control.Flush())
}

// wait waits for a time or a signal, and reports whether the stream is to go on.
func (d *Dashboard) wait(r *http.Request, longest time.Duration, signal wake.Signal) bool {
	select {
	case <-time.After(longest):
	case <-signal:
	case <-r.Context().Done():
		return false
	case <-d.Stopping:
		return false
	}
	return true
}
