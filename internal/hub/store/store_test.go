package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*Store, string) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	s, err := Open(t.Context(), path)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	check(t, s.Update(t.Context(), func(tx *Tx) error { return tx.Initialise(t.Context(), Authority{[]byte{1}, []byte{2}}, time.Now()) }))
	return s, path
}

func TestOnlyACommitIsSeenAndAnnounced(t *testing.T) {
	s, _ := open(t)
	var changes []Change
	defer s.Subscribe(func(change Change) { changes = append(changes, change) })()
	refusal := errors.New("refused")
	for name, outcome := range map[string]error{"kept": nil, "undone": refusal} {
		err := s.Update(t.Context(), func(tx *Tx) error {
			check(t, tx.PutCluster(t.Context(), &Cluster{Cluster: &towlinev1.Cluster{Name: name}}))
			return outcome
		})
		if _, readErr := s.Cluster(t.Context(), name); !errors.Is(err, outcome) || errors.Is(readErr, ErrNotFound) != (outcome != nil) {
			t.Errorf("%s: the write gave %v, and the read %v", name, err, readErr)
		}
	}
	if diff := cmp.Diff([]Change{{Topic: TopicCluster, Cluster: "kept"}}, changes); diff != "" {
		t.Error(diff)
	}
}

func TestNoiseDoesNotPushOutUsersEvents(t *testing.T) {
	s, _ := open(t)
	now := time.Now()
	check(t, s.Update(t.Context(), func(tx *Tx) error {
		check(t, tx.AddEvent(t.Context(), &towlinev1.Event{Reason: "ancient", User: "admin", Time: timestamppb.New(now.Add(-time.Hour))}))
		check(t, tx.AddEvent(t.Context(), &towlinev1.Event{Reason: "write", User: "admin", Time: timestamppb.New(now)}))
		for _, reason := range []string{"a", "b", "c", "d"} {
			check(t, tx.AddEvent(t.Context(), &towlinev1.Event{Reason: reason, Time: timestamppb.New(now)}))
		}
		return tx.TrimEvents(t.Context(), now.Add(-time.Minute), 2)
	}))
	var reasons []string
	for event, err := range s.EventsAfter(t.Context(), Pair{}, 0) {
		check(t, err)
		reasons = append(reasons, event.GetReason())
	}
	if diff := cmp.Diff([]string{"write", "c", "d"}, reasons); diff != "" {
		t.Error(diff)
	}
}

func TestANewerSchemaIsRefused(t *testing.T) {
	s, path := open(t)
	check(t, s.Update(t.Context(), func(tx *Tx) error {
		return tx.exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, TRUE)`)
	}))
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "run a newer hub") {
		t.Errorf("got %v", err)
	}
}

func TestUploadsAreBoundedInCountAndSize(t *testing.T) {
	s, _ := open(t)
	ctx, now := t.Context(), time.Now()
	check(t, s.Update(ctx, func(tx *Tx) error { return tx.PutUser(ctx, &towlinev1.User{Name: "ann"}) }))
	for i, c := range []struct {
		size int
		want string
	}{{1, "0"}, {1, "01"}, {1, "012"}, {1, "123"}, {9, "34"}, {10, "5"}} {
		check(t, s.Update(ctx, func(tx *Tx) error {
			return tx.AddUpload(ctx, fmt.Sprint(i), "ann", make([]byte, c.size), now.Add(time.Duration(i+1)*time.Minute), 3, 10)
		}))
		kept := ""
		for id := range i + 1 {
			if _, err := s.Upload(ctx, fmt.Sprint(id), "ann", now); err == nil {
				kept += fmt.Sprint(id)
			}
		}
		if kept != c.want {
			t.Errorf("after upload %d, the hub has %s, want %s", i, kept, c.want)
		}
	}
}
