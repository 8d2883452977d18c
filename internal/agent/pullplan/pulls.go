package pullplan

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Cluster is what a pre-pull has read of the cluster. What is not there is nil, or not in its map.
type Cluster struct {
	// AgentNamespace takes the pods for a namespace that is not there yet. Making that one would leave it behind.
	AgentNamespace string
	Nodes          []Node
	Namespaces     sets.Set[string]
	Accounts       map[types.NamespacedName]*corev1.ServiceAccount
	Secrets        map[types.NamespacedName]*corev1.Secret
	RuntimeClasses map[string]Scheduling
}

// FallbackAccount returns the ServiceAccount of a workload's pre-pull pods, if its own is not there yet.
func (c Cluster) FallbackAccount(w *Workload) types.NamespacedName {
	if c.Namespaces.Has(w.Namespace) {
		return types.NamespacedName{Namespace: w.Namespace, Name: DefaultAccount}
	}
	return types.NamespacedName{Namespace: c.AgentNamespace, Name: DefaultAccount}
}

// Pull is one image on one node, with one set of credentials.
type Pull struct {
	// Pod names the pod that does it. The name stays the same after a restart of the agent.
	Pod         types.NamespacedName
	Node, Image string
	// Obstacle says why the node cannot pull now, if it cannot.
	Obstacle string
	*source

	// listed says that the node lists the image.
	listed bool
	// needsNoCheck says that the workload can use the image if it is there. A kubelet may keep a private image
	// from a pod until the registry has accepted that pod's credentials.
	needsNoCheck bool
}

// source is what the pulls for one workload share.
type source struct {
	distribution string
	workload     *Workload
	tolerations  []corev1.Toleration
	account      types.NamespacedName
	accountUID   types.UID
	// secrets names the pods' pull secrets. missing has those that the workload names, and that are nowhere.
	secrets, missing []string
	// SecretCopies stand in for the pull secrets that the revision adds or changes. They must be there before the pod.
	SecretCopies []*corev1.Secret
}

// PullSecrets returns the Secrets that a workload's pods will pull with, once the revision is applied.
func (r *Revision) PullSecrets(w *Workload, c Cluster) []types.NamespacedName {
	references := w.Spec.ImagePullSecrets
	// Kubernetes adds those of the ServiceAccount only to a pod that has none.
	for _, account := range []*corev1.ServiceAccount{r.accounts[w.Account()], c.Accounts[w.Account()]} {
		if len(references) == 0 && account != nil {
			references = account.ImagePullSecrets
		}
	}
	var names []types.NamespacedName
	for _, reference := range references {
		if reference.Name != "" {
			names = append(names, types.NamespacedName{Namespace: w.Namespace, Name: reference.Name})
		}
	}
	return names
}

// Pulls returns all that the revision needs in a cluster.
func (r *Revision) Pulls(c Cluster) []Pull {
	var pulls []Pull
	places := map[types.NamespacedName]int{}
	for _, w := range r.Workloads {
		for _, pull := range r.pullsFor(w, c) {
			place, seen := places[pull.Pod]
			switch {
			case !seen:
				places[pull.Pod] = len(pulls)
				pulls = append(pulls, pull)
			case pulls[place].workload.optional:
				pulls[place] = pull
			}
		}
	}
	return pulls
}

func (r *Revision) pullsFor(w *Workload, c Cluster) []Pull {
	var class Scheduling
	if w.Spec.RuntimeClassName != nil {
		class = c.RuntimeClasses[*w.Spec.RuntimeClassName]
	}
	s := r.sourceFor(w, c)
	s.tolerations = w.tolerations(class)

	var pulls []Pull
	for _, node := range w.nodesAmong(c.Nodes, class) {
		for _, image := range w.images {
			name := objectName(s.distribution, s.account.Namespace, s.secrets, node.name, fullName(image))
			pulls = append(pulls, Pull{
				Pod:          types.NamespacedName{Namespace: s.account.Namespace, Name: name},
				Node:         node.name,
				Image:        image,
				Obstacle:     node.obstacle,
				source:       s,
				listed:       node.images.Has(fullName(image)),
				needsNoCheck: len(s.secrets) == 0 || r.running.Has(image),
			})
		}
	}
	return pulls
}

func (r *Revision) sourceFor(w *Workload, c Cluster) *source {
	s := &source{distribution: r.Assignment.GetDistribution(), workload: w, account: w.Account()}
	if c.Accounts[s.account] == nil {
		s.account = c.FallbackAccount(w)
	}
	if account := c.Accounts[s.account]; account != nil {
		s.accountUID = account.UID
	}
	for _, name := range r.PullSecrets(w, c) {
		wanted, live := r.secrets[name], c.Secrets[name]
		switch {
		case wanted != nil && (live == nil || !maps.EqualFunc(wanted.Data, live.Data, bytes.Equal)):
			secret := r.copyOf(name, s.account.Namespace)
			s.SecretCopies = append(s.SecretCopies, secret)
			s.secrets = append(s.secrets, secret.Name)
		case live != nil:
			s.secrets = append(s.secrets, name.Name)
		default:
			s.missing = append(s.missing, name.Name)
		}
	}
	return s
}

// copyOf returns one of the revision's pull secrets under another name, so that the running revision keeps its own.
// That name is the same for every order, so that a new one does not break off a slow pull.
// One that came from the data would let anyone who sees a pod test a guess.
func (r *Revision) copyOf(name types.NamespacedName, namespace string) *corev1.Secret {
	distribution, secret := r.Assignment.GetDistribution(), r.secrets[name]
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      objectName(distribution, name, secret.Type), // A Secret's type cannot be changed.
			Namespace: namespace,
			Labels:    map[string]string{Label: distribution},
		},
		Type: secret.Type,
		Data: secret.Data,
	}
}

// objectName returns a name that depends on all of some values.
func objectName(values ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, values...))
	return fmt.Sprintf("towline-pull-%x", sum[:8])
}

// isVolume reports whether the workload has the image only as a volume. It may then be one that cannot be run.
func (p Pull) isVolume() bool {
	spec := &p.workload.Spec
	runs := func(c corev1.Container) bool { return c.Image == p.Image }
	return len(spec.Containers) > 0 && !slices.ContainsFunc(spec.InitContainers, runs) && !slices.ContainsFunc(spec.Containers, runs)
}
