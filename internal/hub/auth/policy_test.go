package auth

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

func TestEveryRefusalSaysInPlainWordsWhatWasTried(t *testing.T) {
	// An action is a phrase such as "changing a cluster". The name of a method cannot match this.
	const action = `[a-z]+ing( [a-z']+| CAs?)+`
	ascending := []towlinev1.Role{
		towlinev1.Role_ROLE_UNSPECIFIED, towlinev1.Role_ROLE_VIEWER, towlinev1.Role_ROLE_OPERATOR,
		towlinev1.Role_ROLE_EDITOR, towlinev1.Role_ROLE_ADMIN,
	}
	for method, audience := range policy {
		if audience.anyone || audience.agents || audience.replicas {
			continue
		}
		for rank, role := range ascending {
			err := audience.checkRole(&towlinev1.User{Name: "vic", Role: role})
			if rank >= slices.Index(ascending, audience.role) {
				if err != nil {
					t.Errorf("%s refuses the role %s: %v", method, text.Word(role), err)
				}
				continue
			}
			want := fmt.Sprintf("^%s needs the role %s, and vic has the role %s; ask an admin$",
				action, text.Word(audience.role), text.Word(role))
			refusal := status.Convert(err)
			if refusal.Code() != codes.PermissionDenied || !regexp.MustCompile(want).MatchString(refusal.Message()) {
				t.Errorf("%s answers the role %s with: %v", method, text.Word(role), err)
			}
		}
	}
}

func TestAViewerWhoLabelsAClusterIsToldSo(t *testing.T) {
	viewer := &towlinev1.User{Name: "vic", Role: towlinev1.Role_ROLE_VIEWER}
	err := policy[towlinev1.ClusterService_UpdateCluster_FullMethodName].checkRole(viewer)
	const want = "changing a cluster needs the role admin, and vic has the role viewer; ask an admin"
	if got := status.Convert(err).Message(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
