package links

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/tunnel"
)

// heardTimeout keeps a replica that hangs from holding up a list of clusters.
const heardTimeout = 250 * time.Millisecond

// dialHeader carries a DialRequest.
const dialHeader = "towline-dial-bin"

var errNoAnswer = status.Error(codes.DeadlineExceeded, "the agent did not answer in time")

func offline(cluster string) error {
	return rpcerr.New(codes.FailedPrecondition, towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE,
		"the cluster %s is not connected, and only its agent knows each object; try again when it is back", cluster)
}

func linkOf(cluster *store.Cluster) *peerv1.Link {
	return &peerv1.Link{Cluster: cluster.GetName(), Generation: cluster.Generation}
}

// elsewhere reports whether a cluster is linked to another replica.
func (s *Server) elsewhere(cluster *store.Cluster) bool {
	return cluster.Link == store.LinkOnline && cluster.Replica != s.replica.Lease().ID
}

// find returns a link if this replica has it.
func (s *Server) find(ctx context.Context, id *peerv1.Link) *link {
	s.mu.Lock()
	l, claimed := s.links[id.GetCluster()], s.claiming[id.GetCluster()]
	s.mu.Unlock()
	// The store has a new link a moment before this server does.
	if claimed != nil && (l == nil || l.Generation < id.GetGeneration()) {
		select {
		case <-claimed:
			l = s.link(id.GetCluster())
		case <-ctx.Done():
		}
	}
	if l == nil || l.Generation != id.GetGeneration() {
		return nil
	}
	return l
}

// Heard returns when the links of some clusters last carried anything, as far as that can be found out at once.
func (s *Server) Heard(ctx context.Context, clusters ...*store.Cluster) map[string]time.Time {
	heard, byReplica := map[string]time.Time{}, map[string][]string{}
	for _, cluster := range clusters {
		if s.elsewhere(cluster) {
			byReplica[cluster.Replica] = append(byReplica[cluster.Replica], cluster.GetName())
		} else if l := s.link(cluster.GetName()); l != nil {
			heard[cluster.GetName()] = l.lastHeard()
		}
	}
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	for id, names := range byReplica {
		asking.Go(func() {
			times := s.heardElsewhere(ctx, id, names)
			mu.Lock()
			defer mu.Unlock()
			for name, at := range times {
				heard[name] = at.AsTime()
			}
		})
	}
	asking.Wait()
	return heard
}

func (s *Server) heardElsewhere(ctx context.Context, id string, names []string) map[string]*timestamppb.Timestamp {
	// A watch reads clusters one by one, and must not wait for each.
	if until, _ := s.unresponsive.Load(id); until != nil && time.Now().Before(until.(time.Time)) {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, heardTimeout)
	defer cancel()
	peer, err := s.replica.Peers.Client(asking, id)
	if err != nil {
		return nil
	}
	resp, err := peer.LastHeard(asking, &peerv1.LastHeardRequest{Clusters: names})
	if status.Code(err) == codes.DeadlineExceeded && ctx.Err() == nil {
		s.unresponsive.Store(id, time.Now().Add(20*heardTimeout))
	}
	return resp.GetTimes()
}

// Objects asks a cluster's agent for a page of a distribution's objects.
func (s *Server) Objects(ctx context.Context, name string, query *agentv1.ObjectsQuery) (*agentv1.ObjectsAnswer, error) {
	cluster, err := s.db.Cluster(ctx, name)
	if err != nil {
		return nil, request.LookupError(err, "cluster", name)
	}
	req := &peerv1.AskObjectsRequest{Link: linkOf(cluster), Query: query}
	if !s.elsewhere(cluster) {
		return peerServer{Server: s}.AskObjects(ctx, req)
	}
	ctx, cancel := context.WithTimeout(ctx, s.silence()+time.Second)
	defer cancel()
	peer, err := s.replica.Peers.Client(ctx, cluster.Replica)
	if err != nil {
		return nil, offline(name)
	}
	answer, err := peer.AskObjects(ctx, req)
	if status.Code(err) == codes.Unavailable {
		s.unreachable(cluster.Replica, err)
		err = offline(name)
	}
	return answer, err
}

// defendedElsewhere asks another replica whether its link keeps its place against a challenge. If it cannot say, it does not.
func (s *Server) defendedElsewhere(ctx context.Context, id string, challenge *peerv1.ChallengeRequest) bool {
	ctx, cancel := context.WithTimeout(ctx, s.heartbeat+time.Second)
	defer cancel()
	peer, err := s.replica.Peers.Client(ctx, id)
	if err != nil {
		return false
	}
	resp, err := peer.Challenge(ctx, challenge)
	if err != nil {
		s.unreachable(id, err)
	}
	return resp.GetStands()
}

func (s *Server) dialElsewhere(ctx context.Context, id string, req *peerv1.DialRequest) (*tunnel.Conn, error) {
	peer, err := s.replica.Peers.Client(ctx, id)
	if err != nil {
		return nil, tunnel.ErrReset
	}
	header, err := proto.Marshal(req)
	if err != nil {
		return nil, tunnel.ErrReset
	}
	conn, err := tunnel.Hop(metadata.AppendToOutgoingContext(ctx, dialHeader, string(header)), peer.Dial)
	switch status.Code(err) {
	case codes.NotFound:
		err = tunnel.ErrReset
	case codes.Unavailable:
		s.unreachable(id, err)
		err = errors.New("the replica of the hub that has its link does not answer; try again shortly")
	default:
	}
	return conn, err
}

func (s *Server) unreachable(id string, err error) {
	s.peerErrorLog.Do(func() {
		s.log.Warn("cannot reach another replica; if it is running, check its --peer-advertise",
			"replica", id, "error", status.Convert(err).Message())
	})
}
