package access_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func watchClusters(t *testing.T, h *hubtest.Hub, client *hubtest.Client) *hubtest.Feed[towlinev1.WatchClustersResponse] {
	t.Helper()
	watch := hubtest.Follow(client.WatchClusters(t.Context(), &towlinev1.WatchClustersRequest{}))
	h.Settle()
	hubtest.Check(t, watch.Err())
	hubtest.Equal(t, len(watch.Take()), 1)
	return watch
}

func TestDeletingATokenLeavesTheUsersOthers(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		first := h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer})
		second, err := h.CreateUserToken(t.Context(), &towlinev1.CreateUserTokenRequest{User: "vic"})
		hubtest.Check(t, err)

		_, err = h.DeleteUserToken(t.Context(), &towlinev1.DeleteUserTokenRequest{Id: first.Token})
		hubtest.Check(t, err)
		_, err = whoIs(t, first)
		hubtest.RefusedFor(t, err, codes.Unauthenticated, "TOKEN_INVALID", "may have been deleted")
		_, err = whoIs(t, h.As(second.GetToken()))
		hubtest.Check(t, err)

		listed, err := h.ListUserTokens(t.Context(), &towlinev1.ListUserTokensRequest{User: "vic"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, hubtest.Map(listed.GetUserTokens(), (*towlinev1.UserToken).GetId), second.GetUserToken().GetId())
		id := strings.Split(first.Token, "_")[1]
		hubtest.EqualList(t, h.EventMessages("UserTokenDeleted"), "token "+id+" of vic deleted")

		_, err = h.DeleteUserToken(t.Context(), &towlinev1.DeleteUserTokenRequest{Id: id})
		hubtest.Refused(t, err, codes.NotFound, "there is no user-token")
	})
}

func TestAWatchEndsWhenItsUserIsDeleted(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		watch := watchClusters(t, h, h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer}))
		_, err := h.DeleteUser(t.Context(), &towlinev1.DeleteUserRequest{Name: "vic"})
		hubtest.Check(t, err)
		h.Settle()
		hubtest.RefusedFor(t, watch.Err(), codes.Unauthenticated, "TOKEN_INVALID")
	})
}

func TestAWatchEndsWhenItsTokenExpires(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		issued, err := h.CreateUserToken(t.Context(), &towlinev1.CreateUserTokenRequest{User: "admin", Ttl: durationpb.New(time.Minute)})
		hubtest.Check(t, err)
		watch := watchClusters(t, h, h.As(issued.GetToken()))

		h.Advance(59 * time.Second)
		hubtest.Check(t, watch.Err())
		h.Advance(time.Second)
		hubtest.RefusedFor(t, watch.Err(), codes.Unauthenticated, "TOKEN_INVALID", "the token has expired")
	})
}

func TestAWatchEndsWhenItsUsersRightsChange(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		watch := watchClusters(t, h, h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer}))
		_, err := updateUser(t, h, "{name: vic, clusterSelector: env=test}")
		hubtest.Check(t, err)
		h.Settle()
		hubtest.RefusedFor(t, watch.Err(), codes.Aborted, "WATCH_EXPIRED", "changed your rights")
	})
}

func TestTheHubsFilesGiveATokenOnlyToAnAdmin(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		rescue, err := h.AdminToken("rescue", time.Hour)
		hubtest.Check(t, err)
		user, err := whoIs(t, h.As(rescue))
		hubtest.Check(t, err)
		hubtest.Equal(t, user.GetName(), "rescue")
		hubtest.Equal(t, user.GetRole(), hubtest.Admin)

		h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer})
		_, err = h.AdminToken("vic", time.Hour)
		hubtest.Contains(t, fmt.Sprint(err), "the user vic is not an admin")
	})
}
