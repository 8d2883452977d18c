package api

import (
	"cmp"
	"context"
	"net/url"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/version"
)

type access struct {
	towlinev1.UnimplementedAccessServiceServer
	Config
}

func (s *access) GetHub(ctx context.Context, _ *towlinev1.GetHubRequest) (*towlinev1.Hub, error) {
	return &towlinev1.Hub{
		Version: version.String(), GrpcAddress: s.GRPCAddress, HttpsAddress: s.HTTPSAddress,
		CaBundle: string(s.Fleet.CA().Bundle()), HttpsCaBundle: string(s.HTTPSCA()), Caller: auth.User(ctx),
	}, nil
}

func (s *access) CreateDashboardLink(ctx context.Context, req *towlinev1.CreateDashboardLinkRequest) (*towlinev1.DashboardLink, error) {
	link, err := s.Fleet.CreateDashboardLink(ctx, auth.TokenID(ctx), req)
	if err != nil {
		return nil, err
	}
	// A fragment is in no request, so it reaches no log, and a chat's preview cannot use it up.
	address := url.URL{Scheme: "https", Host: s.HTTPSAddress, Path: protocol.LoginPath, Fragment: link.Reveal()}
	return &towlinev1.DashboardLink{Url: address.String(), ExpireTime: timestamppb.New(link.Expires)}, nil
}

func (s *access) CreateJoinToken(ctx context.Context, req *towlinev1.CreateJoinTokenRequest) (*towlinev1.CreateJoinTokenResponse, error) {
	return s.Fleet.CreateJoinToken(ctx, caller(ctx), req)
}

func (s *access) CreateJoinManifest(ctx context.Context, req *towlinev1.CreateJoinManifestRequest) (*towlinev1.CreateJoinManifestResponse, error) {
	options, err := s.installOptions(req)
	if err != nil {
		return nil, err
	}
	resp := &towlinev1.CreateJoinManifestResponse{}
	if _, given := req.GetCredential().(*towlinev1.CreateJoinManifestRequest_Token); given {
		parsed, err := token.ParseJoin(req.GetToken())
		if err != nil {
			return nil, rpcerr.Invalid("token", "%v", err)
		}
		if !s.Fleet.CA().Had(parsed.CA) {
			return nil, rpcerr.Invalid("token", "the join token is from a hub with another CA; make one here with `towline create token`")
		}
		// A token that is spent or forgotten is fine: the manifest may be for an agent that has joined.
		if stored, err := s.Fleet.Store.JoinToken(ctx, parsed.ID); err == nil && options.Cluster != "" && !allows(stored.GetCluster(), options.Cluster) {
			return nil, rpcerr.Invalid("token", "the join token is for the cluster %s, not for %s; use that name, or make another token", stored.GetCluster(), options.Cluster)
		}
		options.Token = parsed.Reveal()
	} else {
		want := cmp.Or(req.GetNewToken(), &towlinev1.CreateJoinTokenRequest{})
		want.JoinToken = cmp.Or(want.GetJoinToken(), &towlinev1.JoinToken{})
		want.JoinToken.Cluster = cmp.Or(want.GetJoinToken().GetCluster(), req.GetCluster())
		if req.GetCluster() != "" && req.GetCluster() != want.GetJoinToken().GetCluster() {
			return nil, rpcerr.Invalid("cluster", "the token is for another cluster than the manifest; name the same one")
		}
		created, err := s.CreateJoinToken(ctx, want)
		if err != nil {
			return nil, err
		}
		options.Token, resp.JoinToken = created.GetToken(), created.GetJoinToken()
	}
	resp.Manifest, err = install.Manifest(options)
	return resp, err
}

func (s *access) ListJoinTokens(ctx context.Context, req *towlinev1.ListJoinTokensRequest) (*towlinev1.ListJoinTokensResponse, error) {
	at, err := cursorOf(req)
	if err != nil {
		return nil, err
	}
	page, next, err := fill(at, s.Fleet.Store.JoinTokens(ctx, at.after), (*towlinev1.JoinToken).GetId, nil)
	return &towlinev1.ListJoinTokensResponse{JoinTokens: page, NextPageToken: next}, err
}

func (s *access) DeleteJoinToken(ctx context.Context, req *towlinev1.DeleteJoinTokenRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.Fleet.DeleteJoinToken(ctx, caller(ctx), req.GetId())
}
