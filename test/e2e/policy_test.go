package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	_ "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"
	"sigs.k8s.io/yaml"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed/sim"
)

// allowed states who may call each method, apart from the hub's own table.
var allowed = map[string]string{
	"Check List Watch ServerReflectionInfo Enroll CheckToken": "nobody agent viewer editor admin",
	"Renew CheckKey Connect FetchContent Tunnel":              "agent",
	"GetHub GetCluster ListClusters WatchClusters ListNodes GetDistribution ListDistributions WatchDistributions " +
		"ListRevisions ListDeliveries WatchDeliveries ListObjects ListEvents WatchEvents": "viewer editor admin",
	"CreateDashboardLink DiffRevisions DiffDistribution RenderDistribution UploadManifests": "viewer editor admin",
	"Challenge LastHeard AskObjects Dial":                                                   "replicas",
	"ListReplicas ListAuthorities RotateAuthority RetireAuthorities":                        "admin",
	"GetRollout WatchRollout Query":                                                         "viewer editor admin",
	"PauseRollout ResumeRollout PromoteRollout UndoRollout":                                 "editor admin",
	"ApplyDistribution DeleteDistribution":                                                  "editor admin",
	"CreateCluster UpdateCluster BatchUpdateClusters ApproveCluster DeleteCluster CreateJoinToken CreateJoinManifest " +
		"ListJoinTokens DeleteJoinToken CreateUser ListUsers UpdateUser DeleteUser CreateUserToken ListUserTokens DeleteUserToken ListAuditRecords": "admin",
}

// dial connects with no token, and as a simulated cluster's agent if there is one.
func (f *fleet) dial(as *sim.Cluster) *grpc.ClientConn {
	f.t.Helper()
	config, err := client.LoadConfig(f.hub.Config)
	check(f.t, err)
	pin, err := trust.PinBundle([]byte(config.CA))
	check(f.t, err)
	tlsConfig := pin.TLSConfig(time.Now)
	if as != nil {
		pair, err := tls.X509KeyPair(as.Identity().Certificate, as.Identity().Key)
		check(f.t, err)
		tlsConfig.Certificates = []tls.Certificate{pair}
	}
	conn, err := grpc.NewClient(f.hub.Address, grpc.WithTransportCredentials(credentials.NewTLS(tlsConfig)))
	check(f.t, err)
	f.t.Cleanup(func() { check(f.t, conn.Close()) })
	return conn
}

func (f *fleet) createUser(flags string) (config client.Config) {
	f.t.Helper()
	check(f.t, yaml.UnmarshalStrict([]byte(f.towline("create user "+flags).Stdout), &config))
	return config
}

// servedMethods asks the hub what it serves.
func servedMethods(t *testing.T, conn *grpc.ClientConn) (methods []string) {
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	check(t, err)
	check(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	resp, err := stream.Recv()
	check(t, err)
	for _, service := range resp.GetListServicesResponse().GetService() {
		descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		check(t, err)
		for i, list := 0, descriptor.(protoreflect.ServiceDescriptor).Methods(); i < list.Len(); i++ {
			methods = append(methods, "/"+service.GetName()+"/"+string(list.Get(i).Name()))
		}
	}
	return methods
}

// call sends one empty message to any kind of method, and returns how its first answer went.
func call(ctx context.Context, conn *grpc.ClientConn, method string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := errors.Join(stream.SendMsg(&emptypb.Empty{}), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(&emptypb.Empty{})
}

func TestEveryMethodHasAPolicy(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	cluster := f.simulate("a")
	f.connect(cluster)
	anonymous := f.dial(nil)
	type caller struct {
		conn  *grpc.ClientConn
		token string
	}
	callers := map[string]caller{"nobody": {conn: anonymous}, "agent": {conn: f.dial(cluster)}}
	for _, role := range []string{"viewer", "editor", "admin"} {
		callers[role] = caller{anonymous, f.createUser("a-" + role + " --role " + role).Token}
	}
	// With an empty request, these refuse a caller whom the policy has let through.
	refusedByHandler := map[string]string{"Enroll": "the join token is malformed", "CheckToken": "the join token is malformed", "FetchContent": "not assigned to this cluster"}

	policy := map[string]string{}
	for methods, who := range allowed {
		for method := range strings.FieldsSeq(methods) {
			policy[method] = who
		}
	}
	// The hub's own service comes last, since these calls replace the CA that the agent's certificate is from.
	methods := servedMethods(t, anonymous)
	isHubs := func(method string) int { return strings.Count(method, "HubService") }
	slices.SortStableFunc(methods, func(a, b string) int { return isHubs(a) - isHubs(b) })
	equal(t, "the number of methods, with reflection in two versions", len(methods), len(policy)+1)
	for _, method := range methods {
		who, stated := policy[path.Base(method)]
		if !stated {
			t.Errorf("%s has no stated policy", method)
		}
		for name, c := range callers {
			ctx := t.Context()
			if c.token != "" {
				ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
			}
			answer := status.Convert(call(ctx, c.conn, method))
			refused := answer.Code() == codes.Unauthenticated || answer.Code() == codes.PermissionDenied
			if own := refusedByHandler[path.Base(method)]; own != "" && strings.Contains(answer.Message(), own) {
				refused = false
			}
			if refused == strings.Contains(who, name) || answer.Code() == codes.Unimplemented || answer.Code() == codes.Internal {
				t.Errorf("%s, called as %s: %v; it is for: %s", method, name, answer.Err(), who)
			}
		}
	}
}

func TestAnAgentGetsOnlyItsOwnContent(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	owner, other := f.simulate("owner"), f.simulate("other")
	f.connect(owner)
	f.connect(other)
	f.apply("private --cluster owner --wait", configMap("private", "1"))
	f.apply("own --cluster other --wait", configMap("own", "1"))
	private, own := owner.Statuses()[0].GetContent(), other.Statuses()[0].GetContent()
	fetch := func(as *sim.Cluster, distribution string, content, digest []byte) codes.Code {
		stream, err := agentv1.NewAgentServiceClient(f.dial(as)).FetchContent(t.Context(),
			&agentv1.FetchContentRequest{Distribution: distribution, Content: content, Digests: [][]byte{digest}})
		check(t, err)
		_, err = stream.Recv()
		return status.Code(err)
	}
	equal(t, "the owner's fetch", fetch(owner, "private", private, private), codes.OK)
	equal(t, "a fetch of another's distribution", fetch(other, "private", private, private), codes.PermissionDenied)
	equal(t, "a fetch of another's content", fetch(other, "own", private, private), codes.PermissionDenied)
	equal(t, "a fetch of another's blob", fetch(other, "own", own, private), codes.PermissionDenied)
	f.towline("delete cluster owner")
	equal(t, "a fetch with a revoked key", fetch(owner, "private", private, private), codes.Unauthenticated)

	stranger := newFleet(t)
	_, err := agentv1.NewAgentServiceClient(stranger.dial(other)).Renew(t.Context(), &agentv1.RenewRequest{})
	equal(t, "a renewal at another hub", status.Code(err), codes.Unauthenticated)
}

func TestRevocationEndsOpenStreams(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--heartbeat=1h")
	agent := f.connect(f.simulate("a"))
	f.towline("delete cluster a")
	awaitLink(t, agent, false)

	for flags, revoke := range map[string]func(){
		"deleted --role viewer":          func() { f.towline("delete user deleted") },
		"expired --role viewer --ttl 5s": func() {},
	} {
		user, err := client.New(f.createUser(flags))
		check(t, err)
		stream, err := user.Clusters.WatchClusters(t.Context(), &towlinev1.WatchClustersRequest{})
		check(t, err)
		_, err = stream.Recv()
		check(t, err)
		revoke()
		_, err = stream.Recv()
		equal(t, "the end of the watch of "+flags, rpcerr.Reason(err), towlinev1.ErrorReason_ERROR_REASON_TOKEN_INVALID)
		check(t, user.Close())
	}
	f.refuses("", "delete user admin", "last admin")
}
