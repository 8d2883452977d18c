package api

import (
	"context"
	"crypto/x509"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/trust"
)

type hubService struct {
	towlinev1.UnimplementedHubServiceServer
	Config
}

func (s *hubService) ListReplicas(ctx context.Context, _ *towlinev1.ListReplicasRequest) (*towlinev1.ListReplicasResponse, error) {
	replicas, err := s.Store.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := s.Store.CountClusters(ctx)
	if err != nil {
		return nil, err
	}
	resp := &towlinev1.ListReplicasResponse{}
	for _, r := range replicas {
		for _, group := range groups {
			if group.Replica == r.GetId() {
				r.ClusterCount += group.Count
			}
		}
		resp.Replicas = append(resp.Replicas, r.Replica)
	}
	return resp, nil
}

func (s *hubService) ListAuthorities(ctx context.Context, _ *towlinev1.ListAuthoritiesRequest) (*towlinev1.ListAuthoritiesResponse, error) {
	stored, err := s.Store.Authorities(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := s.Store.CountClusters(ctx)
	if err != nil {
		return nil, err
	}
	resp := &towlinev1.ListAuthoritiesResponse{}
	for i, a := range stored {
		cert, err := x509.ParseCertificate(a.Certificate)
		if err != nil {
			return nil, err
		}
		authority := &towlinev1.Authority{
			Number:      a.Number,
			State:       towlinev1.AuthorityState_AUTHORITY_STATE_TRUSTED,
			Fingerprint: fmt.Sprintf("%x", trust.FingerprintOf(cert)),
			CreateTime:  timestamppb.New(a.Created),
			ExpireTime:  timestamppb.New(cert.NotAfter),
		}
		if i == 0 {
			authority.State = towlinev1.AuthorityState_AUTHORITY_STATE_SIGNING
		} else if a.Retired {
			authority.State = towlinev1.AuthorityState_AUTHORITY_STATE_RETIRED
		}
		for _, group := range groups {
			if group.Authority == a.Number {
				authority.ClusterCount += group.Count
			}
		}
		resp.Authorities = append(resp.Authorities, authority)
	}
	return resp, nil
}

func (s *hubService) RotateAuthority(ctx context.Context, _ *towlinev1.RotateAuthorityRequest) (*towlinev1.Authority, error) {
	if err := s.Authority.Rotate(ctx, caller(ctx)); err != nil {
		return nil, err
	}
	resp, err := s.ListAuthorities(ctx, nil)
	if err != nil {
		return nil, err
	}
	return resp.GetAuthorities()[0], nil
}

func (s *hubService) RetireAuthorities(
	ctx context.Context, _ *towlinev1.RetireAuthoritiesRequest,
) (*towlinev1.ListAuthoritiesResponse, error) {
	if err := s.Authority.Retire(ctx, caller(ctx)); err != nil {
		return nil, err
	}
	return s.ListAuthorities(ctx, nil)
}
