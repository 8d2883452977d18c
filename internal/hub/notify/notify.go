// Package notify tells Slack and webhooks of failed releases, gates that wait, offline clusters and stale syncs.
//
// No other subject knows of it, so a write costs the same with notifiers as without. On the oldest replica, a scanner
// compares the stored state with what each notifier has told of. One transaction queues a message for each difference,
// and records it as told. A sender for each notifier posts its queue in order, and deletes what the receiver has taken.
// A crash at any point can thus repeat a message, with the same ID, and cannot lose one.
package notify

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/hub/vault"
)

// retryInterval is the wait after an error of the database.
const retryInterval = 5 * time.Second

// Config is what a Service works with.
type Config struct {
	Settings
	DB    *txn.DB
	Vault *vault.Vault
	// HTTPSAddress is where browsers reach the dashboard.
	HTTPSAddress string
	Log          hclog.Logger
}

// Service manages notifiers, and sends their messages.
type Service struct {
	db        *txn.DB
	vault     *vault.Vault
	dashboard string
	log       hclog.Logger
	transport http.RoundTripper
	slackRate slackRate
	attempts  *prometheus.CounterVec
}

// New returns a Service. Only test messages are sent unless [Service.Run] runs on some replica.
func New(config Config) (*Service, error) {
	transport, err := config.transport()
	if err != nil {
		return nil, err
	}
	attempts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "towline_notification_attempts_total",
		Help: "Tries to send a notification, by outcome: delivered or failed.",
	}, []string{"outcome"})
	attempts.WithLabelValues("delivered")
	attempts.WithLabelValues("failed")
	return &Service{
		db:        config.DB,
		vault:     config.Vault,
		dashboard: "https://" + config.HTTPSAddress,
		log:       config.Log,
		transport: transport,
		attempts:  attempts,
	}, nil
}

// Metrics returns what this replica counts.
func (s *Service) Metrics() prometheus.Collector { return s.attempts }

// Run queues and sends messages until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { s.runScanner(ctx) })
	jobs.Go(func() { s.runSenders(ctx) })
}

// wait returns at a time, on a signal, or when ctx ends. The zero time never comes, and nor does a nil signal.
func wait(ctx context.Context, until time.Time, signal <-chan struct{}) {
	var alarm <-chan time.Time
	if !until.IsZero() {
		alarm = time.After(time.Until(until))
	}
	select {
	case <-alarm:
	case <-signal:
	case <-ctx.Done():
	}
}

// earliest returns the earlier of two times, where zero stands for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
