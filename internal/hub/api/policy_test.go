package api_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// policy states who may call each method, apart from the hub's own table.
var policy = []struct{ callers, methods string }{
	{"nobody agent viewer editor admin", "Check List Watch ServerReflectionInfo Enroll CheckToken"},
	{"nobody agent viewer editor admin", "StartLogin PollLogin RenewSession Logout ExchangeIDToken"},
	{"agent", "Renew CheckKey Connect FetchContent Tunnel"},
	{"replicas", "Challenge LastHeard AskObjects Dial"},

	{"viewer editor admin", "GetHub CreateDashboardLink GetCluster ListClusters WatchClusters ListNodes ListEvents WatchEvents"},
	{"viewer editor admin", "GetDistribution ListDistributions WatchDistributions ListRevisions ListFailures"},
	{"viewer editor admin", "DiffRevisions DiffDistribution RenderDistribution UploadManifests"},
	{"viewer editor admin", "ListDeliveries WatchDeliveries ListObjects GetRollout WatchRollout Query"},

	{"editor admin", "DiffLive"},
	{"editor admin", "ApplyDistribution DeleteDistribution PauseRollout ResumeRollout PromoteRollout UndoRollout"},

	{"viewer editor admin", "DiffSet"},
	{"editor admin", "ApplySet"},

	{"viewer editor admin", "PrepareChart"},
	{"editor admin", "LookupChartSecrets"},

	{"viewer editor admin", "GetSync ListSyncs"},
	{"editor admin", "ReportSync DeleteSync"},

	{"viewer editor admin", "GetFreeze ListFreezes ListImages"},
	{"operator editor admin", "CreateFreeze DeleteFreeze"},
	{"editor admin", "RestartRollout"},
	{"admin", "CreateNotifier ListNotifiers DeleteNotifier TestNotifier"},

	{"admin", "CreateCluster UpdateCluster BatchUpdateClusters ApproveCluster DeleteCluster"},
	{"admin", "CreateJoinToken CreateJoinManifest ListJoinTokens DeleteJoinToken"},
	{"admin", "CreateUser ListUsers UpdateUser DeleteUser CreateUserToken ListUserTokens DeleteUserToken ListAuditRecords"},
	{"admin", "WatchAuditRecords"},
	{"admin", "CreateGrant ListGrants DeleteGrant"},
	{"admin", "ListReplicas ListAuthorities RotateAuthority RetireAuthorities"},
}

// refusedByHandler has what some methods say to an empty request, although the policy has let it through.
var refusedByHandler = map[string]string{
	"Enroll":       "the join token is malformed",
	"CheckToken":   "the join token is malformed",
	"FetchContent": "not assigned to this cluster",

	"PollLogin":       "the login code has expired",
	"RenewSession":    "the session has ended",
	"ExchangeIDToken": "the ID token is not a signed JWT",
}

func TestEveryMethodHasAPolicy(t *testing.T) {
	hubtest.RunWithProvider(t, func(t *testing.T, h *hubtest.Hub) {
		callers := map[string]*grpc.ClientConn{
			"nobody":   h.As("").Conn,
			"agent":    h.Join("a").Dial(),
			"viewer":   h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer}).Conn,
			"operator": h.NewUser(&towlinev1.User{Name: "ola", Role: hubtest.Operator}).Conn,
			"editor":   h.NewUser(&towlinev1.User{Name: "eve", Role: hubtest.Editor}).Conn,
			"admin":    h.NewUser(&towlinev1.User{Name: "ann", Role: hubtest.Admin}).Conn,
		}
		addSignedIn(h, callers)
		allowed := callersByMethod()
		methods := servedMethods(t, callers["nobody"])
		hubtest.Equal(t, len(methods), len(allowed)+1) // Reflection is served in two versions.

		for _, method := range methods {
			who, stated := allowed[path.Base(method)]
			if !stated {
				t.Errorf("%s has no stated policy", method)
			}
			for name, conn := range callers {
				err := hubtest.CallEmpty(t.Context(), conn, method)
				code := status.Code(err)
				if isRefusal(method, err) == slices.Contains(who, strings.Fields(name)[0]) || code == codes.Unimplemented || code == codes.Internal {
					t.Errorf("%s, called as %s: %v; it is for: %s", method, name, err, who)
				}
			}
			h.Advance(time.Second) // The hub limits the rate of calls that have no credential.
		}
	})
}

// addSignedIn adds, for each role, a person, a job, and a person who has a viewer's grant too. Each name starts with the role.
func addSignedIn(h *hubtest.Hub, callers map[string]*grpc.ClientConn) {
	h.Grant("{name: all, group: all, rights: {role: ROLE_VIEWER}}")
	for _, role := range protocol.Roles {
		word := text.Word(role)
		if callers[word] == nil {
			continue
		}
		h.Grant(fmt.Sprintf("{name: %[1]s, group: %[1]s, rights: {role: %[2]s}}", word, role))
		h.Grant(fmt.Sprintf("{name: %[1]s-job, job: {issuer: '%[3]s', claims: {sub: %[1]s}}, rights: {role: %[2]s}}", word, role, hubtest.Issuer))
		callers[word+" by a grant"] = h.Member(word, word).Conn
		callers[word+" with two grants"] = h.Member(word+"2", word, "all").Conn
		callers[word+" as a job"] = h.Job(word).Conn
	}
}

func callersByMethod() map[string][]string {
	callers := map[string][]string{}
	for _, rule := range policy {
		for method := range strings.FieldsSeq(rule.methods) {
			callers[method] = strings.Fields(rule.callers)
			if slices.Contains(callers[method], "viewer") { // An operator may call just what a viewer may.
				callers[method] = append(callers[method], "operator")
			}
		}
	}
	return callers
}

// isRefusal reports whether an error comes from the policy.
func isRefusal(method string, err error) bool {
	answer := status.Convert(err)
	if own := refusedByHandler[path.Base(method)]; own != "" && strings.Contains(answer.Message(), own) {
		return false
	}
	return answer.Code() == codes.Unauthenticated || answer.Code() == codes.PermissionDenied
}

// servedMethods asks the hub what it serves. HubService comes last, since it replaces the CA that agents' certificates are from.
func servedMethods(t *testing.T, conn *grpc.ClientConn) (methods []string) {
	t.Helper()
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	hubtest.Check(t, err)
	hubtest.Check(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
	}))
	resp, err := stream.Recv()
	hubtest.Check(t, err)

	for _, service := range resp.GetListServicesResponse().GetService() {
		descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		hubtest.Check(t, err)
		list := descriptor.(protoreflect.ServiceDescriptor).Methods()
		for i := range list.Len() {
			methods = append(methods, fmt.Sprintf("/%s/%s", service.GetName(), list.Get(i).Name()))
		}
	}
	rank := func(method string) int { return strings.Count(method, "HubService") }
	slices.SortStableFunc(methods, func(a, b string) int { return rank(a) - rank(b) })
	return methods
}
