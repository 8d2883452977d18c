package links

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	"github.com/towline-io/towline/internal/tunnel"
)

// peerServer answers other replicas about this one's links.
type peerServer struct {
	peerv1.UnimplementedPeerServiceServer
	*Server
}

// Register adds the services for agents and for other replicas to a server.
func (s *Server) Register(server *grpc.Server) {
	agentv1.RegisterAgentServiceServer(server, s)
	peerv1.RegisterPeerServiceServer(server, peerServer{Server: s})
}

func (p peerServer) Challenge(ctx context.Context, req *peerv1.ChallengeRequest) (*peerv1.ChallengeResponse, error) {
	return &peerv1.ChallengeResponse{Stands: p.find(ctx, req.GetLink()).defends(ctx, req)}, nil
}

func (p peerServer) LastHeard(_ context.Context, req *peerv1.LastHeardRequest) (*peerv1.LastHeardResponse, error) {
	resp := &peerv1.LastHeardResponse{Times: map[string]*timestamppb.Timestamp{}}
	for _, name := range req.GetClusters() {
		if l := p.link(name); l != nil {
			resp.Times[name] = timestamppb.New(l.lastHeard())
		}
	}
	return resp, nil
}

func (p peerServer) AskObjects(ctx context.Context, req *peerv1.AskObjectsRequest) (*agentv1.ObjectsAnswer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.silence(), errNoAnswer)
	defer cancel()
	if l := p.find(ctx, req.GetLink()); l != nil {
		reply, answered := l.ask(ctx, func(id uint64) *agentv1.HubMessage {
			query := cmp.Or(req.GetQuery(), &agentv1.ObjectsQuery{})
			query.Id = id
			return &agentv1.HubMessage{Message: &agentv1.HubMessage_Objects{Objects: query}}
		})
		if answered {
			return reply.GetObjects(), nil
		}
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	return nil, offline(req.GetLink().GetCluster())
}

func (p peerServer) Dial(stream peerv1.PeerService_DialServer) error {
	ctx, req := stream.Context(), &peerv1.DialRequest{}
	header := metadata.ValueFromIncomingContext(ctx, dialHeader)
	if len(header) != 1 || proto.Unmarshal([]byte(header[0]), req) != nil {
		return status.Error(codes.InvalidArgument, "the header "+dialHeader+" must have a DialRequest")
	}
	gone := status.Error(codes.NotFound, "this replica does not have that link")
	l := p.find(ctx, req.GetLink())
	if l == nil {
		return gone
	}
	far, err := l.dialer.Dial(ctx, req.GetService()) // The caller sets the time limit.
	if errors.Is(err, tunnel.ErrReset) {
		return gone
	}
	return tunnel.ServeHop(ctx, stream, far, err)
}
