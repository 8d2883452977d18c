// Package api serves the public API. Reads come straight from the store, and each write goes to
// the package of its subject. proto/towline/v1 documents each method.
package api

import (
	"context"
	_ "embed"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/budget"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/images"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/notify"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/sets"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/syncs"
)

// Config is what the services work with.
type Config struct {
	Store         *store.Store
	Authority     *enrollment.Authority
	Access        *access.Service
	SignIns       *signin.Service
	Enrollment    *enrollment.Service
	Clusters      *clusters.Service
	Content       *content.Service
	Distributions *distributions.Service
	Sets          *sets.Service
	Rollouts      *rollouts.Service
	Freezes       *freezes.Service
	Syncs         *syncs.Service
	Images        *images.Service
	Notifiers     *notify.Service
	Links         *links.Server
	Tunnels       *proxy.Proxy
	Budget        *budget.Budget
	Trail         *audit.Trail
	// GRPCAddress and HTTPSAddress are what the hub advertises.
	GRPCAddress, HTTPSAddress string
	// HTTPSCA returns the CA certificates to trust at HTTPSAddress, which are empty for the system's.
	HTTPSCA func() []byte
	// AgentImage and AgentHubs are the defaults for join manifests. Without AgentHubs, they name GRPCAddress.
	AgentImage string
	AgentHubs  []string
}

// Register adds the public services to a server.
func Register(server grpc.ServiceRegistrar, config Config) {
	towlinev1.RegisterClusterServiceServer(server, &clusterService{Config: config})
	towlinev1.RegisterDistributionServiceServer(server, &distributionService{Config: config})
	towlinev1.RegisterSetServiceServer(server, &setService{Config: config})
	towlinev1.RegisterRolloutServiceServer(server, &rolloutService{Config: config})
	towlinev1.RegisterQueryServiceServer(server, &queryService{Config: config})
	towlinev1.RegisterAccessServiceServer(server, &accessService{Config: config})
	towlinev1.RegisterSyncServiceServer(server, &syncService{Config: config})
	towlinev1.RegisterFreezeServiceServer(server, &freezeService{Config: config})
	towlinev1.RegisterNotifierServiceServer(server, &notifierService{Config: config})
	towlinev1.RegisterImageServiceServer(server, &imageService{Config: config})
	towlinev1.RegisterGrantServiceServer(server, &grantService{Config: config})
	towlinev1.RegisterSignInServiceServer(server, &signInService{Config: config})
	towlinev1.RegisterHubServiceServer(server, &hubService{Config: config})
	towlinev1.RegisterEventServiceServer(server, &eventService{db: config.Store})
}

// RegisterReflection lets a server's callers read its protos, with their comments.
func RegisterReflection(server *grpc.Server) error {
	files, err := commentedFiles()
	if err != nil {
		return fmt.Errorf("reading the embedded descriptors: %w", err)
	}
	options := reflection.ServerOptions{Services: server, DescriptorResolver: files}
	grpc_reflection_v1.RegisterServerReflectionServer(server, reflection.NewServerV1(options))
	grpc_reflection_v1alpha.RegisterServerReflectionServer(server, reflection.NewServer(options)) // Many tools speak only this version.
	return nil
}

// descriptors is the proto files with their comments, which generated Go leaves out.
//
//go:embed descriptors.binpb
var descriptors []byte

// commentedFiles returns every proto file in the program, Towline's own with their comments.
func commentedFiles() (*protoregistry.Files, error) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(descriptors, &set); err != nil {
		return nil, err
	}
	commented := map[string]bool{}
	for _, file := range set.GetFile() {
		commented[file.GetName()] = true
	}
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if !commented[file.Path()] {
			set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
		}
		return true
	})
	return protodesc.FileOptions{AllowUnresolvable: true}.NewFiles(&set)
}

func caller(ctx context.Context) string { return auth.User(ctx).GetName() }

// scope returns the part of the fleet that the caller can see.
func scope(ctx context.Context) plan.Scope { return access.ScopeOf(auth.User(ctx)) }
