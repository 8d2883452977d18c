package prepull

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/pullplan"
	"github.com/towline-io/towline/internal/agent/team"
	"github.com/towline-io/towline/internal/manifest"
)

// nodesAtOnce bounds the memory that reading a large cluster takes.
const nodesAtOnce = 50

// surveyor reads what a revision's pulls depend on.
type surveyor struct {
	Config
	revision *pullplan.Revision
	// client has the distribution's rights. Nodes and RuntimeClasses are read with the agent's, since no team may read them.
	client  dynamic.Interface
	cluster pullplan.Cluster
}

// survey reads the cluster for a revision. It also returns the client with which its pods are to be made.
func survey(ctx context.Context, config Config, revision *pullplan.Revision) (pullplan.Cluster, dynamic.Interface, *decide.Problem) {
	s := &surveyor{Config: config, revision: revision, client: config.Agent, cluster: pullplan.Cluster{
		AgentNamespace: config.Namespace,
		Namespaces:     sets.New[string](),
		Accounts:       map[types.NamespacedName]*corev1.ServiceAccount{},
		Secrets:        map[types.NamespacedName]*corev1.Secret{},
		RuntimeClasses: map[string]pullplan.Scheduling{},
	}}
	if revision.IsTeams() {
		if problem := s.admitTeam(ctx); problem != nil {
			return s.cluster, nil, problem
		}
	}
	if err := s.read(ctx); err != nil {
		return s.cluster, nil, decide.Classify(manifest.Key{}, err)
	}
	return s.cluster, s.client, nil
}

// admitTeam gives the surveyor a team's rights. It has missing namespaces made, since a team's pods can run nowhere else.
func (s *surveyor) admitTeam(ctx context.Context) *decide.Problem {
	for _, w := range s.revision.Workloads {
		s.cluster.Namespaces.Insert(w.Namespace)
	}
	names := sets.List(s.cluster.Namespaces)
	for _, name := range names {
		answer, err := s.Teams.Admit(ctx, team.Request{Namespace: name, Role: team.Admin, Create: true})
		if err != nil {
			return decide.Transient(err.Error())
		}
		if answer.Refusal != nil {
			return answer.Refusal
		}
	}
	client, err := s.Teams.ClientFor(s.revision.Assignment.GetDistribution(), names)
	if err != nil {
		return decide.Transient(err.Error())
	}
	s.client = client
	return nil
}

func (s *surveyor) read(ctx context.Context) error {
	for _, w := range s.revision.Workloads {
		if err := s.readNamespace(ctx, w.Namespace); err != nil {
			return err
		}
		if err := s.readCredentials(ctx, w); err != nil {
			return err
		}
		if err := s.readRuntimeClass(ctx, w.Spec.RuntimeClassName); err != nil {
			return err
		}
	}
	if len(s.revision.Workloads) == 0 {
		return nil
	}
	return s.readNodes(ctx)
}

func (s *surveyor) readNamespace(ctx context.Context, name string) error {
	if s.cluster.Namespaces.Has(name) {
		return nil
	}
	live, err := get[corev1.Namespace](ctx, s.Agent.Resource(namespaces), name)
	if live != nil {
		s.cluster.Namespaces.Insert(name)
	}
	return err
}

func (s *surveyor) readCredentials(ctx context.Context, w *pullplan.Workload) error {
	for _, name := range []types.NamespacedName{w.Account(), s.cluster.FallbackAccount(w)} {
		if err := readOnce(ctx, s.client, serviceAccounts, name, s.cluster.Accounts); err != nil {
			return err
		}
	}
	for _, name := range s.revision.PullSecrets(w, s.cluster) {
		if err := readOnce(ctx, s.client, secrets, name, s.cluster.Secrets); err != nil {
			return err
		}
	}
	return nil
}

// readOnce puts an object in a map, or nil if it is not there, unless the map has it already.
func readOnce[T any](
	ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource,
	name types.NamespacedName, known map[types.NamespacedName]*T,
) (err error) {
	if _, isKnown := known[name]; !isKnown {
		known[name], err = get[T](ctx, client.Resource(resource).Namespace(name.Namespace), name.Name)
	}
	return err
}

type runtimeClass struct {
	Scheduling pullplan.Scheduling `json:"scheduling"`
}

func (s *surveyor) readRuntimeClass(ctx context.Context, name *string) error {
	if name == nil || *name == "" {
		return nil
	}
	class, err := get[runtimeClass](ctx, s.Agent.Resource(runtimeClasses), *name)
	if class != nil {
		s.cluster.RuntimeClasses[*name] = class.Scheduling
	}
	return err
}

func (s *surveyor) readNodes(ctx context.Context) error {
	options := metav1.ListOptions{Limit: nodesAtOnce}
	for {
		page, next, err := list[corev1.Node](ctx, s.Agent.Resource(nodes), options)
		if err != nil {
			return err
		}
		s.cluster.Nodes = append(s.cluster.Nodes, s.revision.ReadNodes(page)...)
		if next == "" {
			return nil
		}
		options.Continue = next
	}
}
