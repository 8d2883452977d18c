package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"strings"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/condition"
	"github.com/towline-io/towline/internal/hub/plan"
)

// LinkState says whether a cluster's agent is connected. The numbers are stored.
type LinkState int32

// The link states.
const (
	LinkOffline LinkState = 0
	LinkOnline  LinkState = 1
	// LinkAwaited was online when the hub last ran, and has not had time to come back.
	LinkAwaited LinkState = 2
)

// Cluster is a cluster as it is stored.
type Cluster struct {
	*towlinev1.Cluster
	// Key is the fingerprint of the agent's key, or nil until one enrols.
	Key []byte
	// JoinTokenHash lets the enrolment be repeated, whatever has become of the token.
	JoinTokenHash []byte
	// DetectedLabels have had their one chance to be written from the agent's facts.
	DetectedLabels []string
	Link           LinkState
	// Generation names the newest link. Reports from any other are refused.
	Generation int64
	// LastSeen lags behind while the cluster is online, since heartbeats are not stored.
	LastSeen    time.Time
	NodesDigest []byte
	// Secrets has the digest of each secret's blob, by key.
	Secrets map[string][]byte
}

// Plan returns what planning needs of the cluster.
func (c *Cluster) Plan() plan.Cluster {
	return plan.Cluster{Name: c.GetName(), Labels: c.GetLabels(), Purging: c.GetPurging(), TimeZone: c.GetTimeZone(), Values: c.GetValues(), Secrets: c.Secrets}
}

const selectClusters = `SELECT record, key_fingerprint, join_token_hash, detected_labels, link_state, link_generation,
	last_seen_at, nodes_digest, secrets FROM clusters `

func scanCluster(rows *sql.Rows) (*Cluster, error) {
	var (
		c        Cluster
		detected string
		lastSeen int64
		secrets  []byte
	)
	err := rows.Scan(record(&c.Cluster), &c.Key, &c.JoinTokenHash, &detected, &c.Link, &c.Generation, &lastSeen, &c.NodesDigest, &secrets)
	if err == nil {
		err = json.Unmarshal(secrets, &c.Secrets)
	}
	c.DetectedLabels = strings.Fields(detected)
	if lastSeen > 0 {
		c.LastSeen = time.UnixMilli(lastSeen)
	}
	return &c, err
}

// Cluster returns a cluster by name.
func (r Reader) Cluster(ctx context.Context, name string) (*Cluster, error) {
	return first(query(ctx, r, scanCluster, selectClusters+`WHERE name = $1`, name))
}

// ClusterByKey returns the cluster whose agent has a key.
func (r Reader) ClusterByKey(ctx context.Context, key []byte) (*Cluster, error) {
	return first(query(ctx, r, scanCluster, selectClusters+`WHERE key_fingerprint = $1`, key))
}

// Clusters yields the clusters whose names sort after after.
func (r Reader) Clusters(ctx context.Context, after string) iter.Seq2[*Cluster, error] {
	return query(ctx, r, scanCluster, selectClusters+`WHERE name > $1 ORDER BY name`, after)
}

// ClusterSummary is the little of a cluster that is cheap to read for a whole fleet.
type ClusterSummary struct {
	plan.Cluster
	Mode towlinev1.ClusterMode
	Link LinkState
	// APIDown says that the agent is connected, and cannot reach its cluster's API.
	APIDown bool
}

// Presence says whether the cluster can take part in a rollout.
func (s *ClusterSummary) Presence() plan.Presence {
	switch {
	case s.Mode != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE:
		return plan.Frozen
	case s.Link == LinkAwaited:
		return plan.Awaited
	case s.Link == LinkOffline || s.APIDown:
		return plan.Silent
	}
	return plan.Present
}

const summaryColumns = `c.name, c.labels, c.purging, c.mode, c.link_state, c.api_down`

// scan reads summaryColumns, and then more.
func (s *ClusterSummary) scan(rows *sql.Rows, more ...any) error {
	var labels []byte
	if err := rows.Scan(append([]any{&s.Name, &labels, &s.Purging, &s.Mode, &s.Link, &s.APIDown}, more...)...); err != nil {
		return err
	}
	return json.Unmarshal(labels, &s.Labels)
}

// ClusterSummaries yields every cluster's summary, in order of name.
func (r Reader) ClusterSummaries(ctx context.Context) iter.Seq2[ClusterSummary, error] {
	return query(ctx, r, func(rows *sql.Rows) (s ClusterSummary, err error) {
		err = s.scan(rows)
		return s, err
	}, `SELECT `+summaryColumns+` FROM clusters c ORDER BY c.name`)
}

// PutCluster stores a cluster.
func (t *Tx) PutCluster(ctx context.Context, c *Cluster) error {
	labels, labelsErr := json.Marshal(c.GetLabels())
	secrets, secretsErr := json.Marshal(c.Secrets)
	if err := errors.Join(labelsErr, secretsErr); err != nil {
		return err
	}
	t.changed(Change{Topic: TopicCluster, Cluster: c.GetName()})
	return t.exec(ctx, `INSERT INTO clusters (name, labels, mode, purging, key_fingerprint, join_token_hash, detected_labels,
			link_state, link_generation, last_seen_at, nodes_digest, record, api_down, secrets)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
		ON CONFLICT (name) DO UPDATE SET labels = $2, mode = $3, purging = $4, key_fingerprint = $5, join_token_hash = $6,
			detected_labels = $7, link_state = $8, link_generation = $9, last_seen_at = $10, nodes_digest = $11, record = $12,
			api_down = $13, secrets = $14`,
		c.GetName(), string(labels), int32(c.GetMode()), c.GetPurging(), c.Key, c.JoinTokenHash, strings.Join(c.DetectedLabels, " "),
		int32(c.Link), c.Generation, max(c.LastSeen.UnixMilli(), 0), c.NodesDigest, c.Cluster, condition.Of(c.Cluster, condition.Ready) == condition.False,
		string(secrets))
}

// AnnounceCluster tells subscribers of a change to a cluster that reaches beyond its own record:
// its labels, mode, link and readiness show in its deliveries, and its mode and key matter to its link.
func (t *Tx) AnnounceCluster(ctx context.Context, name string) error {
	t.changed(Change{Topic: TopicOrders, Cluster: name})
	for distribution, err := range query(ctx, t.Reader, scanValue[string], `SELECT distribution FROM assignments WHERE cluster = $1`, name) {
		if err != nil {
			return err
		}
		t.changed(Change{Topic: TopicDelivery, Distribution: distribution, Cluster: name})
	}
	return nil
}

// DeleteCluster deletes a cluster with its nodes and assignments.
func (t *Tx) DeleteCluster(ctx context.Context, name string) error {
	t.changed(Change{Topic: TopicCluster, Cluster: name})
	if err := t.AnnounceCluster(ctx, name); err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM clusters WHERE name = $1`, name)
}

// AwaitLinks marks as awaited the clusters that were online when the hub last ran.
func (t *Tx) AwaitLinks(ctx context.Context) error {
	return t.exec(ctx, `UPDATE clusters SET link_state = $1 WHERE link_state = $2`, int32(LinkAwaited), int32(LinkOnline))
}

// MarkOnlineSeen brings the last-seen time of the clusters that are online up to now.
func (t *Tx) MarkOnlineSeen(ctx context.Context, now time.Time) error {
	return t.exec(ctx, `UPDATE clusters SET last_seen_at = $1 WHERE link_state = $2`, now.UnixMilli(), int32(LinkOnline))
}

// Nodes yields a cluster's nodes whose names sort after after.
func (r Reader) Nodes(ctx context.Context, cluster, after string) iter.Seq2[*towlinev1.Node, error] {
	return query(ctx, r, scanRecord[*towlinev1.Node], `SELECT record FROM nodes WHERE cluster = $1 AND name > $2 ORDER BY name`, cluster, after)
}

// NodeNames returns the names of a cluster's nodes.
func (r Reader) NodeNames(ctx context.Context, cluster string) ([]string, error) {
	return All(query(ctx, r, scanValue[string], `SELECT name FROM nodes WHERE cluster = $1`, cluster))
}

// CountNodes counts a cluster's nodes.
func (r Reader) CountNodes(ctx context.Context, cluster string) (int, error) {
	return first(query(ctx, r, scanValue[int], `SELECT count(*) FROM nodes WHERE cluster = $1`, cluster))
}

// PutNode stores a node.
func (t *Tx) PutNode(ctx context.Context, cluster string, node *towlinev1.Node) error {
	return t.exec(ctx, `INSERT INTO nodes (cluster, name, record) VALUES ($1, $2, $3)
		ON CONFLICT (cluster, name) DO UPDATE SET record = $3`, cluster, node.GetName(), node)
}

// DeleteNode deletes a node.
func (t *Tx) DeleteNode(ctx context.Context, cluster, name string) error {
	return t.exec(ctx, `DELETE FROM nodes WHERE cluster = $1 AND name = $2`, cluster, name)
}
