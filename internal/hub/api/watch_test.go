package api

import (
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

func TestABacklogFoldsRepeatsAndGivesUpPastItsLimit(t *testing.T) {
	b := newBacklog(2)
	for range 100 {
		b.add(store.Pair{Cluster: "b"})
		b.add(store.Pair{Cluster: "a"})
	}
	if keys, err := b.take(); err != nil || len(keys) != 2 || keys[0].Cluster != "a" {
		t.Fatalf("got %v, %v", keys, err)
	}
	for _, name := range []string{"a", "b", "c", "d"} {
		b.add(store.Pair{Cluster: name})
	}
	if _, err := b.take(); rpcerr.Reason(err) != towlinev1.ErrorReason_ERROR_REASON_WATCH_EXPIRED {
		t.Errorf("got %v", err)
	}
}
