package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// LinkState says whether a cluster's agent is connected. The numbers are stored.
type LinkState int32

// The link states.
const (
	LinkOffline LinkState = 0
	LinkOnline  LinkState = 1
	// LinkAwaited was linked to a replica that has stopped, and has not had time to come back.
	LinkAwaited LinkState = 2
)

// LinkInfo is the little of a cluster that its agent's reports are checked against.
type LinkInfo struct {
	// Key is the fingerprint of the agent's key, or nil until one enrols.
	Key  []byte
	Link LinkState
	// Generation names the newest link. Reports from any other are refused.
	Generation int64
	// Replica holds that link, while it is online.
	Replica string
	name    string
	apiDown bool
	mode    towlinev1.ClusterMode
}

// Reach says whether the cluster's reports can be current, as of when it was last stored.
func (o *LinkInfo) Reach() plan.Reach {
	return (&ClusterSummary{Mode: o.mode, Link: o.Link, APIDown: o.apiDown, Joined: o.Key != nil}).Reach()
}

// Cluster is a cluster as it is stored. Its conditions lack Synced.
type Cluster struct {
	*towlinev1.Cluster
	LinkInfo
	// Sync is only ever read.
	Sync Sync
	// JoinTokenHash lets the enrolment be repeated, whatever has become of the token.
	JoinTokenHash []byte
	// DetectedLabels have had their one chance to be written from the agent's facts.
	DetectedLabels []string
	// AwaitedUntil is when an awaited cluster counts as offline.
	AwaitedUntil time.Time
	// Authority is the number of the CA that last issued it a certificate.
	Authority int32
	// Restored says that it comes from a backup, and its agent has not been heard from since.
	Restored bool
	// LastSeen lags behind while the cluster is online, since heartbeats are not stored.
	LastSeen    time.Time
	NodesDigest []byte
	// Secrets has the digest of each secret's blob, by key.
	Secrets map[string][]byte
}

// Plan returns what planning needs of the cluster.
func (c *Cluster) Plan() plan.Cluster {
	return plan.Cluster{
		Name:       c.GetName(),
		Labels:     c.GetLabels(),
		Purging:    c.GetPurging(),
		TimeZone:   c.GetTimeZone(),
		Windows:    c.GetWindows(),
		Values:     c.GetValues(),
		Secrets:    c.Secrets,
		SiteFreeze: c.GetStatus().GetSiteFreeze(),
	}
}

func (c *Cluster) clone() *Cluster {
	copied := *c
	copied.Cluster = proto.CloneOf(c.Cluster)
	copied.DetectedLabels = slices.Clone(c.DetectedLabels)
	copied.Secrets = maps.Clone(c.Secrets)
	return &copied
}

const (
	// linkInfoFields and otherFields are the columns that are read back. The rest are copies for queries.
	linkInfoFields = `key_fingerprint, link_state, link_generation, link_replica, api_down, mode`
	otherFields    = `record, join_token_hash, detected_labels, awaited_until, authority, restored, last_seen_at, nodes_digest, secrets`

	linkInfoColumns = `c.name, behind, since, ` + linkInfoFields
	clusterColumns  = linkInfoColumns + `, ` + otherFields
	fromClusters    = ` FROM clusters c JOIN syncs s ON s.cluster = c.name `
	selectClusters  = `SELECT ` + clusterColumns + fromClusters
)

var intoClusters, replaceCluster = upsert("clusters", "name", linkInfoFields+", "+otherFields+", labels, purging, certified_until")

func (c *Cluster) row() ([]any, error) {
	labels, err := json.Marshal(c.GetLabels())
	if err != nil {
		return nil, err
	}
	secrets, err := json.Marshal(c.Secrets)
	if err != nil {
		return nil, err
	}
	return []any{
		c.GetName(), c.Key, int64(c.Link), c.Generation, c.Replica, c.apiDown, int64(c.GetMode()),
		c.Cluster, c.JoinTokenHash, strings.Join(c.DetectedLabels, " "), c.AwaitedUntil.UnixMilli(), int64(c.Authority), c.Restored,
		max(c.LastSeen.UnixMilli(), 0), c.NodesDigest, string(secrets),
		string(labels), c.GetPurging(), c.GetStatus().GetCertificateExpireTime().AsTime().UnixMilli(),
	}, nil
}

// scan reads linkInfoColumns, and then more.
func (c *Cluster) scan(rows *sql.Rows, more ...any) error {
	var (
		behind      string
		since, link int64
	)
	err := rows.Scan(append([]any{&c.name, &behind, &since, &c.Key, &link, &c.Generation, &c.Replica, &c.apiDown, &c.mode}, more...)...)
	c.Link = LinkState(link)
	c.Sync = Sync{Behind: strings.Fields(behind), Since: time.UnixMilli(since)}
	return err
}

func scanOutline(rows *sql.Rows) (*Cluster, error) {
	c := &Cluster{}
	return c, c.scan(rows)
}

func scanCluster(rows *sql.Rows) (*Cluster, error) {
	var (
		c                            Cluster
		detected                     string
		authority, awaited, lastSeen int64
		secrets                      []byte
	)
	err := c.scan(rows,
		record(&c.Cluster), &c.JoinTokenHash, &detected, &awaited, &authority, &c.Restored, &lastSeen, &c.NodesDigest, &secrets)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(secrets, &c.Secrets); err != nil {
		return nil, err
	}
	c.DetectedLabels = strings.Fields(detected)
	c.Authority = int32(authority)
	c.AwaitedUntil = time.UnixMilli(awaited)
	if lastSeen > 0 {
		c.LastSeen = time.UnixMilli(lastSeen)
	}
	return &c, nil
}

// Cluster returns a cluster by name, which is the caller's to change. In a transaction, its Sync is as of the last [Tx.Flush].
func (r Reader) Cluster(ctx context.Context, name string) (*Cluster, error) {
	if r.tx == nil {
		return first(query(ctx, r, r.scanCurrentCluster, selectClusters+`WHERE name = $1`, name))
	}
	if err := r.tx.LoadClusters(ctx, name); err != nil {
		return nil, err
	}
	slot := r.tx.clusters[name]
	if slot.whole == nil {
		return nil, ErrNotFound
	}
	c := slot.whole.clone()
	c.Sync = slot.sync
	return c, nil
}

// LinkInfo returns a cluster's link info.
func (t *Tx) LinkInfo(ctx context.Context, name string) (LinkInfo, error) {
	if err := t.loadOutlines(ctx, name); err != nil {
		return LinkInfo{}, err
	}
	linkInfo := t.clusters[name].linkInfo
	if linkInfo == nil {
		return LinkInfo{}, ErrNotFound
	}
	return *linkInfo, nil
}

// ClusterByKey returns the cluster whose agent has a key.
func (r Reader) ClusterByKey(ctx context.Context, key []byte) (*Cluster, error) {
	return first(flushed(ctx, r, scanCluster, selectClusters+`WHERE key_fingerprint = $1`, key))
}

// Clusters yields the clusters whose names sort after after.
func (r Reader) Clusters(ctx context.Context, after string) iter.Seq2[*Cluster, error] {
	return paged(after, (*Cluster).GetName, func(after, limit string) iter.Seq2[*Cluster, error] {
		return flushed(ctx, r, r.scanCurrentCluster, selectClusters+`WHERE name > $1 AND s.cluster > $1 ORDER BY name`+limit, after)
	})
}

// ClusterSummary is the little of a cluster that is cheap to read for a whole fleet.
type ClusterSummary struct {
	plan.Cluster
	Mode towlinev1.ClusterMode
	Link LinkState
	// APIDown says that the agent is connected, and cannot reach its cluster's API.
	APIDown bool
	// Joined says that an agent has enrolled.
	Joined bool
}

// Presence says whether the cluster can take part in a rollout.
func (s *ClusterSummary) Presence() plan.Presence {
	switch {
	case s.Mode != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE:
		return plan.Inactive
	case s.Link == LinkAwaited:
		return plan.Awaited
	case s.Link == LinkOffline || s.APIDown:
		return plan.Silent
	}
	return plan.Connected
}

const (
	reachColumns   = `c.mode, c.link_state, c.api_down, c.key_fingerprint IS NOT NULL`
	summaryColumns = `c.name, c.labels, c.purging, ` + reachColumns
)

// scan reads summaryColumns, and then more.
func (s *ClusterSummary) scan(rows *sql.Rows, more ...any) error {
	var labels []byte
	if err := rows.Scan(append([]any{&s.Name, &labels, &s.Purging, &s.Mode, &s.Link, &s.APIDown, &s.Joined}, more...)...); err != nil {
		return err
	}
	return json.Unmarshal(labels, &s.Labels)
}

// ClusterSummaries yields every cluster's summary, in order of name.
func (r Reader) ClusterSummaries(ctx context.Context) iter.Seq2[ClusterSummary, error] {
	return flushed(ctx, r, func(rows *sql.Rows) (s ClusterSummary, err error) {
		err = s.scan(rows)
		s.Link = r.linkOf(s.Name, s.Link)
		return s, err
	}, `SELECT `+summaryColumns+` FROM clusters c ORDER BY c.name`)
}

// PutCluster stores a cluster. Whoever changes it afterwards must put it again.
func (t *Tx) PutCluster(ctx context.Context, c *Cluster) error {
	return t.setCluster(ctx, c.GetName(), c)
}

// AnnounceOrders tells subscribers that there may be something to tell a cluster's agent.
func (t *Tx) AnnounceOrders(name string) { t.changed(Change{Topic: TopicOrders, Cluster: name}) }

// AnnounceCluster tells subscribers of a change to a cluster that reaches beyond its own record:
// its labels, mode, link and readiness show in its deliveries, and its mode and key matter to its link.
func (t *Tx) AnnounceCluster(ctx context.Context, name string) error {
	t.AnnounceOrders(name)
	assignments, err := t.Assignments(ctx, Pair{Cluster: name})
	for _, a := range assignments {
		t.changed(Change{Topic: TopicDelivery, Distribution: a.Delivery.GetDistribution(), Cluster: name})
	}
	return err
}

// DeleteCluster deletes a cluster with its nodes and assignments.
func (t *Tx) DeleteCluster(ctx context.Context, name string) error {
	if err := t.AnnounceCluster(ctx, name); err != nil {
		return err
	}
	if err := t.setCluster(ctx, name, nil); err != nil {
		return err
	}
	return t.Flush(ctx)
}

// ClustersNamed reads some clusters at once, and returns those that exist by name. They are the caller's to change.
func (r Reader) ClustersNamed(ctx context.Context, names []string) (map[string]*Cluster, error) {
	found := make(map[string]*Cluster, len(names))
	if len(names) == 0 {
		return found, nil
	}
	for c, err := range flushed(ctx, r, r.scanCurrentCluster, selectClusters+`WHERE c.name `+r.in(1), names) {
		if err != nil {
			return nil, err
		}
		found[c.GetName()] = c
	}
	return found, nil
}
