package notify

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/store"
)

// fleet is what one scan has read. All notifiers share it.
type fleet struct {
	db           store.Reader
	now, started time.Time
	// releases is in order of name, and uids has the UID of each.
	releases []*release
	uids     sets.Set[string]
	syncs    []*storev1.SyncRecord
	// clusters has those that are absent, and any others that have been asked for. One that does not exist is nil.
	clusters map[string]*store.Cluster
}

func readFleet(ctx context.Context, db store.Reader, releases map[string]*release, started time.Time) (_ *fleet, err error) {
	f := &fleet{db: db, now: time.Now(), started: started, uids: sets.New[string]()}
	byName := func(a, b *release) int { return strings.Compare(a.name, b.name) }
	f.releases = slices.SortedFunc(maps.Values(releases), byName)
	for _, r := range f.releases {
		f.uids.Insert(r.uid)
	}
	f.syncs, err = store.All(db.SyncRecords(ctx, ""))
	return f, err
}

// readClusters makes sure that clusters has the absent ones, and some that may have come back.
func (f *fleet) readClusters(ctx context.Context, names []string) error {
	if f.clusters == nil {
		absent, err := store.All(f.db.AbsentClusters(ctx))
		if err != nil {
			return err
		}
		f.clusters = map[string]*store.Cluster{}
		for _, cluster := range absent {
			f.clusters[cluster.GetName()] = cluster
		}
	}
	var unread []string
	for _, name := range names {
		if _, read := f.clusters[name]; !read {
			unread = append(unread, name)
		}
	}
	found, err := f.db.ClustersNamed(ctx, unread)
	if err != nil {
		return err
	}
	for _, name := range unread {
		f.clusters[name] = found[name]
	}
	return nil
}
